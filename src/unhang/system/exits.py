"""Lets an object wind down when its program exits."""

import atexit
import os
import sys
import time
from functools import cache
from typing import Protocol
from weakref import WeakSet

EXIT_PATIENCE = 3.0  # For all objects together.


class Windable(Protocol):
    def give_up(self) -> None:
        """Must not wait."""

    def flush(self, timeout: float) -> None: ...


_objects: WeakSet[Windable] = WeakSet()


def wind_down_at_exit(item: Windable) -> None:
    _objects.add(item)
    _register(os.getpid())


@cache
def _register(pid: int) -> None:
    atexit.unregister(_at_exit)
    atexit.register(_at_exit)
    # A child of multiprocessing ends without running atexit handlers, but it does run these.
    if (util := sys.modules.get("multiprocessing.util")) is not None:
        util.Finalize(None, _at_exit, exitpriority=0)


def _at_exit() -> None:
    give_up = time.monotonic() + EXIT_PATIENCE
    items = list(_objects)
    _objects.clear()
    for item in items:
        item.give_up()
    for item in items:
        item.flush(give_up - time.monotonic())
