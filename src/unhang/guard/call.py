"""The lifecycle's two machines, with the things of this process that their effects act on."""

from collections.abc import Callable, Mapping
from contextvars import Context
from typing import Any, Protocol

from msgspec import field

from unhang.agents.run import AgentRun
from unhang.core.budget import Budget
from unhang.core.lifecycle import call as pure_call
from unhang.core.lifecycle import execution as pure_execution
from unhang.core.lifecycle.effects import Now
from unhang.core.outcome import Outcome
from unhang.core.targets import Target, TaskTarget
from unhang.guard.request import Request
from unhang.guard.sampling import Sampler
from unhang.runners.work import Work


class Events(Protocol):
    """The two events that come from outside a guard: from the watchdog, a run, or an enclosing call."""

    number: int  # Of the guard, among those of its process.

    def timer(self, machine: "Call | Execution") -> None: ...

    def cancel(self, call: "Call") -> None: ...


class Call(pure_call.Call, kw_only=True):
    execution: "Execution"
    parent: "Execution | None"

    events: Events
    request: Request
    wake: list[Callable[[], object]]  # Whoever pops it calls it, so the caller is woken once.
    sampler: Sampler | None = None
    finishers: tuple[Callable[[Outcome], object], ...] = ()  # Its observers'.

    def on_due(self) -> None:
        self.events.timer(self)

    # For its run and its observers.

    def cancel(self) -> None:
        """From any thread. The outcome is `unknown`/`cancelled`, unless there is one already."""
        self.events.cancel(self)

    @property
    def id(self) -> str:
        return self.execution.id

    @property
    def work(self) -> Work:
        return self.request.work

    @property
    def arguments(self) -> Mapping[str, Any]:
        return self.request.work.arguments

    @property
    def secrets(self) -> tuple[str, ...]:
        return self.request.secrets

    @property
    def paused_at(self) -> float | None:
        return self.budget.paused_at

    @property
    def target(self) -> Target | None:
        """Where its work runs, for a diagnosis."""
        work = self.execution.request.work
        return (work.target() or self.execution.target) if work.is_sampled else None


class Execution(pure_execution.Execution, kw_only=True):
    calls: tuple[Call, ...] = ()

    events: Events
    request: Request
    parent: "Execution | None"
    children: dict[Call, None] = field(default_factory=dict)  # Calls that its tool has made, and that still wait.
    is_wanted_again: bool = False  # Its result may be asked for after its block has gone.
    variables: Context | None = None  # Its tool's, while that runs.
    target: Target | None = None
    interrupt: Callable[[], object] | None = None  # The runner's own way to stop it. Must not wait.
    on_cancel: tuple[Callable[[], object], ...] = ()
    partial: Any = None  # These two are what its tool last reported.
    last_report: str = ""
    opaque: tuple[object, ...] = ()  # With `closure`, what a repeat must have too, to be given its result.
    closure: tuple[object, ...] = ()

    def on_due(self) -> None:
        self.events.timer(self)

    @property
    def run(self) -> AgentRun | None:
        return self.request.run

    @property
    def is_stranded(self) -> bool:
        """It is a task whose loop has been closed. It will never go on, and nothing tells us so."""
        return isinstance(target := self.target, TaskTarget) and target.task.get_loop().is_closed()


def new_call(events: Events, request: Request, wake: Callable[[], object], started: float | None, now: Now) -> Call:
    policy, enclosing, parent, started = request.policy, request.enclosing, None, started or now.tick
    budget = Budget(policy.budget, started + policy.budget, started + policy.max_budget)
    if enclosing and (parent := enclosing._execution) is None:
        budget.end_by(now.tick + enclosing._until_stop())  # It is in the parent of this process worker.
    execution = new_execution(events, request, budget, parent, now)
    call = Call(
        tool=request.tool,
        policy=policy,
        started=started,
        budget=budget,
        due=started + policy.budget * pure_call.FIRST_STEP,
        is_awaited=execution.is_awaited,
        parent=parent,
        execution=execution,
        events=events,
        request=request,
        wake=[wake],
    )
    execution.calls = (call,)
    if enclosing:
        call.due = call.next_due()
    return call


def new_execution(events: Events, request: Request, budget: Budget, parent: Execution | None, now: Now) -> Execution:
    deadline = budget.deadline if parent is None else min(budget.deadline, parent.stops_at())
    record = request.start_record(deadline, budget.cap, events.number, now)
    return Execution(
        id=record.id,
        record=record,
        policy=request.policy,
        started=now.tick,
        is_awaited=request.loop is not None,
        runner=request.work,
        events=events,
        request=request,
        parent=parent,
    )
