"""One run of a tool."""

from math import inf
from typing import Any, Literal, Protocol

from msgspec import Struct
from msgspec.structs import replace

from unhang.core.budget import Budget
from unhang.core.ending import Ending
from unhang.core.lifecycle.effects import EffectName, Effects, Now, Parting
from unhang.core.outcome import Outcome
from unhang.core.policy import Policy
from unhang.core.record import Record
from unhang.core.status import OK, REFUSED, UNKNOWN, WRITE, Reason, Status, is_safe_to_retry

LEASE, RENEW_LEASE_AFTER = 10.0, 3.0  # Tells other hosts that a write still runs, though it was told to stop.
MOST_DOUBTS = 100
LONGEST_QUIET = 1.0  # A tool that has made no progress for this long, just before its `cut`, is blocked.

OUT_OF_TIME = Ending(REFUSED, reason=Reason.NO_TIME_LEFT)
_CANCELLED_FIRST = Ending(REFUSED, reason=Reason.NO_TIME_LEFT, detail="It was cancelled")
_PAUSE_RAN_OUT = "It was still paused when the limit of the pause ran out."


class Runner(Protocol):
    """What the machine must know of a `Work`, where these are explained."""

    default_grace: float | None
    grace_follows_progress: float
    killable: bool
    is_seen_to_run: bool


class Caller(Protocol):
    """What an execution uses of a `Call` that waits for it."""

    tool: str
    started: float
    budget: Budget
    is_awaited: bool
    unblocks: tuple[str, ...]

    def deadline(self) -> float: ...
    def progress(self, now: Now) -> None: ...
    def pause(self, until: float, now: Now) -> Effects: ...
    def resume(self, now: Now) -> Effects: ...
    def result(self, outcome: Outcome, ending: Ending | None, now: Now) -> Effects: ...


class Execution(Struct, eq=False, kw_only=True):
    id: str
    record: Record
    policy: Policy
    started: float
    is_awaited: bool  # It runs for an event loop, which must never wait for the journal.
    runner: Runner

    state: Literal["admitting", "running", "overdue", "stopping", "kept", "ended"] = "admitting"
    calls: tuple[Caller, ...] = ()  # Those that wait for it.
    due: float = inf
    waiting_for: Ending = OUT_OF_TIME  # What its caller is told if time runs out before the tool starts.
    key: str | None = None
    completes: tuple[str, ...] = ()  # Earlier calls whose work it does again, under their key.
    pauses: int = 0
    paused_until: float = 0.0
    is_late: bool = False  # At some time, no caller was waiting for it.
    grace_ends: float = inf  # Set at that time and only then, so that repeats cannot renew it.
    was_stopped: bool = False
    cut_due: float = inf
    saw_stop: bool = False  # The tool has been reached by our stop, so what it does next may be our doing.
    doubts: tuple[str, ...] = ()  # The latest writes that its tool made, and that have given no result.
    ending: Ending | None = None
    is_saved_on_take: bool = False

    @property
    def is_running(self) -> bool:
        return self.state in ("running", "overdue", "stopping")

    @property
    def grace(self) -> float:
        return self.policy.grace_for(self.record.effect, self.runner.default_grace)

    @property
    def quiet(self) -> float:
        return min(self.policy.cut_for(self.record.effect) / 2, LONGEST_QUIET)

    @property
    def is_repeatable(self) -> bool:
        return self.record.effect is not WRITE or self.key is not None

    @property
    def is_a_job(self) -> bool:
        """Its caller has left at the deadline, and that is as it was meant to be."""
        return self.policy.background is not None and self.record.goes_on and self.ending is None

    def is_joinable(self, now: float) -> bool:
        return self.state in ("running", "overdue") and now < self.grace_ends

    def deadline(self) -> float:
        return max([call.deadline() for call in self.calls], default=-inf)

    def stops_at(self) -> float:
        """When its tool will be told to stop, as things stand. The calls that the tool makes end by then."""
        if self.policy.mode == "observe" and self.calls:
            return inf
        if not self.calls:
            return {"overdue": self.grace_ends, "stopping": -inf}.get(self.state, inf)
        if self.pauses:
            return self.deadline()
        return max(self.deadline(), self.grace_ends) if self.is_late else self.deadline() + self.grace

    # Starting

    def identified(self, record: Record, key: str | None, completes: tuple[str, ...] = ()) -> None:
        """Admission has found what it is a call of. Its record must say so before the journal does."""
        if self.state == "admitting":
            self.record, self.key, self.completes = record, key, completes

    def start(self, now: Now) -> Effects:
        """The last word before the tool runs: a call that was reported as not started never starts."""
        if self.state != "admitting":
            return ()
        call = self.calls[0]
        if now.tick >= call.deadline() and self.policy.mode != "observe":
            return self.refuse(OUT_OF_TIME, (), now)
        self.state, call.unblocks = "running", self.completes
        return (("started", self),)

    def refuse(self, ending: Ending, unblocks: tuple[str, ...], now: Now) -> Effects:
        if self.state != "admitting":
            return ()
        self.calls[0].unblocks = unblocks
        return self.end(ending, None, ending.detail, None, now)

    def object_to(self, ending: Ending, now: Now) -> Effects:
        """A limit or its run is against it. That refuses it, unless it is only observed."""
        if self.policy.mode != "observe":
            return self.refuse(ending, (), now)
        self.record = replace(self.record, would_refuse=self.record.would_refuse or ending.reason)
        return ()

    def give_way(self) -> None:
        """Its call is served by an earlier execution, so it ends with no trace."""
        self.state, self.calls, self.ending = "ended", (), OUT_OF_TIME

    # Callers who come and go

    def join(self, call: Caller, now: Now) -> Effects:
        self.state, self.calls, self.due = "running", (*self.calls, call), inf
        self.is_awaited |= call.is_awaited
        paused = call.pause(self.paused_until, now) if self.pauses else ()
        return ("timer", self), *paused, *self._save_times(now), ("joined", call)

    def leave(self, call: Caller, reason: Reason, parting: Parting, now: Now, *, stops_tool: bool) -> Effects:
        if self.state == "admitting":
            return self.refuse(_CANCELLED_FIRST if reason is Reason.CANCELLED else self.waiting_for, (), now)
        self.calls = tuple(other for other in self.calls if other is not call)
        alone = () if self.calls else self._go_on_alone(now, stops_tool=stops_tool)
        recorded = self._record_no_result(reason, parting, now)
        return *recorded, *alone, *call.result(self.outcome_for(call, parting.partial, now), None, now)

    def overrun(self, parting: Parting, now: Now) -> Effects:
        """It is only observed, so its caller waits on. All else is as if that had left."""
        if self.state != "running":
            return ()
        self.is_late, self.grace_ends = True, now.tick + self.grace
        return ("abandoned", self), *self._record_no_result(Reason.DEADLINE, parting, now)

    def _record_no_result(self, reason: Reason, parting: Parting, now: Now) -> Effects:
        paused = _PAUSE_RAN_OUT if self.pauses and reason is Reason.DEADLINE else None
        self._revise(
            status=UNKNOWN,
            reason=reason,
            error=" ".join(filter(None, (paused, parting.detail))) or None,
            diagnosis=parting.diagnosis or self.record.diagnosis,
            elapsed=now.tick - self.started,
            left=now.date,
            stops_by=self._stops_by(now),
            open=bool(self.record.identity),
            goes_on=self.state != "stopping",
            runs_unseen=not self.runner.is_seen_to_run,
        )
        return ("save", self), ("announce", self)

    def _go_on_alone(self, now: Now, *, stops_tool: bool) -> Effects:
        first_time: Effects = ()
        if not self.is_late:
            self.is_late, self.grace_ends, first_time = True, now.tick + self.grace, (("abandoned", self),)
        self.state, self.due = "overdue", self.grace_ends
        stops_now = stops_tool or self.pauses or now.tick >= self.grace_ends
        return *first_time, *(self._stop(now) if stops_now else [("timer", self)])

    # Time

    def progress(self, now: Now) -> Effects:
        if self.state not in ("running", "overdue"):
            return ()
        for call in self.calls:
            call.progress(now)
        if self.is_late:
            extended = min(now.tick + self.grace, self.started + self.runner.grace_follows_progress)
            self.grace_ends = max(self.grace_ends, extended)
        if self.calls:
            saved, moment, span = self.record.deadline, self.deadline(), self.policy.budget
        else:
            saved, moment, span = self.record.stops_by, self.grace_ends, self.grace
            self.due = self.grace_ends
        # A tool may report a thousand times a second, so the journal hears only of a real step.
        is_step = saved is not None and (now.date_of(moment) or saved) - saved > span / 10
        return self._save_times(now) if is_step else ()

    def credit(self, seconds: float, now: Now) -> Effects:
        """As a pause of that length that is over, followed by progress."""
        for call in self.calls:
            call.budget.cap += seconds
        return self.progress(now)

    def pause(self, limit: float, now: Now) -> Effects:
        self.pauses += 1
        if self.pauses > 1:
            return ()
        self.paused_until = now.tick + limit
        effects = [effect for call in self.calls for effect in call.pause(self.paused_until, now)]
        return (*effects, *self._save_times(now)) if self.calls else ()

    def resume(self, now: Now) -> Effects:
        effects = [effect for call in self.calls for effect in call.resume(now)] if self.pauses == 1 else []
        self.pauses -= 1
        return (*effects, *self._save_times(now)) if self.calls and not self.pauses else effects

    def timer(self, now: Now) -> Effects:
        if now.tick < self.due:
            return ()
        if self.state == "stopping" and now.tick >= self.cut_due:
            self.cut_due = inf
            return *self._renew_lease(now), ("cut", self)
        if self.state == "stopping":
            return self._renew_lease(now)
        return self.drop(now) if self.state == "kept" else self.stop(now)

    def _save_times(self, now: Now) -> Effects:
        """Tells other processes that the deadline or the grace has moved."""
        deadline = now.date_of(self.deadline()) if self.calls else self.record.deadline
        self._revise(deadline=deadline, stops_by=self._stops_by(now))
        return (("save", self),)

    def _stops_by(self, now: Now) -> float | None:
        """A tool that is told to stop early is still given its whole grace to do so."""
        latest = max([call.budget.cap for call in self.calls], default=now.tick)
        if self.state == "stopping" and self.runner.is_seen_to_run:
            latest += LEASE
        return now.date_of(max(latest, self.grace_ends) if self.is_late else latest + self.grace)

    # Ending

    def stop(self, now: Now) -> Effects:
        if self.state != "overdue":
            return ()
        if not self.is_a_job:
            return self._stop(now)
        # Only now has it timed out.
        return *self._stop(now), *self._record_no_result(Reason.DEADLINE, Parting(self.record.error), now)

    def _stop(self, now: Now) -> Effects:
        self.state, self.was_stopped, self.record = "stopping", True, replace(self.record, goes_on=False)
        self.cut_due = now.tick + self.policy.cut_for(self.record.effect) - self.quiet
        return *self._renew_lease(now), ("stop", self)

    def cut(self, text: str, was_cut: bool, now: Now) -> Effects:
        """`text` says what was cut, or why nothing was."""
        if self.state != "stopping":
            return ()
        self._revise(cut=text, cut_at=now.date if was_cut else None)
        return (("save", self),)

    def _renew_lease(self, now: Now) -> Effects:
        if not (self.record.identity and self.runner.is_seen_to_run):
            self.due = self.cut_due
            return (("timer", self),)
        self.due = min(now.tick + RENEW_LEASE_AFTER, self.cut_due)
        return ("timer", self), *self._save_times(now)

    def note_nested(self, outcome: Outcome) -> None:
        """A call that its tool made has come back."""
        if outcome.status is UNKNOWN and not outcome.safe_to_retry:
            self.doubts = (*self.doubts[-MOST_DOUBTS:], outcome.id)
        elif self.doubts and outcome.reason is not Reason.UNSAFE_REPEAT:
            self.doubts = tuple(each for each in self.doubts if each not in (outcome.id, outcome.repeat_of))

    def end(self, ending: Ending, result: str | None, error: str | None, partial: Any, now: Now) -> Effects:
        """The tool has ended. `result` and `error` are the ending in the journal's words."""
        if self.ending is not None:
            return ()
        calls = self.calls
        self.state, self.calls, self.ending = "ended", (), ending
        if not calls:
            return ("ended_alone", self), *self._end_late(ending, result, error, now)
        record, status = self.record, ending.status
        self.record = replace(
            record,
            status=status,
            reason=ending.reason,
            result=result,
            error=error,
            elapsed=now.tick - self.started,
            ended=now.date,
            late=self.is_late and status is not UNKNOWN,
            interim=ending.interim,
            revision=record.revision + 1,
            open=False,
        )
        effects: list[tuple[EffectName, Any]] = [("ended", self)]
        if status is UNKNOWN:
            # The tool has ended, so "not done" is believed at once, unless its policy asks for a grace.
            stops_by = now.date + (self.policy.grace or 0.0)
            self._revise(left=now.date, stops_by=stops_by, open=bool(record.identity))
            effects += self._stay_open(now)
        if not self.is_awaited:
            effects.append(("save" if status is REFUSED else "commit", self))
        elif status is OK and record.identity:
            # The waiting task can be cancelled until its loop runs it again. A closed write would block no repeat.
            self.is_saved_on_take = True
        else:
            effects.append(("save", self))
        for call in calls:
            effects += call.result(self.outcome_for(call, partial, now), ending, now)
        return effects

    def _end_late(self, ending: Ending, result: str | None, error: str | None, now: Now) -> Effects:
        """Nobody waits. An error or a bare return that our own stop provoked proves nothing."""
        succeeded = ending.status is OK and not ending.control_flow
        if succeeded:
            believed = ending.value is not None or not self.saw_stop
        else:  # A caller who cancels also tends to close what the tool was using.
            provoked = self.saw_stop or (self.was_stopped and self.record.reason is Reason.CANCELLED)
            believed = ending.status is not UNKNOWN and not provoked
        was_cut = self.record.cut_at is not None  # Not even a value is believed then: a cut socket reads as empty.
        if self.doubts or was_cut or not believed:
            stops_by = now.date if self.was_stopped and self.runner.killable else now.date_of(self.grace_ends)
            self._revise(ended=now.date, stops_by=stops_by)
            return self._stay_open(now)
        status, elapsed = OK if succeeded else Status.FAILED, now.tick - self.started
        self._revise(status=status, reason=None, late=True, result=result, error=error, elapsed=elapsed, ended=now.date)
        return self._stay_open(now)

    def unheard(self, now: Now) -> Effects:
        """Its caller went away just as the result came, so the result is late after all."""
        if self.record.status is not OK or self.record.open or not self.record.identity:
            return ()
        self._revise(open=True, late=True, left=now.date)
        return self._stay_open(now)

    def _stay_open(self, now: Now) -> Effects:
        """No journal can hold a late value, nor the objects that say whether a repeat may have our key."""
        if self.record.identity and (self.record.status is OK or self.record.key):
            self.state, self.due = "kept", now.tick + self.policy.hold
            return ("save", self), ("keep", self), ("timer", self)
        self.due = inf
        return ("save", self), ("timer", self)

    def drop(self, now: Now) -> Effects:
        """No repeat needs what it keeps, or there is no room for it."""
        if self.state != "kept":
            return ()
        self.state, self.due = "ended", inf
        return ("forget", self), ("timer", self)

    def _revise(self, **changes: Any) -> None:
        self.record = replace(self.record, revision=self.record.revision + 1, **changes)

    def outcome_for(self, call: Caller, partial: Any, now: Now) -> Outcome:
        record, ending, elapsed = self.record, self.ending, now.tick - call.started
        status, reason = record.status, record.reason
        value, error = (ending.value, ending.error) if ending else (None, None)
        if status is OK and (not record.late or self.policy.mode == "observe"):
            return Outcome(self.id, call.tool, status, None, value, error, None, elapsed, repeat_of=record.repeat_of)
        return Outcome(
            self.id,
            call.tool,
            status,
            reason,
            value,
            error,
            partial,
            elapsed,
            safe_to_retry=is_safe_to_retry(status, reason, repeatable=self.is_repeatable),
            diagnosis=record.diagnosis if status is UNKNOWN else None,
            late=record.late,
            age=max(now.date - (record.ended or 0), 0.0) if record.late else None,
            repeat_of=record.repeat_of,
            detail=record.error,
            running=self.is_a_job,
        )
