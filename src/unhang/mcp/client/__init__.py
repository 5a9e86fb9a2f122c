"""The parts of `guard_session`."""
