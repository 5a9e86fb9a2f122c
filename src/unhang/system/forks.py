"""Lets an object mend itself in the child of a fork, which inherits its locks but none of its threads."""

import os
import threading
from contextlib import suppress
from typing import Protocol
from weakref import WeakSet

FORK_WAIT = 10.0


class ForkAware(Protocol):
    def after_fork(self) -> None: ...


_objects: WeakSet[ForkAware] = WeakSet()


def reset_after_fork(item: ForkAware) -> None:
    """Calls `item.after_fork()` in the child of every later fork, for as long as the item lives."""
    _objects.add(item)


def reset_all() -> None:
    for item in list(_objects):
        item.after_fork()


class ForkGate:
    """Holds forks back during a `with` block. A child forked during an import would wait for ever on that import."""

    def __init__(self) -> None:
        self._renew()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(before=self._await_block, after_in_parent=self._release, after_in_child=self._renew)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._release()

    def _await_block(self) -> None:
        self._lock.acquire(timeout=FORK_WAIT)

    def _release(self) -> None:
        with suppress(RuntimeError):  # The wait ran out, so we do not hold it.
            self._lock.release()

    def _renew(self) -> None:
        self._lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=reset_all)
