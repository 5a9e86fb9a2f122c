"""Lets an object mend itself in the child of a fork, which inherits its locks but none of its threads."""

import os
from typing import Protocol
from weakref import WeakSet


class ForkAware(Protocol):
    def after_fork(self) -> None: ...


_objects: WeakSet[ForkAware] = WeakSet()


def reset_after_fork(item: ForkAware) -> None:
    """Calls `item.after_fork()` in the child of every later fork, for as long as the item lives."""
    _objects.add(item)


def _reset_all() -> None:
    for item in list(_objects):
        item.after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_all)
