"""One run of an agent: the name, scope and step that its calls carry, and what is noticed about it."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property, partial
from typing import Self

from msgspec import Struct

from unhang.agents.calls import WaitingCall, diagnose_calls
from unhang.agents.heartbeat import Heartbeat
from unhang.agents.loop_actions import LoopActions
from unhang.agents.record import End, begin_run
from unhang.agents.runs import Services
from unhang.agents.state import RunState
from unhang.core.durations import Duration, parse_duration
from unhang.core.ending import Ending
from unhang.core.identity import salted
from unhang.core.outcome import Outcome
from unhang.core.record import LONGEST_NAME
from unhang.core.redaction import redact_text
from unhang.core.settings import under
from unhang.core.status import Reason, Status
from unhang.runners.context import CallContext, current_context
from unhang.runners.watchdog import watchdog
from unhang.system.owner import this_process

MOST_DIAGNOSED = 3
WAIT_FOR_END = 0.25


class Labels(Struct, frozen=True):
    """What a call takes from its run. Calls with equal keys share results; in a named run a block never lapses."""

    agent: str | None = None
    run: str | None = None
    key: str = ""
    named: bool = False
    scopes: tuple[str, ...] = ()


class AgentRun:
    """Made by `guard.agent(...)`. Inside another run's block it is a sub-agent: it keeps that run's scope and id.

    With a `heartbeat` it is watched while its block is open. Without one, as for an adapter or a proxy session, it
    may idle or vanish and nobody is alerted.
    """

    def __init__(
        self,
        services: Services,
        name: str,
        run: str | None = None,
        scope: str | None = None,
        heartbeat: Heartbeat | None = None,
    ) -> None:
        self._services, self._heartbeat = services, heartbeat
        around, outer = current_run.get(), enclosing_labels()
        self._outers: tuple[AgentRun, ...] = around._chain if around else ()
        scopes = (*(outer.scopes if outer else ()), *(() if scope is None else (str(scope),)))
        if run is None and outer:
            shown, key, named = outer.run, outer.key, outer.named
        else:
            named, run = run is not None, os.urandom(6).hex() if run is None else str(run)
            shown, key = _shown(run), salted(b"", ascii((name, run, scopes)))
        self.labels: Labels = Labels(_shown(name), shown, key, named, scopes)
        self.current_step: str | None = None
        self._cancelled = False
        self._is_past_limit = False  # And was to end there. The next block has its own limit.
        self._calls: dict[WaitingCall, None] = {}
        self._entered_from: list[AgentRun | None] = []
        self._loops = LoopActions(services, ascii((key, name, scopes)) if named and run is not None else None)
        self._pauses: set[object] = set()  # Those outside any call.
        self._paused = False
        self._stall_reported = False

    @property
    def _chain(self) -> tuple["AgentRun", ...]:
        """This run and those that wait on it, innermost first. Its calls, beats and pauses are theirs too."""
        return self, *self._outers

    def step(self, name: str) -> None:
        """Names the step that later calls belong to, and is a heartbeat."""
        self.current_step = _shown(name)
        self._loops.begin_turn(is_step=True)
        self.beat(self.current_step)
        for run in self._chain:
            if run._heartbeat and run._heartbeat.ping_url:
                run._services.runs.ping(run._heartbeat.ping_url)

    def cancel(self) -> None:
        """From any thread: its waiting calls come back at once as `unknown`/`cancelled`, and later ones are refused."""
        self._cancelled = True
        for call in list(self._calls):
            call.cancel()

    def __enter__(self) -> Self:
        self._entered_from.append(current_run.get())
        current_run.set(self)
        if current_context.get().id is None:
            current_context.set(_BETWEEN_CALLS)
        if (heartbeat := self._heartbeat) and len(self._entered_from) == 1:
            self._state = state = self._new_state()
            self._services.runs.watched.add(state)
            self._is_past_limit = False
            state.watch(heartbeat, partial(self._on_stall, state, heartbeat), partial(self._on_limit, state, heartbeat))
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if self._leave(error):
            self._services.runs.flush(WAIT_FOR_END)

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if self._leave(error):
            self._services.runs.writer.hurry()

    def _leave(self, error: BaseException | None) -> bool:
        """Whether to write its end at once: the next line may be os._exit(), and a run with no end looks killed."""
        current_run.set(self._entered_from.pop())
        if self._outers:
            self._outers[0].beat()
        if not self._heartbeat or self._entered_from:
            return False
        self._state.end("cancelled" if self._cancelled or self._is_past_limit else _end_by(error))
        self._services.runs.watched.discard(self._state)
        return self._state.stored and not self._services.runs.writer.failing

    @cached_property
    def _state(self) -> RunState:
        """For a run that is used without being entered."""
        return self._new_state()

    def _new_state(self) -> RunState:
        services, labels = self._services, self.labels
        first = begin_run(labels.agent, labels.run, labels.key, this_process(), services.journal.now())
        return RunState(first, services.journal, services.clock, services.runs.writer.note)

    # The guard calls these. None may wait or raise.

    def before_call(self, call: WaitingCall) -> Ending | None:
        """Returns a `refused` ending to stop the call."""
        self.beat()
        for run in self._chain:
            run._calls[call] = None  # Before the check, so that `cancel` either finds the call or is seen by it.
            if run._cancelled:
                return Ending(Status.REFUSED, reason=Reason.NO_TIME_LEFT, detail="Its run was cancelled")
            if run._is_past_limit:
                return Ending(Status.REFUSED, reason=Reason.NO_TIME_LEFT, detail="Its run has passed its limit")
        return self._loops.refusal(call) if self._is_own(call) else None

    def after_call(self, call: WaitingCall, outcome: Outcome, ending: Ending | None) -> str | None:
        """Once for each `before_call`. `ending` is None if the tool gave none. Returns a note for the model."""
        for run in self._chain:
            run._calls.pop(call, None)
            if run._paused:  # A call that was given up while paused may never leave its block.
                run.pause_changed()
        self.beat()
        return self._loops.note(call, outcome, ending, self._state) if self._is_own(call) else None

    def begin_turn(self) -> None:
        """For an adapter: the model is asked again. The calls of one turn that fail alike are one try."""
        self._loops.begin_turn(is_step=False)

    def missing_tool(self, name: str, arguments: object) -> str | None:
        """For an adapter: the model named a tool that is not there. Returns a note for the model."""
        self.beat()
        return self._loops.note_missing(name, arguments, self._state)

    def beat(self, step: str | None = None) -> None:
        """A sign of life."""
        for run in self._chain:
            run._stall_reported = False
            run._state.beat(step if run is self else None)

    def pause_changed(self) -> None:
        """Its own code, or one of its calls, has entered or left `paused()`."""
        for run in self._chain:
            with run._services.runs.lock:
                run._paused = bool(run._pauses) or any(call.paused_at is not None for call in list(run._calls))
                run._state.set_paused(run._paused)

    def _is_own(self, call: WaitingCall) -> bool:
        """Whether the agent asked for it. What one of its tools calls in turn is that tool's business."""
        return call.parent is None or call.parent.run is not self

    # Alerts. Their words are imported only when one is needed, and never on the watchdog's thread.

    def _on_stall(self, state: RunState, heartbeat: Heartbeat) -> None:
        root = self._chain[-1]
        if not root._stall_reported:  # An agent and its sub-agent stall together, and that is one incident.
            root._stall_reported = True
            self._services.in_background(partial(self._report_stall, state, heartbeat.stall, list(self._calls)))

    def _report_stall(self, state: RunState, stall: float, calls: list[WaitingCall]) -> None:
        from unhang.agents import text

        record, first = state.record(), calls[:MOST_DIAGNOSED]
        seen = [text.OpenCall(call.tool, call.id, why) for call, why in zip(first, diagnose_calls(first), strict=True)]
        self._services.runs.alert(text.stalled(record, stall, seen, len(calls)))

    def _on_limit(self, state: RunState, heartbeat: Heartbeat) -> None:
        if heartbeat.cancels and state is self._state:
            self._is_past_limit = True
            for call in list(self._calls):
                if call.policy.mode != "observe":
                    call.cancel()
        self._services.in_background(partial(self._report_limit, state, heartbeat))

    def _report_limit(self, state: RunState, heartbeat: Heartbeat) -> None:
        from unhang.agents import text

        self._services.runs.alert(text.over_limit(state.record(), heartbeat.limit, cancelled=heartbeat.cancels))


class _BetweenCalls(CallContext):
    """What `unhang.current()` is in a run's block but outside its tools. It is inert again once the block is left."""

    def progress(self, note: str | None = None, partial: object = None) -> None:
        if run := current_run.get():
            run.beat()

    @contextmanager
    def paused(self, limit: Duration = "1h") -> Iterator[None]:
        with under("limit"):
            pause = _Pause(current_run.get(), time.monotonic() + parse_duration(limit))
        try:
            yield
        finally:
            pause.on_due()


class _Pause:
    def __init__(self, run: AgentRun | None, due: float) -> None:
        self._runs, self.due = run._chain if run else (), due
        for each in self._runs:
            each._pauses.add(self)
            each.pause_changed()
        watchdog.watch(self)

    def on_due(self) -> None:
        watchdog.forget(self)
        for each in self._runs:
            each._pauses.discard(self)
            each.pause_changed()


def enclosing_labels() -> Labels | None:
    """Those of the run that this code is in. In a process worker, that run is in the caller's process."""
    if run := current_run.get():
        return run.labels
    labels, _ = current_context.get()._origin or (None, None)
    return labels if labels and labels.key else None


def _end_by(error: BaseException | None) -> End:
    if error is None or (isinstance(error, SystemExit) and not error.code):
        return "finished"
    return "failed" if isinstance(error, Exception | SystemExit) else "cancelled"


def _shown(name: object) -> str:
    return redact_text(str(name), LONGEST_NAME)


current_run: ContextVar[AgentRun | None] = ContextVar("unhang_run", default=None)
_BETWEEN_CALLS = _BetweenCalls()
