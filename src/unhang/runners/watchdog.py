"""The one thread that keeps time for all calls and runs."""

import math
import threading
import time
from contextlib import suppress
from operator import attrgetter
from typing import Protocol

from unhang.system.forks import reset_after_fork
from unhang.system.green import patch_proof
from unhang.system.workers import run_safely

# Timers that fall due together are served in one pass, which keeps a scan of all of them cheap.
RESOLUTION = 0.004
LONGEST_SLEEP = 3600.0


class Timer(Protocol):
    due: float  # By time.monotonic().

    def on_due(self) -> None:
        """Runs on the watchdog's thread, so it must never wait. It moves `due` or stops the timer."""


class Timers(Protocol):
    def watch(self, timer: Timer) -> None: ...

    def forget(self, timer: Timer) -> None: ...


class Watchdog:
    """Starting and stopping a timer is one dictionary operation, so a call that ends in time pays next to nothing."""

    def __init__(self) -> None:
        self.after_fork()
        reset_after_fork(self)

    def after_fork(self) -> None:
        self._timers: dict[Timer, None] = {}
        self._wakes_at = math.inf
        self._asked_for = math.inf
        self._signal = threading.Lock()
        self._started = threading.Lock()

    def watch(self, timer: Timer) -> None:
        """Starts a timer. Call it again after moving `due` to an earlier moment; a later one needs no call."""
        self._timers[timer] = None
        if timer.due < self._wakes_at:
            self._asked_for = timer.due
            self._wake()

    def forget(self, timer: Timer) -> None:
        self._timers.pop(timer, None)

    def _wake(self) -> None:
        if self._started.acquire(False):
            try:
                threading.Thread(target=patch_proof(self._serve), name="unhang-watchdog", daemon=True).start()
            except RuntimeError:
                self._started.release()  # No thread is to be had just now. The next timer tries again.
        if self._signal.locked():
            with suppress(RuntimeError):  # Another thread has signalled just now.
                self._signal.release()

    def _serve(self) -> None:
        signal = self._signal
        while signal is self._signal:  # A greenlet lives on after a fork, and a real thread after gevent's patch.
            self._wakes_at = -math.inf  # We are awake. A timer that moves itself must not cut our next sleep short.
            self._run_due()
            self._wakes_at = math.inf  # Our scan may miss a timer that `watch` adds meanwhile, so that must signal.
            self._wakes_at = self._next_due()
            signal.acquire(timeout=min(max(self._wakes_at - time.monotonic(), RESOLUTION), LONGEST_SLEEP))

    def _run_due(self) -> None:
        now = time.monotonic()
        for timer in list(self._timers):
            if timer.due <= now:
                run_safely(timer.on_due)

    def _next_due(self) -> float:
        # The timer that woke us has often stopped by now. Planning for it anyway spares the calls after it a signal.
        planned = self._asked_for if self._asked_for > time.monotonic() else math.inf
        return min([planned, *map(attrgetter("due"), list(self._timers))])


watchdog = Watchdog()
