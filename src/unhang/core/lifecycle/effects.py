"""What the machines are told, and what they answer."""

from collections.abc import Sequence
from math import inf
from typing import Any, Literal

from msgspec import Struct

from unhang.core.diagnosis import Diagnosis

EffectName = Literal[
    # For an execution.
    "started",  # Count it as running, and publish that.
    "abandoned",  # Count it against `max_abandoned`.
    "announce",  # Publish its status, and count it for the breaker and the alerts.
    "ended",  # Stop counting it, and announce it.
    "ended_alone",  # Stop counting it, and publish its ending if that is believed.
    "replayed",
    "save",  # Queue its record for the journal.
    "commit",  # Write its record before the effects that follow.
    "keep",  # Hold it for a repeat.
    "forget",
    "stop",  # Tell its tool, and the calls that the tool has made, to stop.
    "cut",  # Watch its tool, free it by force once it has been blocked for `quiet`, and send `cut`.
    # For a call.
    "joined",
    "sample",
    "part",  # Ask the work where it stands, and then send `time_is_up`.
    "retry",  # Make a new execution, and send `retry`.
    "wake",  # Also stops its timer.
    "finish",  # Tell its run and its observers.
    "unblock",  # Close the earlier calls in `unblocks`.
    # For either.
    "timer",  # Send `timer` at its `due`.
]
Effects = Sequence[tuple[EffectName, Any]]


class Now(Struct, gc=False):
    tick: float  # On the monotonic clock, which all deadlines use.
    date: float  # On the journal's clock, which all records use.

    def date_of(self, tick: float) -> float | None:
        return None if tick == inf else self.date + tick - self.tick


class Parting(Struct, frozen=True):
    """What is known about a tool as its caller leaves."""

    detail: str | None = None
    partial: Any = None
    diagnosis: Diagnosis | None = None
