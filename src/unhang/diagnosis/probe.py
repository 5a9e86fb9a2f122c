"""Asks for samples of a call without ever waiting for them. One thread takes them all."""

from __future__ import annotations

import _thread
import logging
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

from unhang.core.diagnosis import Diagnosis, Verdict
from unhang.core.targets import Target
from unhang.system.background import BackgroundQueue
from unhang.system.forks import ForkGate, reset_after_fork

if TYPE_CHECKING:
    from unhang.config.model import DatabaseSettings
    from unhang.diagnosis.databases import Activity
    from unhang.diagnosis.inside import Moment, Series

MAX_QUEUED = 30_000  # requests; three for each call
BATCH = 200  # probes that share one look at the stacks and the socket table
MIN_GAP = 0.02  # seconds between two samples of one target, when requests have piled up
MAX_TURN = 0.0005  # seconds of work before the GIL is handed back
REST = 0.0001
CROWD = 20  # calls of one batch, past which sampling gives way to callers whose deadlines are passing
LONG_REST = 0.01
NO_SAMPLE = Diagnosis(Verdict.INCONCLUSIVE, summary="cause not known: no sample was taken in time")

log = logging.getLogger("unhang.diagnosis")


class Probe:
    """Watches one target. No method waits or does I/O."""

    __slots__ = ("activity", "databases", "dropped", "latest", "series", "target")

    def __init__(self, target: Target, databases: Mapping[str, DatabaseSettings] | None = None) -> None:
        self.target, self.databases = target, databases
        self.activity: Activity | None = None
        self.latest = NO_SAMPLE
        self.dropped = False
        self.series: Series | None = None

    def sample(self) -> None:
        """Ask for a sample to be taken soon."""
        _sampler.ask(self)

    def diagnosis(self) -> Diagnosis:
        """The verdict on the samples taken so far."""
        _sampler.last_verdict_at = time.monotonic()
        activity = self.activity
        return activity.added_to(self.latest) if activity else self.latest

    def drop(self) -> None:
        """Take no more samples."""
        self.dropped = True
        self.series = None


class _Sampler:
    """Serves probes oldest first. The first one starts its thread."""

    def __init__(self) -> None:
        self.after_fork()
        reset_after_fork(self)

    def after_fork(self) -> None:
        self.last_verdict_at = 0.0  # a verdict is fetched at a deadline
        self._queue: deque[Probe] = deque()
        self._lack_stacks: deque[Probe] = deque(maxlen=BATCH)
        self._arrived = threading.Event()
        self._started = threading.Lock()

    def ask(self, probe: Probe) -> None:
        if len(self._queue) < MAX_QUEUED:
            self._queue.append(probe)
        self._arrived.set()
        if self._started.acquire(blocking=False):
            try:
                # Thread.start() would wait until the new thread has had its turn on a CPU.
                _thread.start_new_thread(self._serve, ())
            except RuntimeError:  # no thread to be had just now; the next request tries again
                self._started.release()

    def _serve(self) -> None:
        prepare()
        threading.current_thread().name = "unhang-sampler"
        while True:
            self._arrived.clear()  # Before we look at the queue, or we could sleep through an `ask` that comes between.
            if self._queue:
                self._sample_batch()
            elif self._lack_stacks:  # a worker may be slow to answer, so counters always go first
                _add_stack(self._lack_stacks.popleft())
            else:
                self._arrived.wait()

    def _sample_batch(self) -> None:
        from unhang.diagnosis.inside import Moment, Series

        moment, size = Moment(), min(BATCH, len(self._queue))
        sampled, rested = False, time.monotonic()
        for _ in range(size):
            probe = self._queue.popleft()
            if probe.dropped:
                continue
            series = probe.series = probe.series or Series(probe.target)
            if moment.began - series.sampled_at < MIN_GAP:
                self._queue.append(probe)
                continue
            probe.latest, sampled = _sample(series, moment), True
            if probe.databases:
                _questions.send(probe)
            if series.lacks_stack:
                self._lack_stacks.append(probe)
            if time.monotonic() - rested > MAX_TURN:
                # Otherwise every caller that wakes at its deadline would wait out a whole switch interval of ours.
                deadlines_pass = size > CROWD and time.monotonic() - self.last_verdict_at < LONG_REST
                time.sleep(LONG_REST if deadlines_pass else REST)
                rested = time.monotonic()
        if self._queue and not sampled:
            time.sleep(MIN_GAP / 4)


def _sample(series: Series, moment: Moment) -> Diagnosis:
    try:
        return series.sample(moment)
    except Exception as error:  # one odd target must not end sampling for all the others
        log.debug("Could not sample a call.", exc_info=True)
        return Diagnosis(Verdict.INCONCLUSIVE, summary=f"cause not known: sampling raised {type(error).__name__}")


def _add_stack(probe: Probe) -> None:
    try:
        if series := probe.series:
            probe.latest = series.add_stack()
    except Exception:  # the verdict stands without the line
        log.debug("Could not get a worker's stack.", exc_info=True)


def _ask_database(probe: Probe) -> None:
    try:
        with _importing:
            from unhang.diagnosis.databases import activity

        if probe.databases and not probe.dropped:
            probe.activity = activity(probe.databases, probe.latest)
    except Exception:  # the verdict stands without the query
        log.debug("Could not ask a database.", exc_info=True)


_sampler = _Sampler()
_questions = BackgroundQueue(_ask_database, BATCH)  # on a thread of their own: a database may be slow to answer
_importing = ForkGate()


def prepare(databases: Mapping[str, DatabaseSettings] | None = None) -> None:
    """Loads the code that takes samples, so that the first one is not late."""
    with _importing:
        from unhang.diagnosis import inside, procfs  # noqa: F401

        procfs.own(os.getpid())
        if "asyncio" in sys.modules:
            from unhang.diagnosis import awaits  # noqa: F401
        if databases:
            with suppress(ImportError):
                from unhang.journal import postgres  # noqa: F401
