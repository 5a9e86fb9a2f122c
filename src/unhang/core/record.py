"""One call, as the journal keeps it."""

from typing import Any, Literal

from msgspec import Struct

from unhang.core.diagnosis import Diagnosis
from unhang.core.status import Effect, Reason, Status

Resolution = Literal["done", "not_done"]

LONGEST_NAME = 200  # Of a tool, a scope, an agent, a run or a step.


class Record(Struct, frozen=True, omit_defaults=True, gc=False):
    """All text is redacted. Moments are seconds since 1970 by the journal's clock.

    Records are stored as JSON and must load for ever: never rename a field, and give a new one a default.
    Only the process that runs the call changes it, and raises `revision` each time, so that a stale write loses.
    `resolution` and `lifted` are the exceptions: anyone may set them, and the owner's writes leave them alone.
    """

    id: str
    tool: str
    status: Status
    started: float
    owner: str  # See system/owner.py.
    effect: Effect = Effect.WRITE
    scope: str = "default"
    args: dict[str, Any] = {}
    reason: Reason | None = None
    late: bool = False
    result: str | None = None
    error: str | None = None  # Also why a call was refused, and what else is known about an unknown one.
    diagnosis: Diagnosis | None = None
    agent: str | None = None
    run: str | None = None
    step: str | None = None
    effect_assumed: bool = False  # Nobody has declared it.
    would_refuse: Reason | None = None  # It ran only because of `mode = "observe"`.
    budget: float | None = None  # None if it is off.
    elapsed: float | None = None  # How long the tool ran, or had run when its caller left.
    deadline: float | None = None  # No later than the moment at which its caller leaves.
    stops_by: float | None = None  # No earlier than the end of its grace, and moved on while it still runs.
    left: float | None = None  # When its caller went away without a result.
    ended: float | None = None  # When the tool stopped running.
    cut: str | None = None  # What was done to free its blocked tool; or, without `cut_at`, why nothing was.
    cut_at: float | None = None
    revision: int = 0
    guard: int = 0  # Which of its owner's guards made it.
    in_worker: bool = False  # Its owner is a process worker, on which the enclosing call reports.

    # What the repeat rule needs.
    open: bool = False  # Running, or a write whose caller has not learnt how it ended.
    identity: str = ""  # Empty for a call that is always safe to run again.
    opaque: bool = False  # An argument counted only by its type.
    run_key: str = ""  # Calls with equal keys belong to the same run.
    named_run: bool = False
    key: str | None = None  # The idempotency key, if the guard made it.
    key_digest: str | None = None
    repeat_of: str | None = None
    exact: str = ""  # With `identity`, for arguments such as URLs: see `Identity`.
    call_key: str | None = None  # A hash of its `call_id`.
    interim: bool = False  # It is `ok`, but only paused for an approval, say.
    goes_on: bool = False  # Its caller has left, and it has not been told to stop.
    runs_unseen: bool = False  # Once it is told to stop, nobody can see whether it has.
    resolution: Resolution | None = None
    lifted: bool = False  # A repeat has acted on it, so it is closed whatever its owner writes.

    @property
    def unresolved(self) -> bool:
        """A write that may or may not have happened, which nobody has settled."""
        return self.open and self.status is Status.UNKNOWN and self.resolution is None

    def summary(self, now: float) -> dict[str, Any]:
        """The public JSON form."""
        running = self.status is Status.RUNNING
        return {name: getattr(self, name) for name in _PUBLIC} | {
            "elapsed": max(now - self.started, 0.0) if running else self.elapsed or 0.0,
            "unresolved": self.unresolved,
        }


_PUBLIC = (
    *("id", "tool", "status", "reason", "late", "args", "agent", "run", "step", "scope", "effect", "budget"),
    *("started", "result", "error", "diagnosis", "repeat_of", "resolution", "would_refuse", "cut", "cut_at"),
)


class CallRecord(Struct, frozen=True):
    """One call, as `guard.calls()` gives it. All text is redacted."""

    id: str
    tool: str
    status: Status
    reason: Reason | None
    unresolved: bool
    resolution: Resolution | None
    late: bool
    args: dict[str, Any]
    result: str | None
    error: str | None
    diagnosis: Diagnosis | None
    agent: str | None
    run: str | None
    step: str | None
    scope: str
    effect: Effect
    budget: float | None
    started: float
    elapsed: float
    repeat_of: str | None
    cut: str | None
    cut_at: float | None
    would_refuse: Reason | None
