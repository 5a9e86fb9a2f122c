"""Runs a function in a warm worker process, which can be killed."""

from typing import TYPE_CHECKING

__all__ = ["ProcessWork"]

if TYPE_CHECKING:
    from unhang.runners.process.work import ProcessWork
else:
    # A worker imports this package too, and the caller's side of it would double the time that a worker takes to start.
    def __getattr__(name: str) -> object:
        if name != "ProcessWork":
            raise AttributeError(name)
        from unhang.runners.process.work import ProcessWork

        return globals().setdefault(name, ProcessWork)
