"""Runs a function in a warm worker process, which can be killed."""
