"""What a caller gets back."""

from typing import Any

from msgspec import Struct

from unhang.core import wording
from unhang.core.diagnosis import Diagnosis
from unhang.core.status import OK, Reason, Status


class Outcome(Struct, frozen=True):
    """What is known about one call."""

    id: str
    tool: str
    status: Status
    reason: Reason | None = None
    value: Any = None
    error: BaseException | None = None
    partial: Any = None
    elapsed: float = 0.0
    safe_to_retry: bool = False
    diagnosis: Diagnosis | None = None
    late: bool = False  # The result came after its first caller had left.
    age: float | None = None  # Seconds since a late result came.
    repeat_of: str | None = None  # The earlier call that this one repeats.
    detail: str | None = None  # Redacted text: the error, or why the call was refused.
    note: str | None = None  # Something else that the model should hear, such as a loop warning.

    def unwrap(self) -> Any:
        """The value. Otherwise raises the tool's own exception, `OutcomeUnknown` or `CallRefused`."""
        if self.status is OK:
            return self.value
        if self.status is Status.REFUSED:
            raise CallRefused(self) from self.error
        if self.error is not None:
            raise self.error
        raise OutcomeUnknown(self) if self.status is Status.UNKNOWN else RuntimeError(wording.for_person(self))

    def for_model(self) -> str:
        """What happened, whether the work may have been done, and what to do next. For `ok`, the value as text."""
        return wording.for_model(self)


class _NoResult(Exception):
    def __init__(self, outcome: Outcome) -> None:
        super().__init__(wording.for_person(outcome))
        self.outcome = outcome

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.outcome,)


class OutcomeUnknown(_NoResult, TimeoutError):
    """The tool started and gave no result: its work may have happened."""


class CallRefused(_NoResult):
    """The tool was not started, and will not be."""
