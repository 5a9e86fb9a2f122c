"""Event loops: finding one, and getting work onto one."""

import sys
from collections import deque
from collections.abc import Callable, Coroutine, Generator
from contextlib import suppress
from contextvars import Context
from types import coroutine
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from unhang.system.workers import run_safely

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop


class _Inbox:
    def __init__(self) -> None:
        self.callbacks: deque[Callable[[], object]] = deque()
        self.is_announced = False

    def serve(self) -> None:
        self.is_announced = False  # Before we count, so a sender's callback is either counted or announced anew.
        for _ in range(len(self.callbacks)):
            run_safely(self.callbacks.popleft())


_inboxes: "WeakKeyDictionary[AbstractEventLoop, _Inbox]" = WeakKeyDictionary()


def running_loop() -> "AbstractEventLoop | None":
    """This thread's. A program that has no use for asyncio is spared its import."""
    events = sys.modules.get("asyncio.events")
    return events._get_running_loop() if hasattr(events, "_get_running_loop") else None  # type: ignore[union-attr]


def call_on_loop(loop: "AbstractEventLoop", callback: Callable[[], object]) -> bool:
    """False if the loop is closed.

    `call_soon_threadsafe` makes a system call each time, and gives up the GIL for it. This makes one for a whole burst.
    """
    inbox = _inboxes.get(loop)
    if inbox is None:
        for other in (reference() for reference in _inboxes.keyrefs()):
            if other is not None and other.is_closed():
                _inboxes.pop(other, None)  # A callback that it never ran may be what keeps it alive.
        inbox = _inboxes.setdefault(loop, _Inbox())
    inbox.callbacks.append(callback)
    try:
        if not inbox.is_announced or loop.is_closed():
            inbox.is_announced = True
            loop.call_soon_threadsafe(inbox.serve)
    except RuntimeError:
        inbox.callbacks.clear()
        return False
    return True


@coroutine
def in_context(variables: Context, steps: Coroutine[Any, Any, None]) -> Generator[Any, Any, None]:
    """Runs a coroutine on the task that awaits this, but with other context variables."""
    go_on: Callable[[Any], Any] = steps.send
    given: object = None
    with suppress(StopIteration):
        while True:
            awaited = variables.run(go_on, given)
            try:
                go_on, given = steps.send, (yield awaited)
            except BaseException as error:
                go_on, given = steps.throw, error
