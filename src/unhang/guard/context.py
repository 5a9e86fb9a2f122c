"""What `unhang.current()` is inside a guarded tool."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import Context
from typing import TYPE_CHECKING, Any

from unhang.agents.run import Labels
from unhang.core.copier import MAX_SECRETS
from unhang.core.durations import Duration, parse_duration
from unhang.core.outcome import Outcome, OutcomeUnknown
from unhang.core.settings import under
from unhang.core.status import Status
from unhang.runners.context import CallContext, current_context
from unhang.system.owner import this_process

if TYPE_CHECKING:
    from unhang.guard.call import Call
    from unhang.guard.flight import Flight


class FlightContext(CallContext):
    __slots__ = ("entered", "flight")

    def __init__(self, flight: "Flight") -> None:
        self.flight = flight
        self.entered = False  # Whether the decorated function that the work covers has been called.

    @property
    def _origin(self) -> tuple[Labels, str | None]:
        return self.flight.labels, self.flight.record.step

    @property
    def _is_live(self) -> bool:
        return self.flight.id in self.flight.engine.flying  # Empty in the child of a fork.

    @property
    def _secrets(self) -> tuple[str, ...]:
        return self.flight.secrets

    def _unguarded(self, declaration: Any) -> Callable[..., Any] | None:
        if self.entered or self.flight.work.covers is not declaration:
            return None
        self.entered = True
        return self.flight.work.covered(declaration.fn)

    @property
    def id(self) -> str:
        return self.flight.id

    @property
    def key(self) -> str | None:
        return self.flight.key

    @property
    def cancelled(self) -> bool:
        if self.flight.stopped:
            self.flight.heard_stop = True
        return self.flight.heard_stop

    def remaining(self) -> float:
        return max(self.flight.deadline() - time.monotonic(), 0.0)

    def on_cancel(self, fn: Callable[[], object]) -> None:
        self.flight.on_cancel(fn)

    def progress(self, note: str | None = None, partial: object = None) -> None:
        if partial is not None:
            self.flight.partial = partial
        if note is not None:
            self.flight.last_note = str(note)
        for flight in self._with_ancestors():
            _restart_clock(flight)
        if self.flight.run and self.flight.callers:
            self.flight.run.beat()

    @contextmanager
    def paused(self, limit: Duration = "1h") -> Iterator[None]:
        with under("limit"):
            seconds = parse_duration(limit)
        flights = self._with_ancestors()
        for flight in reversed(flights):  # Outermost first, since each deadline is capped by the one above it.
            _pause(flight, seconds)
        try:
            yield
        finally:
            for flight in flights:
                _resume(flight)
        if not self.flight.callers and self.flight.record.status is Status.UNKNOWN:
            record = self.flight.record
            raise OutcomeUnknown(
                Outcome(record.id, self.flight.tool, record.status, record.reason, elapsed=record.elapsed or 0.0)
            )

    def _share_secrets(self, secrets: tuple[str, ...]) -> None:
        for flight in self._with_ancestors():
            with flight.engine.lock:
                known = tuple(dict.fromkeys(flight.secrets + secrets))
                flight.secrets = known[:MAX_SECRETS] + known[MAX_SECRETS:][-MAX_SECRETS:]  # Its own, and the latest.
            for call in flight.callers:
                if call.parent_elsewhere:
                    call.parent_elsewhere._share_secrets(secrets)

    def _with_ancestors(self) -> "list[Flight]":
        """A call that waits on this one makes progress, and waits for a person, when this one does."""
        flights = [self.flight] if self.flight.record.owner == this_process() else []  # A fork has only stale copies.
        while flights and (parent := flights[-1].parent) is not None:
            flights.append(parent)
        return flights


def tool_context(flight: "Flight", call: "Call") -> tuple[Context, FlightContext]:
    """The tool sees its caller's context variables, and `current()`."""
    variables, context = call.context.copy(), FlightContext(flight)
    variables.run(current_context.set, context)
    return variables, context


def _restart_clock(flight: "Flight") -> None:
    with flight.engine.lock:
        if not flight.running or flight.stopped:
            return
        now = time.monotonic()
        if flight.callers:
            for call in flight.callers:
                call.restart_budget(now)
            saved, moment, span = flight.record.deadline, flight.deadline(), flight.policy.budget
        else:
            span = flight.grace(flight.record.effect)
            flight.due = max(flight.due, min(now + span, flight.started + flight.work.grace_follows_progress))
            saved, moment = flight.record.stops_by, flight.due
        # A tool may report a thousand times a second, so the journal hears only of a real step.
        if saved is not None and (flight.in_journal_time(moment) or saved) - saved > span / 10:
            flight.save_times()


def _pause(flight: "Flight", limit: float) -> None:
    with flight.engine.lock:
        flight.pauses += 1
        if flight.pauses == 1:
            flight.paused_until = time.monotonic() + limit
            for call in flight.callers:
                call.pause(flight.paused_until)
            if flight.callers:
                flight.save_times()
    if flight.run:
        flight.run.pause_changed()


def _resume(flight: "Flight") -> None:
    with flight.engine.lock:
        flight.pauses -= 1
        if flight.pauses == 0 and flight.callers:
            now = time.monotonic()
            for call in flight.callers:
                if now >= call.deadline():  # The limit has run out, and we beat the watchdog to it.
                    flight.pauses += 1
                    call.on_due()
                    flight.pauses -= 1
                else:
                    call.resume(now)
            if flight.callers:
                flight.save_times()
    if flight.run:
        flight.run.pause_changed()
