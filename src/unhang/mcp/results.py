"""Reading what a server says, and what we say in its place. Shared by the proxy and `guard_session`.

Results and annotations are dictionaries in their wire form, and may hold anything: a server wrote them.
"""

from collections.abc import Iterable
from enum import StrEnum
from typing import TYPE_CHECKING, Literal

from unhang.core.signs import doubt_in
from unhang.core.status import Reason
from unhang.mcp.wire import Json, member

if TYPE_CHECKING:
    from unhang.core.outcome import Outcome

OUTCOME_KEY = "unhang/outcome"

STATE_LOST = (
    "Note: the server was restarted before this call and has lost its state (sessions, open files, logins). "
    "Set up again whatever earlier calls had set up."
)


class Health(StrEnum):
    """What a probe of the server found while a call hung."""

    ANSWERS = "Only this call hung: the server still answers other requests."
    SILENT = "The whole server is down or stuck: it did not answer a probe either."
    GONE = "The whole server is down: the connection to it was lost."


def effect_of(annotations: object) -> Literal["read", "idempotent", "write"] | None:
    """None where the annotations claim nothing, so that the configured default holds."""
    if not isinstance(annotations, dict):
        return None
    if annotations.get("readOnlyHint") is True:
        return "read"
    if annotations.get("idempotentHint") is True:
        return "idempotent"
    return "write" if annotations.get("readOnlyHint") is False else None


def doubt_about_result(result: Json) -> Reason | None:
    """Why a tool's result leaves open whether the work was done, if it does."""
    if result.get("isError") is not True:
        return None
    # An unhang further down knows better than any phrase.
    if below := member(member(result, "_meta"), OUTCOME_KEY):
        doubt = Reason.CONNECTION_LOST if below.get("reason") == Reason.CONNECTION_LOST else Reason.TOOL_TIMEOUT
        return doubt if below.get("status") == "unknown" else None
    return doubt_in(text_of(result))


def asks_for_input(result: Json) -> bool:
    return result.get("resultType") == "input_required"


def task_in(result: Json) -> str | None:
    """The task's id, if this is only a handle."""
    task = result if result.get("resultType") == "task" else {} if "content" in result else member(result, "task")
    return task["taskId"] if isinstance(task.get("taskId"), str) else None


def text_of(result: Json) -> str:
    blocks = (block for block in _content(result) if isinstance(block, dict))
    return "\n".join(block["text"] for block in blocks if isinstance(block.get("text"), str))


def is_all_text(result: Json) -> bool:
    content = _content(result)
    return bool(content) and all(isinstance(block, dict) and block.get("type") == "text" for block in content)


def made_up(outcome: "Outcome", notes: Iterable[str] = ()) -> Json:
    """The answer to a call that has none. It has no `structuredContent`, which some clients would check and reject."""
    text = "\n\n".join([outcome.for_model(), *notes])
    return with_outcome({"content": [_text(text)], "isError": True, "resultType": "complete"}, outcome)


def details_of(outcome: "Outcome") -> Json:
    details: Json = {
        "id": outcome.id,
        "status": str(outcome.status),
        "reason": outcome.reason and str(outcome.reason),
        "safe_to_retry": outcome.safe_to_retry,
    }
    if outcome.running:
        details["running"] = True
    return details | ({"late": True, "age": round(outcome.age or 0.0, 3)} if outcome.late else {})


def with_outcome(result: Json, outcome: "Outcome") -> Json:
    return {**result, "_meta": {**member(result, "_meta"), OUTCOME_KEY: details_of(outcome)}}


def with_note(result: Json, note: str) -> Json:
    """The note comes last, so that code which reads `content[0]` finds what the server put there."""
    return {**result, "content": [*_content(result), _text(note)]}


def _content(result: Json) -> list[object]:
    content = result.get("content")
    return content if isinstance(content, list) else []


def _text(text: str) -> Json:
    return {"type": "text", "text": text}
