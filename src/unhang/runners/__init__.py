"""The ways to run a tool: start it, wait for it, stop it."""
