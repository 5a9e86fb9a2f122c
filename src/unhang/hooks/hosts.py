"""The hosts that have hooks: which events each sends, and the form of an answer."""

from enum import Enum, auto
from typing import Any, NamedTuple

TIMEOUT = 10  # Seconds that a host is to wait for a hook. We give up sooner.
FIRED = "hook.fired"  # The kind of document whose `updated` says when a host's hook last ran.


class Moment(Enum):
    TURN_BEGAN = auto()
    BEFORE_TOOL = auto()
    ASKS_PERSON = auto()
    AFTER_TOOL = auto()
    TURN_ENDED = auto()
    SESSION_ENDED = auto()


class Host(NamedTuple):
    events: dict[str, Moment]
    shell: str  # The name of its shell tool.
    reports_every_end: bool  # So a call with no after event either still runs, or never did.
    reports_background_end: bool = True
    can_ask: bool = False
    denies_at_top: bool = False


_COMMON = {
    "UserPromptSubmit": Moment.TURN_BEGAN,
    "PreToolUse": Moment.BEFORE_TOOL,
    "PermissionRequest": Moment.ASKS_PERSON,
    "PostToolUse": Moment.AFTER_TOOL,
    "Stop": Moment.TURN_ENDED,
    "SessionEnd": Moment.SESSION_ENDED,
}
_GEMINI = {
    "BeforeAgent": Moment.TURN_BEGAN,
    "BeforeTool": Moment.BEFORE_TOOL,
    "Notification": Moment.ASKS_PERSON,
    "AfterTool": Moment.AFTER_TOOL,
    "AfterAgent": Moment.TURN_ENDED,
    "SessionEnd": Moment.SESSION_ENDED,
}
HOSTS = {
    "claude-code": Host(
        _COMMON | {"PostToolUseFailure": Moment.AFTER_TOOL}, "Bash", reports_every_end=True, can_ask=True
    ),
    "codex": Host(_COMMON, "Bash", reports_every_end=False),
    "gemini-cli": Host(
        _GEMINI, "run_shell_command", reports_every_end=True, reports_background_end=False, denies_at_top=True
    ),
}


class Answer(NamedTuple):
    """It has no way to allow or rewrite a call: either would get round the user's own permission rules."""

    refusal: str | None = None
    ask: bool = False  # The person may overrule the refusal.
    notes: tuple[str, ...] = ()  # For the model.


def render(host: Host, event_name: str, answer: Answer) -> dict[str, Any] | None:
    if answer.refusal and host.denies_at_top:
        return {"decision": "deny", "reason": answer.refusal}
    fields = {"additionalContext": "\n".join(answer.notes)} if answer.notes else {}
    if answer.refusal:
        fields |= {"permissionDecision": "ask" if answer.ask else "deny", "permissionDecisionReason": answer.refusal}
    return {"hookSpecificOutput": {"hookEventName": event_name, **fields}} if fields else None
