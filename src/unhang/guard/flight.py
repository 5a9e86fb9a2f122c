"""The tool's side of a call: one run of it, which may outlast its caller and be joined by a repeat.

admitting ──take_off──▶ running ──settle──▶ ended
    │                    │    ▲
  refuse               leave  join          An overdue flight is told to stop when its grace is over.
    ▼                    ▼    │             If it ends all the same, its result is late.
  ended                  overdue ──settle──▶ ended
"""

import time
from collections.abc import Callable, Sequence
from functools import partial
from math import inf
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from unhang.core.events import EventKind
from unhang.core.outcome import Outcome
from unhang.core.policy import WRITE_GRACE
from unhang.core.record import Record
from unhang.core.redaction import redact_text
from unhang.core.status import OK, TIMEOUTS, UNKNOWN, WRITE, Effect, Reason, Status
from unhang.core.targets import Target
from unhang.guard.records import describe, outcome_of, start_record
from unhang.runners.watchdog import watchdog
from unhang.runners.work import Ending, Work
from unhang.system.ids import new_id
from unhang.system.workers import run_safely

if TYPE_CHECKING:
    from unhang.guard.call import Call
    from unhang.guard.engine import Engine

MOST_CANCEL_CALLBACKS = 1000
_EVENTS: dict[Status, EventKind] = {
    Status.OK: "ok",
    Status.FAILED: "failed",
    Status.UNKNOWN: "unknown",
    Status.REFUSED: "refused",
}
_OUT_OF_TIME = Ending(Status.REFUSED, reason=Reason.NO_TIME_LEFT)


class Flight:
    """The engine's lock guards every change of state. Nothing that waits is done under it."""

    # Few flights touch these. What every flight reads is set in `__init__`, since a class's default is slow to reach.
    stopped = False  # The tool was told to stop.
    heard_stop = False  # And it has been reached: what it does next may be our doing.
    key: str | None = None
    partial: Any = None
    last_note: str | None = None
    pauses = 0
    paused_until = 0.0
    due = inf
    _last_deadline = 0.0

    def __init__(self, call: "Call") -> None:
        self.engine: Engine = call.engine
        self.work: Work = call.work
        self.tool, self.policy, self.secrets = call.tool, call.policy, call.secrets
        self.parent, self.run, self.labels = call.parent, call.run, call.labels
        self.id = new_id()
        self.started = time.monotonic()
        self.gate = call.tool, call.policy.scope, call.work.scope
        self.callers = [call]
        self.children: dict[Call, None] = {}  # Calls that its tool has made, and that still wait.
        self.running = False
        self.overdue = False  # A caller has left it.
        self.ending: Ending | None = None
        self.hindrance = _OUT_OF_TIME  # What its caller is told if time runs out before the tool starts.
        self.target: Target | None = None
        self.interrupt: Callable[[], object] | None = None  # The runner's own way to stop it. Must not wait.
        self.opaque: tuple[object, ...] = ()
        self.closure: tuple[object, ...] = ()
        self.is_saved_on_take = False
        self._on_cancel: tuple[Callable[[], object], ...] = ()
        self.record: Record = start_record(self, call)

    @property
    def repeatable(self) -> bool:
        return self.record.effect is not WRITE or self.key is not None

    def grace(self, effect: Effect) -> float:
        grace = self.work.default_grace if self.policy.grace is None else self.policy.grace
        return grace if grace is not None else WRITE_GRACE if effect is WRITE else 0.0

    def deadline(self) -> float:
        callers = self.callers
        return max(call.deadline() for call in callers) if callers else self._last_deadline

    def in_journal_time(self, moment: float) -> float | None:
        return _finite(self.record.started + moment - self.started)

    def revise(self, **changes: Any) -> Record:
        self.record = replace(self.engine.journal.corrected(self.record), revision=self.record.revision + 1, **changes)
        return self.record

    # Starting

    def take_off(self, target: Target | None) -> bool:
        """The last check before the tool runs: a call that was reported as not started never starts."""
        with self.engine.lock:
            if self.ending is not None:
                return False
            if time.monotonic() < self.callers[0].deadline():
                self.running, self.target = True, target
                self.record = self.engine.journal.corrected(self.record)
                self.engine.flying[self.id] = self
                self.engine.bus.publish("started", self.record)
                return True
        self.refuse(_OUT_OF_TIME)
        return False

    def refuse(self, ending: Ending, repeat_of: str | None = None, lifts: tuple[str, ...] = ()) -> None:
        with self.engine.lock:
            if self.ending is not None:
                return
            [call] = self.callers
            call.lifts = lifts
            if repeat_of:
                self.revise(repeat_of=repeat_of)
            self._end(ending, *describe(ending, self.secrets))
            self.engine.recorder.save_later(self.record)
        call.wake()

    def give_way(self) -> "Call":
        """Under the lock: its caller is served by an earlier flight, so this one ends without a trace."""
        self.ending = _OUT_OF_TIME
        return self.callers.pop()

    # Callers who come and go

    def join(self, call: "Call") -> None:
        """Under the lock."""
        call.flight = self
        self.callers = [*self.callers, call]
        if self.pauses:
            call.pause(self.paused_until)
        watchdog.forget(self)
        run_safely(lambda: self.work.joined_by(call.work))
        self.engine.bus.publish("joined", self.save_times())

    def leave(self, call: "Call", reason: Reason) -> None:
        """Under the lock: a caller goes away without a result."""
        never_began = self.work.withdraw() if self.running and len(self.callers) == 1 else None
        if never_began or not self.running:
            cancelled = replace(_OUT_OF_TIME, detail="It was cancelled") if reason is Reason.CANCELLED else None
            call.lifts = ()
            ending = never_began or cancelled or self.hindrance
            self._end(ending, *describe(ending, self.secrets))
            self.engine.recorder.save_later(self.record)
            return
        now = time.monotonic()
        self._last_deadline = min(call.deadline(), now)
        self.callers = [other for other in self.callers if other is not call]
        record = self._record_leaving(call, reason, now)
        self.engine.recorder.save_later(record)
        self._announce(record)
        outcome = outcome_of(self, call)
        if not self.callers:
            self._go_on_alone(now, cancelled=reason is Reason.CANCELLED and call.stops_tool_on_cancel)
        call.conclude(outcome)

    def _record_leaving(self, call: "Call", reason: Reason, now: float) -> Record:
        timed_out = reason is Reason.DEADLINE
        details = (
            "It was still paused when the limit of the pause ran out." if self.pauses and timed_out else None,
            self.work.overdue_detail() if timed_out else None,
            self.last_note and f"Its last report: {self.last_note}",
        )
        detail, journal_now = " ".join(filter(None, details)), self.engine.journal.now()
        latest = max(other.cap for other in self.callers) if self.callers else now
        return self.revise(
            status=UNKNOWN,
            reason=reason,
            error=redact_text(detail, secrets=self.secrets) if detail else None,
            diagnosis=(call.sampler and call.sampler.diagnosis(self.secrets)) or self.record.diagnosis,
            elapsed=now - self.started,
            left=journal_now,
            stops_by=_finite(journal_now + latest - now + self.grace(self.record.effect)),
            open=bool(self.record.identity),
        )

    def _go_on_alone(self, now: float, *, cancelled: bool) -> None:
        if not self.overdue:
            self.overdue = True
            self.engine.gates.abandoned[self.gate] += 1
        grace = self.grace(self.record.effect)
        if cancelled or self.pauses or not grace:
            self.stop()
        else:
            self.due = now + grace
            watchdog.watch(self)
        for child in list(self.children):
            self.engine.in_background(child.cancel if cancelled else child.on_due)

    def save_times(self) -> Record:
        """Under the lock: tells other processes that the deadline or the grace has moved."""
        caps = [call.cap + self.grace(self.record.effect) for call in self.callers]
        stops_by = max(caps, default=self.due)
        now, journal_now = time.monotonic(), self.engine.journal.now()
        deadline, stops = (_finite(journal_now + moment - now) for moment in (self.deadline(), stops_by))
        self.engine.recorder.save_later(self.revise(deadline=deadline, stops_by=stops))
        return self.record

    # Stopping

    def on_due(self) -> None:
        """Its grace is over or, once it has ended, its late result has lapsed."""
        with self.engine.lock:
            if self.callers or time.monotonic() < self.due:
                return
            watchdog.forget(self)
            if self.ending is None:
                self.stop()
            else:
                self.engine.unclaimed.pop(self.id, None)

    def stop(self) -> None:
        """Under the lock: tells the tool to stop."""
        if self.stopped or self.ending is not None:
            return
        self.stopped = True
        callbacks, self._on_cancel = self._on_cancel, ()
        self.heard_stop = bool(callbacks or self.children)
        for callback in callbacks:
            self.engine.in_background(callback, self.secrets)
        run_safely(self.interrupt)

    def on_cancel(self, callback: Callable[[], object]) -> None:
        with self.engine.lock:
            if self.stopped:
                self.heard_stop = True
                self.engine.in_background(callback, self.secrets)
            elif self.ending is None:
                self._on_cancel = (*self._on_cancel[1 - MOST_CANCEL_CALLBACKS :], callback)

    # Ending

    def finish(self, ending: Ending) -> None:
        self.save_and_answer(self.settle(ending))()

    def settle(self, ending: Ending) -> "list[Call] | None":
        """The tool has ended. Returns the callers who now have an outcome. Never waits."""
        result, error = describe(ending, self.secrets)
        with self.engine.lock:
            if self.ending is not None:
                return None
            callers = self.callers
            if callers:
                self._end(ending, result, error)
                # A task can be cancelled until it runs again. Closed by then, its write would hold back no repeat.
                if callers[0].loop and not self.engine.journal.instant:
                    self.is_saved_on_take = ending.status is OK and bool(self.record.identity)
            else:
                self._end_late(ending, result, error)
        return callers

    def save_and_answer(self, callers: "list[Call] | None") -> Callable[[], object]:
        """Commits the ending, and returns the step that wakes the callers. If it is slow, their deadline wakes them."""
        if callers is not None and not self.is_saved_on_take:
            self.engine.recorder.save(self.record)
        return callers[0].wake if callers and len(callers) == 1 else partial(_wake, callers or ())

    def _land(self, ending: Ending) -> None:
        self.ending, self.running, self.callers = ending, False, []
        self._on_cancel, self.interrupt, self.target = (), None, None
        self.engine.flying.pop(self.id, None)
        if self.overdue:
            self.engine.gates.release(self.gate)
            watchdog.forget(self)

    def _end(self, ending: Ending, result: str | None, error: str | None) -> None:
        """Under the lock, with callers to tell."""
        callers, record, now = self.callers, self.engine.journal.corrected(self.record), self.engine.journal.now()
        if self.children:
            self._last_deadline = self.deadline()
        self._land(ending)
        self.record = replace(
            record,
            status=ending.status,
            reason=ending.reason,
            result=result,
            error=error,
            elapsed=time.monotonic() - self.started,
            ended=now,
            revision=record.revision + 1,
            open=False,
        )
        if ending.status is UNKNOWN:
            # The tool has ended, so "not done" is believed at once, unless its policy asks for a grace.
            stops_by = now + (self.policy.grace or 0.0)
            self.revise(left=now, stops_by=stops_by, open=bool(record.identity), blocks_once=ending.blocks_once)
            self._stay_open()
        elif self.overdue:
            self.revise(late=True)
        self._announce(self.record)
        for call in callers:
            call.conclude(outcome_of(self, call), ending)

    def _end_late(self, ending: Ending, result: str | None, error: str | None) -> None:
        """Under the lock, with nobody to tell. An error or a bare return that our cancel provoked proves nothing."""
        succeeded = ending.status is OK and not ending.control_flow
        if succeeded:
            believed = ending.value is not None or not self.heard_stop
        else:
            # A caller who cancels also tends to close what the tool was using.
            provoked = self.heard_stop or (self.stopped and self.record.reason is Reason.CANCELLED)
            believed = ending.status is not UNKNOWN and not provoked
        self._land(ending)
        now = self.engine.journal.now()
        if not believed:
            stops_by = now if self.work.killable and self.stopped else self.record.stops_by
            self.revise(ended=now, stops_by=stops_by, blocks_once=ending.blocks_once and not self.stopped)
            self._stay_open()
            return
        status, elapsed = OK if succeeded else Status.FAILED, time.monotonic() - self.started
        self.revise(status=status, reason=None, late=True, result=result, error=error, elapsed=elapsed, ended=now)
        self.engine.bus.publish("late", self.record)
        self._stay_open()

    def untell(self, outcome: Outcome) -> None:
        """Its caller was interrupted just as the result came, so the result is late after all."""
        with self.engine.lock:
            if outcome.status is OK and outcome.id == self.id and self.record.identity and not self.record.open:
                self.revise(open=True, late=True, left=self.engine.journal.now())
                self._stay_open()

    def _stay_open(self) -> None:
        """It has ended and still blocks its repeat, which may come before the journal has heard so."""
        if not self.record.identity:
            return
        self.engine.recorder.save_later(self.record)
        # No journal can hold a late value, nor the objects that say whether a repeat may have our key.
        if self.record.status is OK or self.record.key:
            self.due = time.monotonic() + self.policy.hold
            self.engine.keep_unclaimed(self)

    def _announce(self, record: Record) -> None:
        self.engine.bus.publish("late" if record.late else _EVENTS[record.status], record)
        if self.policy.breaker:
            self.engine.gates.count(self.gate, self.policy.breaker, record.status, record.reason)
        if record.reason in TIMEOUTS:
            self.engine.count_timeout(record)

    def late_outcome(self, call: "Call") -> Outcome | None:
        """The late result, if the tool has reached one undisturbed."""
        with self.engine.lock:
            undisturbed = self.record.status is OK and not self.heard_stop
            return outcome_of(self, call) if undisturbed else None


def _wake(callers: "Sequence[Call]") -> None:
    for call in callers:
        call.wake()


def _finite(seconds: float) -> float | None:
    return None if seconds == inf else seconds
