"""The state of a run: its steps and heartbeats, the timer that notices when they stop, and its record."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable

from msgspec.structs import replace

from unhang.agents.heartbeat import Heartbeat, RunTimers
from unhang.agents.record import MOST_STEPS, End, RunRecord, Step
from unhang.journal import Journal
from unhang.runners.watchdog import watchdog
from unhang.system import owner
from unhang.system.clock import Clock

NOTE_BEATS_EVERY = 5.0
# A watched run reports this often even when idle, or every `stall` if that is sooner. Silence then means trouble.
LONGEST_SILENCE, SHORTEST_SILENCE = 15.0, 1.0
TIME_TO_WRITE = 2.0


class RunState:
    """Only a run whose end can be seen is watched. Any other is just recorded: idle and over look the same there."""

    def __init__(
        self, first: RunRecord, journal: Journal, clock: Clock, on_change: Callable[["RunState"], None]
    ) -> None:
        self._first, self._journal, self._clock, self._on_change = first, journal, clock, on_change
        self._lock = threading.RLock()
        self._guessed_offset: float | None = first.started - clock.monotonic()
        self._steps: deque[Step] = deque(maxlen=MOST_STEPS)
        self._step_count = 0
        self._beat = first.started
        self._ended: tuple[float, End] | None = None
        self._timers: RunTimers | None = None
        self._noted = -math.inf
        self.stored = False  # It may be in the journal.
        self.due = math.inf

    def watch(self, heartbeat: Heartbeat, on_stall: Callable[[], object], on_limit: Callable[[], object]) -> None:
        """The two functions run on the watchdog's thread."""
        now = time.monotonic()
        self._on_stall, self._on_limit = on_stall, on_limit
        self._silence = min(max(heartbeat.stall, SHORTEST_SILENCE), LONGEST_SILENCE)
        with self._lock:
            self._timers = RunTimers(heartbeat.stall, heartbeat.limit, now)
            self._note(now)
            self._plan()

    @property
    def _is_inherited(self) -> bool:
        """The child of a fork inherits the block, perhaps with the lock held, but the run stays its parent's."""
        return self._first.owner != owner.this_process()

    def beat(self, step: str | None = None) -> None:
        if self._ended or self._is_inherited:
            return
        now = time.monotonic()
        with self._lock:
            self._beat = self._now()
            if step is not None:
                self._steps.append(Step(step, self._beat))
                self._step_count += 1
            if step is not None or now - self._noted > NOTE_BEATS_EVERY:
                self._note(now)
            if self._timers:
                self._timers.beat(now)
                if self._timers.due < self.due:  # Its last stall was reported, which had switched that timer off.
                    self._plan()

    def set_paused(self, paused: bool) -> None:
        if self._timers and not self._is_inherited:
            with self._lock:
                self._timers.set_paused(paused, time.monotonic())
                self._plan()

    def end(self, how: End) -> None:
        if not (self._ended or self._is_inherited):
            with self._lock:
                self._ended = self._now(), how
                watchdog.forget(self)
                self._note(time.monotonic())

    def correct_times(self) -> None:
        """Called once the journal has been reached. Before that, its time was only this host's guess."""
        with self._lock:
            if self._guessed_offset is None:
                return
            error = self._journal.now() - self._now()
            self._guessed_offset = None
            self._first = replace(self._first, started=self._first.started + error)
            self._steps = deque((Step(step.name, step.started + error) for step in self._steps), MOST_STEPS)
            self._beat += error
            self._ended = self._ended and (self._ended[0] + error, self._ended[1])

    def record(self) -> RunRecord:
        with self._lock:
            record = replace(self._first, beat=self._beat, steps=tuple(self._steps), step_count=self._step_count)
            if self._ended:
                return replace(record, ended=self._ended[0], end=self._ended[1])
            if self._timers is None or owner.is_worker:  # A worker's silence or death is for its caller to report.
                return record
            return replace(record, reports_by=self._now() + self._silence + TIME_TO_WRITE)

    def on_due(self) -> None:
        now = time.monotonic()
        with self._lock:
            if self._timers is None or self._ended:
                return
            stalled, over_limit = self._timers.take_stall(now), self._timers.take_limit(now)
            if now >= self._noted + self._silence:
                self._note(now)
            self._plan()
        if stalled:
            self._on_stall()
        if over_limit:
            self._on_limit()

    def _now(self) -> float:
        """The guess is kept until it is corrected, so that all moments so far are wrong by the same amount."""
        return self._journal.now() if self._guessed_offset is None else self._guessed_offset + self._clock.monotonic()

    def _note(self, now: float) -> None:
        self._noted = now
        self._on_change(self)

    def _plan(self) -> None:
        if self._timers and not self._ended:
            # On a whole second, so that the reports of a thousand runs take one pass of the watchdog and one batch.
            self.due = min(self._timers.due, math.ceil(self._noted + self._silence))
            watchdog.watch(self)
