"""Notices a Ctrl-C from a framework's thread.

Python raises it in the main thread only. There the framework catches it to wait for its pool, and so for our call.
No framework has a hook for that moment, and a signal handler would replace the program's own.
"""

import sys
import threading
import time
from collections.abc import Callable

from unhang.runners.watchdog import watchdog
from unhang.system.frames import reading_other_threads

POLL_SECONDS = 0.1
_WAIT_FOR_THEIR_POOLS = ("langchain_core", "langgraph", "strands")


def is_held_up() -> bool:
    """Whether a Ctrl-C is still inside a framework. One that has reached the program is the program's business."""
    with reading_other_threads():
        handled: object = sys._current_exceptions().get(threading.main_thread().ident or 0)
    error = handled[1] if isinstance(handled, tuple) else handled  # A tuple before Python 3.12.
    if not isinstance(error, KeyboardInterrupt) or (reached := error.__traceback__) is None:
        return False
    return reached.tb_frame.f_globals.get("__name__", "").partition(".")[0] in _WAIT_FOR_THEIR_POOLS


class Watch:
    """A timer that calls `cancel` on Ctrl-C, until it is closed."""

    def __init__(self, cancel: Callable[[], object]) -> None:
        self._cancel, self.due = cancel, time.monotonic() + POLL_SECONDS
        watchdog.watch(self)

    def on_due(self) -> None:
        self.due = time.monotonic() + POLL_SECONDS
        if is_held_up():
            self._cancel()

    def close(self) -> None:
        watchdog.forget(self)
