"""The guard's side of a diagnosis: ask for samples, never wait for them."""

from __future__ import annotations

import _thread
import logging
import os
import sys
import threading
import time
from collections import deque

from unhang.core.diagnosis import Diagnosis, Verdict
from unhang.core.targets import Target
from unhang.system.forks import ForkGate, reset_after_fork

MAX_QUEUED = 30_000  # requests; three for each call
LOADING_SWITCH_INTERVAL = 0.0002  # seconds
NO_SAMPLE = Diagnosis(Verdict.INCONCLUSIVE, summary="cause not known: no sample was taken in time")

# Not made by the sampler as it loads: a fork that waits for that load may already hold the lock of `logging`.
log = logging.getLogger("unhang.diagnosis")


class Probe:
    """Watches one target. No method waits or does I/O."""

    __slots__ = ("dropped", "latest", "state", "target")

    def __init__(self, target: Target) -> None:
        self.target = target
        self.latest = NO_SAMPLE
        self.dropped = False
        self.state: object = None  # the sampler's notes from one sample to the next

    def sample(self) -> None:
        """Ask for a sample to be taken soon."""
        _requests.put(self)

    def diagnosis(self) -> Diagnosis:
        """The verdict on the samples taken so far."""
        _requests.last_verdict_at = time.monotonic()
        return self.latest

    def drop(self) -> None:
        """Take no more samples."""
        self.dropped = True
        self.state = None


class Requests:
    """The probes that want a sample, oldest first. The first one starts the sampler."""

    def __init__(self) -> None:
        self.after_fork()
        reset_after_fork(self)

    def after_fork(self) -> None:
        self.queue: deque[Probe] = deque()
        self.arrived = threading.Event()
        self.last_verdict_at = 0.0  # a verdict is fetched at a deadline
        self._started = threading.Lock()

    def put(self, probe: Probe) -> None:
        if len(self.queue) < MAX_QUEUED:
            self.queue.append(probe)
        self.arrived.set()
        if self._started.acquire(blocking=False):
            try:
                # Thread.start() would wait until the new thread has had its turn on a CPU.
                _thread.start_new_thread(self._serve, ())
            except RuntimeError:  # no thread to be had just now; the next request tries again
                self._started.release()

    def _serve(self) -> None:
        prepare()
        from unhang.diagnosis.sampler import serve

        threading.current_thread().name = "unhang-sampler"
        serve(self)


_requests = Requests()
_prepared = threading.Lock()
_importing = ForkGate()  # A child forked meanwhile would also keep the short switch interval for ever.


def prepare() -> None:
    """Loads the code that takes samples, so that the first one is not late. Only the first call does anything."""
    with _importing:
        if _prepared.acquire(blocking=False):
            _load_in_a_hurry()


def _load_in_a_hurry() -> None:
    # Imports let go of the GIL some hundred times. Beside a tool that spins, each would cost 5 ms: the whole budget.
    usual = sys.getswitchinterval()
    sys.setswitchinterval(min(usual, LOADING_SWITCH_INTERVAL))
    hurried = sys.getswitchinterval()
    try:
        from unhang.diagnosis import procfs, sampler  # noqa: F401

        procfs.own(os.getpid())
        if "asyncio" in sys.modules:
            from unhang.diagnosis import awaits  # noqa: F401
    finally:
        if sys.getswitchinterval() == hurried:  # unless the program has set its own meanwhile
            sys.setswitchinterval(usual)
