"""What a caller gets back, and the same in plain sentences for a model and for a person."""

from typing import Any

import msgspec
from msgspec import Struct

from unhang.core.diagnosis import Diagnosis
from unhang.core.durations import format_duration
from unhang.core.record import LONGEST_NAME, Record
from unhang.core.redaction import describe_value, one_line, printable
from unhang.core.status import OK, Reason, Status

RESULT_TOOL = "unhang_result"
LONGEST_NEWS = 500  # Characters of a late result that a note quotes.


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
    running: bool = False  # It is `unknown` because it goes on in the background.

    def unwrap(self) -> Any:
        """The value. Otherwise raises the tool's own exception, `OutcomeUnknown` or `CallRefused`."""
        if self.status is OK:
            return self.value
        if self.status is Status.REFUSED:
            raise CallRefused(self) from self.error
        if self.error is not None:
            raise self.error
        raise OutcomeUnknown(self) if self.status is Status.UNKNOWN else RuntimeError(for_person(self))

    def for_model(self) -> str:
        """What happened, whether the work may have been done, and what to do next. For `ok`, the value as text."""
        return _for_model(self)


class _NoResult(Exception):
    def __init__(self, outcome: Outcome) -> None:
        super().__init__(for_person(outcome))
        self.outcome = outcome

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.outcome,)


class OutcomeUnknown(_NoResult, TimeoutError):
    """The tool started and gave no result: its work may have happened."""


class CallRefused(_NoResult):
    """The tool was not started, and will not be."""


_UNKNOWN: dict[Reason | None, str] = {
    Reason.DEADLINE: "gave no result in {elapsed}",
    Reason.CANCELLED: "was cancelled after {elapsed}, with no result",
    Reason.TOOL_TIMEOUT: "timed out further down after {elapsed}, with no result",
    Reason.CONNECTION_LOST: "lost its connection after {elapsed}, with no result",
    Reason.CRASHED: "crashed after {elapsed}, with no result",
}
_NOTHING_DONE = "Nothing was done, so it is safe to try again later."
# Why it was not started, and what the model should do.
_REFUSED: dict[Reason | None, tuple[str, str]] = {
    Reason.UNSAFE_REPEAT: (
        "it repeats call {earlier}, which may already have been carried out",
        "Do not send it again, in these words or in others. Check whether it took effect, or ask the user to.",
    ),
    Reason.ALREADY_DONE: (
        "it repeats call {earlier}, which was already carried out",
        "Treat it as done and do not send it again: another call would do the work a second time.",
    ),
    Reason.OVERLOADED: ("too many calls are still hanging", _NOTHING_DONE),
    Reason.BREAKER_OPEN: ("its last calls all gave no result", _NOTHING_DONE),
    Reason.JOURNAL_DOWN: ("the journal could not record it", _NOTHING_DONE),
    Reason.NO_TIME_LEFT: ("no time was left for it", _NOTHING_DONE),
    Reason.SERVER_DOWN: ("its server is down", _NOTHING_DONE),
    Reason.LOOP: ("the run is going in circles", "Try something different, or tell the user what is in the way."),
}


def _for_model(outcome: Outcome) -> str:
    if outcome.status is Status.OK:
        parts = [late_notice(outcome), _as_text(outcome.value) or f"{_name(outcome)} finished.", outcome.note]
        return "\n\n".join(part for part in parts if part)
    parts = [what_happened(outcome), _advice(outcome), outcome.note]
    if outcome.partial is not None:
        parts.append(f"Partial result: {describe_value(outcome.partial)}")
    elif outcome.value is not None:
        parts.append(f"Result: {describe_value(outcome.value)}")
    return " ".join(part for part in parts if part)


def for_person(outcome: Outcome) -> str:
    """One line, safe for a log or a terminal."""
    text = what_happened(outcome)
    if outcome.running:
        text += f' Fetch its result with: guard.result("{outcome.id}")'
    elif outcome.reason is Reason.UNSAFE_REPEAT:
        text += f" Check whether it took effect, then run: {_resolve_command(outcome.repeat_of)}"
    elif outcome.status is Status.UNKNOWN and not outcome.safe_to_retry:
        text += f" It may have been carried out. Check before repeating it, then run: {_resolve_command(outcome.id)}"
    return printable(text)


def what_happened(outcome: Outcome) -> str:
    name, elapsed = _name(outcome), format_duration(outcome.elapsed)
    if outcome.running:
        text = f"{name} is still running after {elapsed}, and goes on in the background."
    elif outcome.status is Status.UNKNOWN:
        seen = f" ({outcome.diagnosis.summary})" if outcome.diagnosis else ""
        text = f"{name} {_UNKNOWN[outcome.reason].format(elapsed=elapsed)}{seen}."
    elif outcome.status is Status.REFUSED:
        text = f"{name} was not started: {_REFUSED[outcome.reason][0].format(earlier=outcome.repeat_of)}."
    else:
        verb = "finished" if outcome.status is Status.OK else "failed"
        text = f"{name} {verb}{' late,' if outcome.late else ''} after {elapsed}."
    if not outcome.detail:
        return text
    detail = outcome.detail.rstrip()
    return f"{text} {detail}{'' if detail.endswith(('.', '?', '!')) else '.'}"


def late_notice(outcome: Outcome) -> str | None:
    """What a model must be told beside a late result."""
    if not outcome.late:
        return None
    return (
        f"This is the late result of call {outcome.id}, which finished {format_duration(outcome.age or 0)} ago. "
        f"{_name(outcome)} ran only once."
    )


def late_news(record: Record) -> str:
    """For the note of a later outcome."""
    call = f"The earlier call {record.id} of {one_line(record.tool, LONGEST_NAME)}"
    if record.status is not OK:
        return f"{call} has now failed. {one_line(record.error or '', LONGEST_NEWS)}".rstrip()
    result = f" Its result: {one_line(record.result, LONGEST_NEWS)}" if record.result else ""
    return f"{call} has now finished, so do not make it again.{result}"


def _advice(outcome: Outcome) -> str:
    if outcome.status is Status.FAILED:
        return "You may correct the call and try again."
    if outcome.status is Status.REFUSED:
        advice = _REFUSED[outcome.reason][1]
        if outcome.reason is Reason.UNSAFE_REPEAT:
            advice += f" A person can lift the block with: {_resolve_command(outcome.repeat_of)}"
        return advice
    if outcome.running:
        return f'Do not start it again. To wait for its result, call {RESULT_TOOL} with call_id "{outcome.id}".'
    if outcome.safe_to_retry:
        return "It may or may not have finished. It is safe to make the same call again, unchanged."
    return (
        f"It may have been carried out, so do not treat it as failed (call id {outcome.id}). "
        "Do not reword it or do the same thing another way: that could do it twice. "
        "Check whether it took effect, or tell the user. "
        "The identical call, made again, fetches a late result if there is one and is not run blind."
    )


def _resolve_command(call_id: str | None) -> str:
    return f"unhang resolve {call_id} --done | --not-done"


def _name(outcome: Outcome) -> str:
    return one_line(outcome.tool, LONGEST_NAME)


def _as_text(value: object) -> str:
    try:
        if value is None or isinstance(value, str):
            return value or ""
        return msgspec.json.encode(value, enc_hook=_plain).decode()
    except Exception:
        return describe_value(value)


def _plain(value: object) -> object:
    dump = getattr(value, "model_dump", None)
    return dump(mode="json") if callable(dump) else str(value)
