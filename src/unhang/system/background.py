"""Work that is done off the thread that asks for it."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Sized
from math import inf
from typing import Any, Generic, TypeVar

from unhang.core.redaction import describe_error, printable
from unhang.system.forks import reset_after_fork
from unhang.system.workers import workers

T = TypeVar("T")

BURST = 8
LULL = 0.02
LONGEST_BURST = 2.0

log = logging.getLogger("unhang")


def let_burst_pass(waiting: Sized, capacity: int, longest: float) -> None:
    """Sleeps while `waiting` keeps growing. When many deadlines pass together, their callers need the GIL first."""
    give_up, seen = time.monotonic() + longest, BURST
    while seen < len(waiting) < capacity * 0.9 and time.monotonic() < give_up:
        seen = len(waiting)
        time.sleep(LULL)


class BackgroundQueue(Generic[T]):
    """Hands items to `deliver`, which must not raise, in order. Past `capacity` the oldest are dropped.

    It holds a thread only while it has items.
    """

    def __init__(self, deliver: Callable[[T], object], capacity: int) -> None:
        self._deliver = deliver
        self._capacity = capacity
        self.after_fork()
        reset_after_fork(self)

    def after_fork(self) -> None:
        self.waiting: deque[T] = deque(maxlen=self._capacity)
        self.busy = False
        self._lock = threading.RLock()
        self._idle = threading.Condition(self._lock)

    def send(self, item: T) -> None:
        with self._lock:
            self.waiting.append(item)
            if self.busy:
                return
            self.busy = True
        if not workers.submit(self._drain):
            self.busy = False  # No thread is to be had. The item goes with the next one.

    def wait_until_idle(self, timeout: float) -> bool:
        with self._idle:
            return self._idle.wait_for(lambda: not self.busy, max(timeout, 0))

    def _drain(self) -> None:
        patient_until, left = inf, 0
        while True:
            if len(self.waiting) > max(left, BURST):
                # A burst may come in several waves. It has one limit, or a steady stream would never let us catch up.
                patient_until = min(patient_until, time.monotonic() + LONGEST_BURST)
                let_burst_pass(self.waiting, self._capacity, patient_until - time.monotonic())
            with self._idle:
                if not self.waiting:
                    self.busy = False
                    self._idle.notify_all()
                    return
                item, left = self.waiting.popleft(), len(self.waiting)
            self._deliver(item)


class BackgroundJobs:
    """Runs each job on a thread of its own, and knows whether any is left, so that an exit can wait for it."""

    def __init__(self) -> None:
        self.after_fork()
        reset_after_fork(self)

    def after_fork(self) -> None:
        self.unfinished: set[object] = set()

    def run(self, job: Callable[[], object], secrets: tuple[str, ...] = ()) -> None:
        def run() -> None:
            try:
                logging_faults(job, secrets=secrets)
            finally:
                self.unfinished.discard(run)

        self.unfinished.add(run)
        if not workers.submit(run):
            self.unfinished.discard(run)


def logging_faults(fn: Callable[..., Any], *args: object, secrets: tuple[str, ...] = ()) -> Any:
    """Runs code that is not the guard's own, and whose fault is no reason for a call to fail."""
    try:
        return fn(*args)
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        log.error("A callback raised %s", printable(describe_error(error, secrets)))
        return None
