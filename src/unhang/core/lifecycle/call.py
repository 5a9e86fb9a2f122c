"""One caller, and its one outcome."""

from math import inf
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from unhang.core.budget import Budget, backoff
from unhang.core.ending import Ending
from unhang.core.lifecycle.effects import Effects, Now, Parting
from unhang.core.lifecycle.execution import Execution
from unhang.core.outcome import CallRefused, Outcome
from unhang.core.policy import Policy
from unhang.core.record import Record
from unhang.core.status import OK, READ, REFUSED, UNKNOWN, Reason, Status

# The share of the budget that is left at each step of a diagnosis: loading its code, then three samples.
SAMPLE_AT = (0.9, 0.4, 0.25, 0.1)
FIRST_STEP = 1 - SAMPLE_AT[0]
PARTING_TIME = 0.25  # For the work to say where it stands, once the deadline has come.
SHORTEST_RETRY = 0.05  # With less time than this, a retry would only replace a true error with a timeout.

STORED_TEXT = "It ran earlier. This is its result as the journal keeps it."
_ABOUT_EARLIER = (Reason.ALREADY_DONE, Reason.UNSAFE_REPEAT)
_PASSING = (Reason.OVERLOADED, Reason.JOURNAL_DOWN, Reason.SERVER_DOWN)


class Call(Struct, eq=False, kw_only=True):
    """It waits for one execution at a time: its own, a retry, or an earlier one that it has joined."""

    tool: str
    policy: Policy
    started: float
    budget: Budget
    due: float
    is_awaited: bool
    parent: Execution | None  # The one whose tool made this call.
    execution: Execution

    state: Literal["waiting", "leaving", "backing off", "answered", "taken", "gone"] = "waiting"
    samples: int = 0  # How many steps of `SAMPLE_AT` it has taken toward this deadline.
    outcome: Outcome | None = None
    ending: Ending | None = None  # What the outcome was made from, if the tool ended.
    unblocks: tuple[str, ...] = ()  # Earlier calls that are closed once this caller has its outcome.
    _retries: int = 0
    _retry_at: float = inf
    _best: Outcome | None = None  # The outcome, should no retry do better.

    def deadline(self) -> float:
        return self.budget.deadline if self.parent is None else min(self.budget.deadline, self.parent.stops_at())

    def served_by(self, earlier: Execution, now: Now) -> Effects:
        """It repeats that execution, so it joins it or gets what it kept. Its own leaves no trace."""
        own, has_result = self.execution, earlier.state == "kept" and earlier.record.status is OK
        if own.state != "admitting" or not (has_result or earlier.is_joinable(now.tick)):
            return ()
        own.give_way()
        if not has_result:
            self.execution = earlier
            return earlier.join(self, now)
        self.unblocks = (earlier.id,)
        return ("replayed", earlier), *self.result(earlier.outcome_for(self, None, now), earlier.ending, now)

    def replayed(self, record: Record, ending: Ending | None, now: Now) -> Effects:
        """That call had its `call_id`, and ended `ok`. With no `ending` at hand, the stored text is the value."""
        own = self.execution
        if own.state != "admitting":
            return ()
        own.give_way()
        own.record = replace(record, identity="")  # To be published, and never saved.
        self.unblocks = (record.id,) if record.open else ()
        value, detail = (ending.value, None) if ending else (record.result, STORED_TEXT)
        outcome = Outcome(record.id, self.tool, OK, value=value, elapsed=now.tick - self.started, detail=detail)
        if record.open and record.late:
            outcome = replace(outcome, late=True, age=max(now.date - (record.ended or now.date), 0.0))
        return ("replayed", own), *self.result(outcome, ending, now)

    # Time

    def timer(self, now: Now) -> Effects:
        if self.state == "leaving":
            return self.time_is_up(Parting(), now) if now.tick >= self.due else ()
        if now.tick >= self.deadline():
            if self.state != "waiting":  # If it has an outcome, the journal is slow to commit that.
                return self._answer(self._best) if self.outcome is None else (("wake", self),)
            self.state, self.due = "leaving", now.tick + PARTING_TIME
            return ("timer", self), ("part", self)
        if now.tick < self.next_due():  # Progress has moved it.
            return self._plan()
        if self.state == "backing off":
            self._retry_at = inf
            self.budget.renew(now.tick)
            return *self._plan(), ("retry", self)
        self.samples += 1
        return *self._plan(), ("sample", self)

    def forgo_samples(self, now: Now) -> Effects:
        if self.state != "waiting" or not self.samples:  # The tool has made progress since the watchdog's last step.
            return ()
        self.samples = len(SAMPLE_AT)
        return self._plan()

    def progress(self, now: Now) -> None:
        if self.state == "waiting" and self.budget.extend(now.tick):
            self.samples = 0

    def pause(self, until: float, now: Now) -> Effects:
        if self.state != "waiting":
            return ()
        self.budget.pause(now.tick, until)
        self.samples = 0
        return self._plan()

    def resume(self, now: Now) -> Effects:
        if self.state == "leaving" or now.tick >= self.deadline():  # The approval has come too late.
            self.state = "leaving"
            return self.time_is_up(Parting(), now)
        self.budget.resume(now.tick)
        return self._plan()

    def _plan(self) -> Effects:
        self.due = self.next_due()
        return (("timer", self),)

    def next_due(self) -> float:
        deadline = self.deadline()
        if self.state == "backing off":
            return min(self._retry_at, deadline)
        if self.state != "waiting" or self.budget.paused_at is not None or self.samples >= len(SAMPLE_AT):
            return deadline
        span = max(min(self.budget.length, deadline - self.started), 0.0)
        return deadline if deadline == inf else deadline - span * SAMPLE_AT[self.samples]

    # Giving up

    def time_is_up(self, parting: Parting, now: Now) -> Effects:
        if self.state != "leaving":
            return ()
        if self.policy.mode != "observe":
            return self.execution.leave(self, Reason.DEADLINE, parting, now, stops_tool=False)
        self.state, self.budget = "waiting", Budget(inf, inf, inf)
        return *self._plan(), *self.execution.overrun(parting, now)

    def timed_out(self, parting: Parting, now: Now) -> Effects:
        """The caller has a clock of its own, and that has run out first."""
        self.forgo_retries()
        if self.state == "waiting":
            self.state = "leaving"
        return self.time_is_up(parting, now)

    def cancelled(self, parting: Parting, stops_tool: bool, now: Now) -> Effects:
        self.forgo_retries()
        if self.state == "backing off":
            return self._answer(self._best)
        if self.state not in ("waiting", "leaving"):
            return ()
        return self.execution.leave(self, Reason.CANCELLED, parting, now, stops_tool=stops_tool)

    def walked_away(self, parting: Parting, stops_tool: bool, now: Now) -> Effects:
        """The caller will hear nothing, even if its outcome is on the way."""
        if self.state == "gone":
            return ()
        effects = [*self.cancelled(parting, stops_tool, now)]
        if self.outcome is not None and self.outcome.status is OK:
            effects += self.execution.unheard(now)
        if self.state != "taken":
            effects.append(("finish", self))
        self.state = "gone"
        return effects

    # The outcome

    def result(self, outcome: Outcome, ending: Ending | None, now: Now) -> Effects:
        """Its execution has an outcome for it, which is final unless it can be retried."""
        self.ending = ending
        may_retry = self._retries < self.policy.retries and self._may_retry(outcome, ending)
        if self._best is not None and not self._outdoes(outcome, self._best):
            outcome, self.unblocks = self._best, ()
        if may_retry:
            self._retry_at = now.tick + backoff(self._retries, int(self.execution.id[:2], 16) / 256)
            last = self.budget.cap if self.parent is None else min(self.budget.cap, self.parent.stops_at())
            if self.budget.paused_at is None and self._retry_at + SHORTEST_RETRY <= last:
                self.state, self._best, self.budget.deadline = "backing off", outcome, self.budget.cap
                self._retries += 1
                return self._plan()
        return self._answer(outcome)

    def retry(self, execution: Execution, now: Now) -> Effects:
        if self.state != "backing off":
            return ()
        self.state, self.execution, self.ending, self.unblocks, self.samples = "waiting", execution, None, (), 0
        execution.calls = (self,)
        return self._plan()

    def forgo_retries(self) -> None:
        self._retries = self.policy.retries

    def take(self, now: Now) -> Effects:
        """The caller is being told, now."""
        if self.state != "answered":
            return ()
        self.state, execution, outcome = "taken", self.execution, self.outcome
        if execution.is_saved_on_take:
            return ("save", execution), ("finish", self)
        is_overtaken = execution.is_late and execution.record.status is OK and not execution.saw_stop
        if is_overtaken and self.is_awaited and outcome is not None and outcome.reason is Reason.DEADLINE:
            # A tool that blocked its caller's event loop has its result before the caller can hear of the deadline.
            self.outcome = replace(execution.outcome_for(self, None, now), diagnosis=outcome.diagnosis)
            self.ending, self.unblocks = execution.ending, (*self.unblocks, execution.id)
        return (("finish", self),)

    def heard(self, now: Now) -> Effects:
        """The caller has its outcome. Only from here on may a block be lifted."""
        outcome = self.outcome
        if self.state != "taken" or outcome is None or not (outcome.status is OK or outcome.reason in _ABOUT_EARLIER):
            return ()
        return (("unblock", self),)

    def _answer(self, outcome: Outcome | None) -> Effects:
        self.state, self.outcome = "answered", outcome
        return (("wake", self),)

    def _outdoes(self, outcome: Outcome, earlier: Outcome) -> bool:
        """A retry that fails does not show that the try before it did nothing."""
        if outcome.status is OK or earlier.status is REFUSED:
            return True
        in_doubt = earlier.status is UNKNOWN and self.execution.record.effect is not READ
        return outcome.status is UNKNOWN or (outcome.status is Status.FAILED and not in_doubt)

    def _may_retry(self, outcome: Outcome, ending: Ending | None) -> bool:
        if outcome.status is REFUSED:
            return outcome.reason in _PASSING
        is_control_flow = ending is not None and ending.control_flow
        if outcome.status is OK or outcome.running or outcome.reason is Reason.CANCELLED or is_control_flow:
            return False
        if isinstance(outcome.error, CallRefused) and outcome.error.outcome.reason is Reason.ALREADY_DONE:
            return False  # That answer to a nested call lifted its block, so another try would do its work again.
        return self.execution.is_repeatable or (ending is not None and ending.never_began)
