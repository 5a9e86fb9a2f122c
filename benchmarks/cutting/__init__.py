"""Cutting under load: `soak` checks that nothing leaks, and `races` that nothing else is harmed."""
