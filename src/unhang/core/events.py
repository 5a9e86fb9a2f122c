"""What the log and subscribers are told."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any, Literal

from msgspec import Struct

from unhang.core.diagnosis import Diagnosis
from unhang.core.outcome import Outcome, for_person
from unhang.core.record import Record
from unhang.core.redaction import printable
from unhang.core.status import Effect, Reason, Status

EventKind = Literal[
    "started", "ok", "failed", "unknown", "refused", "late", "joined", "replayed", "resolved", "would_refuse"
]

_PLAIN: dict[EventKind, str] = {
    "started": "{tool} started.",
    "joined": "A repeat of {tool} joined call {id}, which is still running.",
    "replayed": "A repeat of {tool} was given the result of call {id}.",
    "would_refuse": "{tool} would have been refused ({refusal}), but is only observed.",
    "resolved": "Call {id} of {tool} was resolved as {resolution}.",
}


class Event(Struct, frozen=True):
    """One thing that happened to a call. It holds only redacted text."""

    kind: EventKind
    id: str
    tool: str
    status: Status
    reason: Reason | None
    late: bool
    elapsed: float
    budget: float | None
    effect: Effect
    args: Mapping[str, Any]
    agent: str | None
    run: str | None
    step: str | None
    diagnosis: Diagnosis | None
    time: float
    message: str


def make_event(kind: EventKind, record: Record, time: float) -> Event:
    return Event(
        kind=kind,
        id=record.id,
        tool=record.tool,
        status=record.status,
        reason=record.reason,
        late=record.late,
        elapsed=record.elapsed or 0.0,
        budget=record.budget,
        effect=record.effect,
        args=deepcopy(record.args),  # A listener cannot reach the journal's copy.
        agent=record.agent,
        run=record.run,
        step=record.step,
        diagnosis=record.diagnosis,
        time=time,
        message=_message(kind, record),
    )


def _message(kind: EventKind, record: Record) -> str:
    if kind in _PLAIN:
        resolution = (record.resolution or "").replace("_", " ")
        return printable(
            _PLAIN[kind].format(tool=record.tool, id=record.id, resolution=resolution, refusal=record.would_refuse)
        )
    told = Outcome(
        record.id,
        record.tool,
        record.status,
        record.reason,
        elapsed=record.elapsed or 0.0,
        safe_to_retry=record.effect is not Effect.WRITE or record.key_digest is not None,
        diagnosis=record.diagnosis,
        late=record.late,
        repeat_of=record.repeat_of,
        detail=record.error,
    )
    return ("started, no result: " if kind == "unknown" else "") + for_person(told)
