"""Holds a tool's thread while it is cut, and keeps it from sending anything afterwards.

Both are done by a profile function on that one thread, which Python calls before every call and return. It is put
there only when a cut is due, so no other call pays for it.

That function displaces any profiler on that thread.
"""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import CoroutineType, FrameType, GeneratorType
from typing import Any

from unhang.core.targets import ThreadTarget
from unhang.cutting import interpreter

LONGEST_HOLD = 30.0
PAUSE = 0.05  # before each further `Cut`, or a loop that catches everything would spin

# Functions and methods, written in C, by which work leaves this process. A rollback or a close is not among them.
_SENDS = frozenset(
    {"connect", "connect_ex", "send", "sendall", "sendto", "sendmsg", "sendfile"}
    | {"execute", "executemany", "executescript", "callproc", "copy_expert", "copy_from", "commit"}
    | {"fork_exec", "posix_spawn", "posix_spawnp", "system"}
)
# psycopg sends from Cython, which reports no calls.
_PSYCOPG_SENDS = frozenset({"execute", "executemany", "copy", "commit"})


class Cut(BaseException):
    """Raised in a tool that has been cut, when it tries to send again. A retry loop does not catch it."""


class Leash:
    muted = False
    must_raise = False  # at the thread's next step, whatever that is

    def __init__(self, thread: ThreadTarget, still_runs: Callable[[], bool], is_tool: Callable[[], bool]) -> None:
        """`is_tool` says whether the code that runs on the thread just now is the tool's."""
        self._thread, self._still_runs, self._is_tool = thread, still_runs, is_tool
        self._released = threading.Event()
        self._released.set()
        self._moved = self._has_raised = False

    @contextmanager
    def held(self) -> Iterator[None]:
        """Within the block, the thread stops at its next call or return."""
        self._moved = False
        self._released = released = threading.Event()
        try:
            self._moved |= not (self._still_runs() and interpreter.set_profile(self._thread, self))
            yield
        finally:
            released.set()

    def has_not_moved(self) -> bool:
        """Whether the thread is still in the call that it was in when it was held."""
        # The thread may have been taking an earlier hold off just as we put this one on.
        return interpreter.has_profile(self._thread, self) and not self._moved

    def __call__(self, frame: FrameType, event: str, callee: Any) -> None:
        try:
            if not self._released.is_set():
                self._moved = True
                if self._still_runs():
                    self._released.wait(LONGEST_HOLD)
            if not (self.muted and self._still_runs()):
                sys.setprofile(threading.getprofile())
            elif (self.must_raise or _sends(frame, event, callee)) and self._is_tool():
                time.sleep(PAUSE if self._has_raised else 0)
                self._has_raised, self.must_raise = True, False
                self._come_back(frame.f_back if event in ("call", "return") and frame.f_back else frame)
                raise Cut("This call was stopped and cut, so it may send nothing more.")
        finally:
            # Before 3.13, Python now copies the frame's variables back from a snapshot. If that were as old as our
            # wait, it would undo what another thread has meanwhile assigned to a closure's variable.
            frame.f_locals  # noqa: B018

    def _come_back(self, frame: FrameType) -> None:
        """Python drops a profile function that raises. A trace function sees the exception, and puts it back."""
        usual, usual_here = sys.gettrace(), frame.f_trace

        def put_back(*_: object) -> None:
            sys.settrace(usual)
            frame.f_trace = usual_here
            sys.setprofile(self)

        frame.f_trace = put_back
        sys.settrace(put_back)


def _sends(frame: FrameType, event: str, callee: Any) -> bool:
    module, function = str(frame.f_globals.get("__name__")), frame.f_code.co_name
    if event == "call":
        return function in _PSYCOPG_SENDS and module.startswith("psycopg.")
    if event != "c_call" or module.startswith("unhang.journal") or function == "_write_to_self":  # that wakes a loop
        return False
    owner = type(callee.__self__)
    if callee.__name__ == "write":
        return owner.__name__ == "_SSLSocket"
    return callee.__name__ in _SENDS and owner not in (GeneratorType, CoroutineType)
