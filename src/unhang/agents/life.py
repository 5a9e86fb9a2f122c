"""The life of a run: its steps and heartbeats, the timer that notices when they stop, and its record."""

import math
import os
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

from msgspec.structs import replace

from unhang.agents.pulse import Pulse
from unhang.agents.record import End, RunRecord, Step
from unhang.agents.runs import Services
from unhang.config.schema import web_url
from unhang.core.durations import Duration, parse_duration
from unhang.core.settings import under
from unhang.runners.watchdog import watchdog
from unhang.system import owner

MOST_STEPS = 100
NOTE_BEATS_EVERY = 5.0
# A watched run reports this often even when idle, or every `stall` if that is sooner. Silence then means trouble.
LONGEST_SILENCE, SHORTEST_SILENCE = 15.0, 1.0
TIME_TO_WRITE = 2.0


@dataclass(frozen=True)
class Heartbeat:
    """What `guard.agent` was asked to watch for."""

    stall: float
    limit: float
    ping_url: str | None = field(repr=False)

    @classmethod
    def read(cls, stall: Duration | None, limit: Duration | None, ping_url: str | None) -> Self:
        with under("stall"):
            stall_seconds = parse_duration("off" if stall is None else stall, off=True)
        with under("limit"):
            limit_seconds = parse_duration("off" if limit is None else limit, off=True)
        with under("ping_url"):
            return cls(stall_seconds, limit_seconds, web_url(ping_url) if ping_url else None)


class Life:
    """Only a run whose end can be seen is watched. Any other is just recorded: idle and over look the same there."""

    def __init__(self, services: Services, agent: str | None, run: str | None, run_key: str) -> None:
        self._runs, self._journal, self._clock = services.runs, services.journal, services.clock
        now = self._journal.now()
        self._guessed_offset: float | None = now - self._clock.monotonic()
        self._first = RunRecord(
            id=os.urandom(8).hex(),
            agent=agent,
            run=run,
            run_key=run_key,
            owner=owner.this_process(),
            started=now,
            beat=now,
        )
        self._steps: deque[Step] = deque(maxlen=MOST_STEPS)
        self._step_count = 0
        self._beat = now
        self._ended: tuple[float, End] | None = None
        self._pulse: Pulse | None = None
        self._noted = -math.inf
        self.stored = False
        self.due = math.inf

    def watch(self, heartbeat: Heartbeat, on_stall: Callable[[], object], on_limit: Callable[[], object]) -> None:
        """The two functions run on the watchdog's thread."""
        now = time.monotonic()
        self._on_stall, self._on_limit = on_stall, on_limit
        self._silence = min(max(heartbeat.stall, SHORTEST_SILENCE), LONGEST_SILENCE)
        with self._runs.lock:
            self._pulse = Pulse(heartbeat.stall, heartbeat.limit, now)
            self._runs.watched[self] = None
            self._note(now)
            self._plan()

    @property
    def _is_over(self) -> bool:
        """The child of a fork inherits the block, but the run stays its parent's."""
        return self._ended is not None or self._first.owner != owner.this_process()

    def beat(self, step: str | None = None) -> None:
        now = time.monotonic()
        with self._runs.lock:
            if self._is_over:
                return
            self._beat = self._now()
            if step is not None:
                self._steps.append(Step(step, self._beat))
                self._step_count += 1
            if step is not None or now - self._noted > NOTE_BEATS_EVERY:
                self._note(now)
            if self._pulse:
                self._pulse.beat(now)
                if self._pulse.due < self.due:  # Its last stall was reported, which had switched that timer off.
                    self._plan()

    def set_paused(self, paused: bool) -> None:
        with self._runs.lock:
            if self._pulse and not self._is_over:
                self._pulse.set_paused(paused, time.monotonic())
                self._plan()

    def end(self, how: End) -> None:
        with self._runs.lock:
            if not self._is_over:
                self._ended = self._now(), how
                self._runs.watched.pop(self, None)
                watchdog.forget(self)
                self._note(time.monotonic())

    def correct_times(self) -> None:
        """Called once the journal has been reached. Before that, its time was only this host's guess."""
        with self._runs.lock:
            if self._guessed_offset is None:
                return
            error = self._journal.now() - self._now()
            self._guessed_offset = None
            self._first = replace(self._first, started=self._first.started + error)
            self._steps = deque((Step(step.name, step.started + error) for step in self._steps), MOST_STEPS)
            self._beat += error
            self._ended = self._ended and (self._ended[0] + error, self._ended[1])

    def record(self) -> RunRecord:
        with self._runs.lock:
            record = replace(self._first, beat=self._beat, steps=tuple(self._steps), step_count=self._step_count)
            if self._ended:
                return replace(record, ended=self._ended[0], end=self._ended[1])
            if self._pulse is None or owner.is_worker:  # A worker's silence or death is for its caller to report.
                return record
            return replace(record, reports_by=self._now() + self._silence + TIME_TO_WRITE)

    def on_due(self) -> None:
        now = time.monotonic()
        with self._runs.lock:
            if self._pulse is None or self._is_over:
                return
            stalled, over_limit = self._pulse.take_stall(now), self._pulse.take_limit(now)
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
        self._runs.keeper.note(self)

    def _plan(self) -> None:
        assert self._pulse is not None
        # On a whole second, so that the reports of a thousand runs take one pass of the watchdog and one batch.
        self.due = min(self._pulse.due, math.ceil(self._noted + self._silence))
        watchdog.watch(self)
