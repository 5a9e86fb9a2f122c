"""What `unhang.current()` is inside a guarded tool.

A process that the tool forks, and whatever it leaves running, are no part of its call: their calls have their own
budgets.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from math import inf
from typing import Any

from unhang.agents.run import Labels
from unhang.core.copier import MAX_SECRETS
from unhang.core.durations import Duration, parse_duration
from unhang.core.outcome import Outcome, OutcomeUnknown
from unhang.core.settings import under
from unhang.core.status import Status
from unhang.guard.call import Execution
from unhang.guard.driver import Driver
from unhang.runners.context import CallContext


class ToolContext(CallContext):
    __slots__ = ("_driver", "_entered", "_own")

    def __init__(self, driver: Driver, execution: Execution) -> None:
        self._driver, self._own = driver, execution
        self._entered = False  # Whether the decorated function that the work covers has been called.

    @property
    def _origin(self) -> tuple[Labels, str | None]:
        return self._own.request.labels, self._own.request.step

    @property
    def _is_live(self) -> bool:
        return self._own.id in self._driver.running  # Empty in the child of a fork.

    @property
    def _execution(self) -> Execution:
        return self._own

    def _until_stop(self) -> float:
        return max(self._own.stops_at() - time.monotonic(), 0.0)

    @property
    def _secrets(self) -> tuple[str, ...]:
        return self._own.request.secrets

    def _share_secrets(self, secrets: tuple[str, ...]) -> None:
        if not self._is_live:
            return
        request = self._own.request
        with self._driver.lock:
            known = tuple(dict.fromkeys(request.secrets + secrets))
            request.secrets = known[:MAX_SECRETS] + known[MAX_SECRETS:][-MAX_SECRETS:]  # Its own, and the latest.
        if request.enclosing:
            request.enclosing._share_secrets(secrets)

    def _unguarded(self, declaration: Any) -> Callable[..., Any] | None:
        work = self._own.request.work
        if self._entered or work.covers is not declaration:
            return None
        self._entered = True
        return work.covered(declaration.fn)

    @property
    def id(self) -> str:
        return self._own.id

    @property
    def key(self) -> str | None:
        return self._own.key

    @property
    def cancelled(self) -> bool:
        if self._own.was_stopped:
            self._own.saw_stop = True
        return self._own.saw_stop

    def remaining(self) -> float:
        return inf if self._own.policy.mode == "observe" else max(self._own.deadline() - time.monotonic(), 0.0)

    def on_cancel(self, fn: Callable[[], object]) -> None:
        self._driver.tools.on_cancel(self._own, fn)

    def progress(self, note: str | None = None, partial: object = None) -> None:
        execution = self._own
        if partial is not None:
            execution.partial = partial
        if note is not None:
            execution.last_report = f"Its last report: {note}"
        for context in self._with_enclosing():
            context._driver.send(context._own, context._own.progress)
        if execution.run and execution.calls:
            execution.run.beat()

    @contextmanager
    def paused(self, limit: Duration = "1h") -> Iterator[None]:
        with under("limit"):
            seconds = parse_duration(limit)
        contexts = self._with_enclosing()
        for context in reversed(contexts):  # Outermost first, since each deadline is capped by the one above it.
            context._change_pause(context._own.pause, seconds)
        try:
            yield
        finally:
            for context in contexts:
                context._change_pause(context._own.resume)
        if not self._own.calls and (record := self._own.record).status is Status.UNKNOWN:
            tool, elapsed = self._own.request.tool, record.elapsed or 0.0
            raise OutcomeUnknown(Outcome(record.id, tool, record.status, record.reason, elapsed=elapsed))

    def _change_pause(self, event: Callable[..., Any], *args: float) -> None:
        self._driver.send(self._own, event, *args)
        if self._own.run:
            self._own.run.pause_changed()

    def _with_enclosing(self) -> "list[ToolContext]":
        """A call that waits on this one makes progress, and waits for a person, when this one does."""
        contexts: list[ToolContext] = []
        context: CallContext | None = self
        while isinstance(context, ToolContext) and context._is_live:
            contexts.append(context)
            context = context._own.request.enclosing
        return contexts
