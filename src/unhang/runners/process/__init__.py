"""Runs a function in a warm worker process, which can be killed."""

from unhang.runners.process.work import ProcessWork

__all__ = ["ProcessWork"]
