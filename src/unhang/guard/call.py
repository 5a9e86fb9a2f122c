"""The caller's side of a call: its deadline, its retries, and the one outcome that it gets."""

import math
import os
import time
from collections.abc import Callable, Mapping
from contextvars import copy_context
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from unhang.agents.run import AgentRun, Labels, current_run
from unhang.core.outcome import CallRefused, Outcome
from unhang.core.policy import Policy
from unhang.core.redaction import redact_arguments
from unhang.core.status import Effect, Reason, Status
from unhang.core.targets import Target
from unhang.guard import launch, shutdown
from unhang.guard.context import FlightContext
from unhang.guard.flight import Flight
from unhang.guard.sampling import FIRST_STEP, Sampler
from unhang.runners.context import CallContext, current_context
from unhang.runners.watchdog import watchdog
from unhang.runners.work import Ending, Work

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

    from unhang.guard.engine import Engine

FIRST_BACKOFF, LONGEST_BACKOFF = 0.1, 5.0
SHORTEST_RETRY = 0.05  # With less time than this, a retry would only replace a true error with a timeout.
_NO_RUN = Labels()
_ABOUT_EARLIER = (Reason.ALREADY_DONE, Reason.UNSAFE_REPEAT)
_PASSING = (Reason.OVERLOADED, Reason.JOURNAL_DOWN, Reason.SERVER_DOWN)


class Call:
    """It waits on one flight at a time: its own, a retry, or an earlier one that it has joined.

    Moments are by time.monotonic(). The engine's lock guards every change of state.
    """

    # Few calls touch these. What every call reads is set in `__init__`, since a class's default is slow to reach.
    made_key: str | None = None
    parent_elsewhere: CallContext | None = None  # In a process worker: the call whose tool made this one.
    paused_at: float | None = None
    has_walked_away = False
    stops_tool_on_cancel = True
    _unpaused = (0.0, 0.0)
    _retries = 0
    _retry_at: float | None = None

    def __init__(
        self, engine: "Engine", tool: str, work: Work, policy: Policy, run: AgentRun | None, started: float | None
    ) -> None:
        """`run` is the enclosing `guard.agent` block unless it is given."""
        self.started = now = started or time.monotonic()
        self.engine, self.tool = engine, tool
        self.work, self.policy = work, policy
        self.run = run = run or current_run.get()
        self.labels, self.step = (run.labels, run.current_step) if run else (_NO_RUN, None)
        self.shown_args, self.secrets = redact_arguments(work.arguments, policy.secret_args)
        self.context = copy_context()
        self.loop: AbstractEventLoop | None = None
        self.parent: Flight | None = None  # The call whose tool made this one.
        self.outcome: Outcome | None = None
        self.ending: Ending | None = None  # What the outcome was made from, if the tool ended.
        self.lifts: tuple[str, ...] = ()  # Earlier calls that are closed once this caller has its outcome.
        self.sampler: Sampler | None = None
        self.cap = now + policy.max_budget
        self._deadline = now + policy.budget
        self._so_far: Outcome | None = None  # The outcome, should no retry do better.
        self._finishers: tuple[Callable[[Outcome], object], ...] = ()
        self._wake: list[Callable[[], object]] = []
        if (enclosing := current_context.get()).id is not None:
            self._nest_in(enclosing)
        self.flight = Flight(self)

    def _nest_in(self, enclosing: CallContext) -> None:
        own = self.secrets
        if inherited := enclosing._secrets:
            self.shown_args, self.secrets = redact_arguments(self.arguments, self.policy.secret_args, inherited)
        if own:
            enclosing._share_secrets(own)
        if type(enclosing) is FlightContext:
            self.parent = enclosing.flight if enclosing._is_live else None
            return
        # We are in a process worker, and the enclosing call is in its parent, which kills us when that is over.
        if enclosing._is_live:
            self.parent_elsewhere = enclosing
            self.cap = min(self.cap, time.monotonic() + enclosing.remaining())
            self._deadline = min(self._deadline, self.cap)
        if self.run is None and enclosing._origin is not None:
            self.labels, self.step = enclosing._origin

    @property
    def id(self) -> str:
        return self.flight.id

    @property
    def arguments(self) -> Mapping[str, Any]:
        return self.work.arguments

    @property
    def target(self) -> Target | None:
        """Where its work runs, for a diagnosis."""
        work = self.flight.work
        return (work.target() or self.flight.target) if work.is_sampled else None

    def deadline(self) -> float:
        return self._deadline if self.parent is None else min(self._deadline, self.parent.deadline())

    def begin(self, wake: Callable[[], object]) -> None:
        """`wake` is called once, on any thread, when there is an outcome to `take`."""
        self._wake.append(wake)
        if not self.engine.exit_is_arranged:
            shutdown.arrange_exit(self.engine)
        if self.engine.observers:
            self._finishers = self.engine.observe(self)
        if self.parent is not None:
            self.parent.children[self] = None
        refusal = self.run.before_call(self) if self.run else None
        self.due = self.started + (self.deadline() - self.started) * FIRST_STEP
        watchdog.watch(self)
        if refusal is None:
            launch.start(self.flight, self)
        else:
            self.flight.refuse(refusal)

    def cancel(self) -> None:
        """From any thread. The outcome is `unknown`/`cancelled`, unless there is one already."""
        self._give_up(Reason.CANCELLED)

    def forgo_retries(self) -> None:
        self._retries = self.policy.retries

    def take(self) -> Outcome:
        """The caller is being told, now."""
        assert self.outcome is not None
        flight = self.flight
        if (
            flight.overdue
            and self.loop
            and self.outcome.reason is Reason.DEADLINE
            and (result := flight.late_outcome(self))
        ):
            # A tool that blocked its caller's event loop has its result before the caller can hear of the deadline.
            self.outcome, self.ending = replace(result, diagnosis=self.outcome.diagnosis), flight.ending
            self.lifts += (flight.id,)
        if flight.is_saved_on_take:
            self.engine.recorder.save_later(flight.record)
        if self.lifts and not self.work.may_go_unheard:
            # A pause for approval completes nothing: the approved call still needs the earlier one's key.
            is_paused = self.ending is not None and self.ending.interim and not self.outcome.late
            if not is_paused:
                self.heard()
        return self._close(self.outcome)

    def heard(self) -> None:
        """The caller has its outcome. Only from here on may a block be lifted."""
        if self.outcome and (self.outcome.status is Status.OK or self.outcome.reason in _ABOUT_EARLIER):
            self.engine.lift(self.lifts)

    def walk_away(self) -> None:
        """The caller was interrupted, and will hear nothing."""
        self.has_walked_away = True
        self.cancel()
        assert self.outcome is not None
        self.flight.untell(self.outcome)
        self._close(self.outcome)

    def detach(self) -> None:
        """As `walk_away`, but the tool gets its grace: the caller has lost its connection, not changed its mind."""
        self.stops_tool_on_cancel = False
        self.walk_away()

    def _close(self, outcome: Outcome) -> Outcome:
        if self.parent is not None:
            self.parent.children.pop(self, None)
        if self.run and (note := self.run.after_call(self, outcome, self.ending)):
            outcome = replace(outcome, note=note)
        for finish in self._finishers:
            finish(outcome)
        return outcome

    # Time

    def plan(self) -> None:
        """Sets the timer for whatever comes next: a retry, a sample or the deadline."""
        deadline = self.deadline()
        if self._retry_at is not None:
            self.due = min(self._retry_at, deadline)
        elif self.paused_at is not None or deadline == math.inf:
            self.due = deadline
        else:
            self.due = Sampler.next_time(self.sampler, deadline, min(self.policy.budget, deadline - self.started))
        watchdog.watch(self)

    def on_due(self) -> None:
        now = time.monotonic()
        with self.engine.lock:
            if self.outcome is None and now < self.deadline():
                self._act_before_deadline(now)
                return
        self._give_up(Reason.DEADLINE)

    def _act_before_deadline(self, now: float) -> None:
        self.plan()  # The deadline may have moved since the timer was set.
        if now < self.due:
            return
        if self._retry_at is not None:
            self._retry_at, self.sampler, self.ending, self.lifts = None, None, None, ()
            self._deadline = min(now + self.policy.budget, self.cap)
            self.flight = Flight(self)
            launch.start_on_worker(self.flight, self)
        else:
            self.sampler = self.sampler or Sampler()
            self.sampler.sample(self.flight, self.target)
        self.plan()

    def restart_budget(self, now: float) -> None:
        deadline = min(now + self.policy.budget, self.cap)
        if self.paused_at is None and deadline > self._deadline:
            self._deadline = deadline
            self._forget_samples()

    def pause(self, until: float) -> None:
        self.paused_at, self._unpaused = time.monotonic(), (self._deadline, self.cap)
        self._deadline = self.cap = until
        self._forget_samples()
        self.plan()

    def resume(self, now: float) -> None:
        if self.paused_at is not None:
            self._deadline, self.cap = (moment + now - self.paused_at for moment in self._unpaused)
            self.paused_at = None
            self.plan()

    def _forget_samples(self) -> None:
        if self.sampler is not None:
            self.sampler.drop()
            self.sampler = None

    def _give_up(self, reason: Reason) -> None:
        with self.engine.lock:
            if reason is Reason.CANCELLED:
                self.forgo_retries()
            if self.outcome is None:
                if self._retry_at is not None:
                    self.outcome = self._so_far
                elif reason is Reason.CANCELLED or time.monotonic() >= self.deadline():
                    self.flight.leave(self, reason)
        self.wake()

    # The outcome

    def conclude(self, outcome: Outcome, ending: Ending | None = None) -> None:
        """Under the lock: its flight has an outcome for it. That is final unless it can be retried."""
        self.ending = ending
        if self.sampler is not None:
            self.sampler.drop()
        if self._so_far is not None and not self._outdoes(outcome, self._so_far):
            final, self.lifts = self._so_far, ()
        else:
            final = outcome
        if self._retries < self.policy.retries and self._may_retry(outcome, ending) and self._plan_retry():
            self._so_far = final
        else:
            self.outcome = final

    def wake(self) -> None:
        if self.outcome is None:
            return
        watchdog.forget(self)
        try:
            wake = self._wake.pop()
        except IndexError:
            return  # Another thread has woken the caller.
        wake()

    def _outdoes(self, outcome: Outcome, earlier: Outcome) -> bool:
        """A retry that fails does not show that the try before it did nothing."""
        if outcome.status is Status.OK or earlier.status is Status.REFUSED:
            return True
        in_doubt = earlier.status is Status.UNKNOWN and self.flight.record.effect is not Effect.READ
        return outcome.status is Status.UNKNOWN or (outcome.status is Status.FAILED and not in_doubt)

    def _may_retry(self, outcome: Outcome, ending: Ending | None) -> bool:
        if outcome.status is Status.REFUSED:
            return outcome.reason in _PASSING
        if outcome.status is Status.OK or outcome.reason is Reason.CANCELLED or (ending and ending.control_flow):
            return False
        if isinstance(outcome.error, CallRefused) and outcome.error.outcome.reason is Reason.ALREADY_DONE:
            return False  # That answer to a nested call lifted its block, so another try would do its work again.
        return self.flight.repeatable or (ending is not None and ending.never_began)

    def _plan_retry(self) -> bool:
        jitter = 0.5 + os.urandom(1)[0] / 512
        retry_at = time.monotonic() + min(FIRST_BACKOFF * 2**self._retries, LONGEST_BACKOFF) * jitter
        last_moment = self.cap if self.parent is None else min(self.cap, self.parent.deadline())
        if self.paused_at is not None or retry_at + SHORTEST_RETRY > last_moment:
            return False
        self._retries += 1
        self._retry_at, self._deadline = retry_at, self.cap
        self.plan()
        return True
