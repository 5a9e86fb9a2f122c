"""Reading what a server says, and what we say in its place. Shared by the proxy and `guard_session`.

Results and annotations are dictionaries in their wire form, and may hold anything: a server wrote them.
"""

import re
from collections.abc import Iterable
from enum import StrEnum
from typing import TYPE_CHECKING, Literal

from unhang.core.status import Reason
from unhang.core.wording import late_notice
from unhang.mcp.wire import Json, member

if TYPE_CHECKING:
    from unhang.core.outcome import Outcome

OUTCOME_KEY = "unhang/outcome"
# Characters at each end of an error's text that are searched for the phrases below.
SEARCHED = 2000

STATE_LOST = (
    "Note: the server was restarted before this call and has lost its state (sessions, open files, logins). "
    "Set up again whatever earlier calls had set up."
)

# The SDKs' own timeouts (1.x, then 2.x and TypeScript), and a gateway's.
_TIMEOUT_CODES = (408, -32001, 504)
# Never the bare word: `column "timeout" does not exist` is an ordinary error.
_TIMEOUT_PHRASES = (
    r"timed[ -]out",
    r"deadline[ _]?exceeded",
    r"time-?out (?:of \S+ ?\w* |\d+ ?m?s )?(?:was |has )?(?:exceeded|expired|reached)",
    r"timeout (?:after|while|waiting)",
    r"(?:gateway|request|read|operation|due to statement) time-?out(?! (?:must|should|is|cannot))",
    r"e(?:socket)?timedout",
    r"\w*timeout(?:error|exception)|readtimeout",
)
_TIMEOUT = rf"(?i)\b(?:{'|'.join(_TIMEOUT_PHRASES)})\b"
# A connection that broke after the request was sent. One that was refused is an ordinary error.
_LOST = (
    r"(?i)\b(?:econnreset|socket hang up|connection reset by peer|server disconnected|remote end closed connection"
    r"|mcp error -32000: connection closed)\b"
)
# A quoted name, such as a column's, says nothing about what happened.
_QUOTED_NAME = r"""(?i)\b(?:column|field|table|key|property|argument|parameter) (["'`]).{0,80}?\1"""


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


def error_timed_out(code: object, message: object) -> bool:
    """Whether a JSON-RPC error speaks of a timeout, after which the work may still have been done."""
    return code in _TIMEOUT_CODES or _speaks_of(_TIMEOUT, str(message))


def doubt_about_error(code: object, message: object) -> Reason | None:
    """Why a JSON-RPC error leaves open whether the work was done, if it does."""
    text = str(message)
    if error_timed_out(code, text):
        return Reason.TOOL_TIMEOUT
    # The SDKs give that code to a closed connection, but servers use it for any error.
    is_lost = _speaks_of(_LOST, text) or (code == -32000 and _speaks_of("(?i)connection closed", text))
    return Reason.CONNECTION_LOST if is_lost else None


def doubt_about_result(result: Json) -> Reason | None:
    """The same for a tool's result."""
    if result.get("isError") is not True:
        return None
    # An unhang further down knows better than any phrase.
    if below := member(member(result, "_meta"), OUTCOME_KEY):
        doubt = Reason.CONNECTION_LOST if below.get("reason") == Reason.CONNECTION_LOST else Reason.TOOL_TIMEOUT
        return doubt if below.get("status") == "unknown" else None
    return doubt_about_error(None, text_of(result))


def asks_for_input(result: Json) -> bool:
    return result.get("resultType") == "input_required"


def text_of(result: Json) -> str:
    blocks = (block for block in _content(result) if isinstance(block, dict))
    return "\n".join(block["text"] for block in blocks if isinstance(block.get("text"), str))


def is_all_text(result: Json) -> bool:
    content = _content(result)
    return bool(content) and all(isinstance(block, dict) and block.get("type") == "text" for block in content)


def made_up(outcome: "Outcome", notes: Iterable[str] = ()) -> Json:
    """The answer to a call that has none. It has no `structuredContent`, which some clients would check and reject."""
    text = " ".join([outcome.for_model(), *notes])
    return with_outcome({"content": [_text(text)], "isError": True, "resultType": "complete"}, outcome)


def with_outcome(result: Json, outcome: "Outcome", **more: object) -> Json:
    details = {
        "id": outcome.id,
        "status": str(outcome.status),
        "reason": outcome.reason and str(outcome.reason),
        "safe_to_retry": outcome.safe_to_retry,
    }
    return {**result, "_meta": {**member(result, "_meta"), OUTCOME_KEY: details | more}}


def marked_late(result: Json, outcome: "Outcome", age: float) -> Json:
    """An earlier call's result, whole, with a note that it came `age` seconds ago."""
    return with_outcome(with_note(result, late_notice(outcome) or ""), outcome, late=True, age=round(age, 3))


def with_note(result: Json, note: str) -> Json:
    """The note comes last, so that code which reads `content[0]` finds what the server put there."""
    return {**result, "content": [*_content(result), _text(note)]}


def _speaks_of(phrases: str, text: str) -> bool:
    if len(text) > 2 * SEARCHED:
        text = f"{text[:SEARCHED]}\n{text[-SEARCHED:]}"
    return re.search(phrases, re.sub(_QUOTED_NAME, "", text)) is not None


def _content(result: Json) -> list[object]:
    content = result.get("content")
    return content if isinstance(content, list) else []


def _text(text: str) -> Json:
    return {"type": "text", "text": text}
