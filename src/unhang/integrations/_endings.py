"""Frameworks turn many errors into results. This reads from such a result what is really known."""

from unhang.core.redaction import describe_value
from unhang.core.status import Reason, Status
from unhang.mcp.results import SEARCHED, error_timed_out
from unhang.runners.work import Ending

# What MCP clients, and the frameworks around them, say of a request that was sent and will not be answered.
_LOST = (
    "connection closed",
    "connection lost",
    "connection to the mcp server was closed",
    "mcp session connection lost",
    "stream ended without a response",
    "server disconnected",
    "peer closed connection",
    "the server may be unavailable",
)
# What an unhang proxy or a guarded session further down tells a model.
_UNKNOWN_BELOW = ("may have been carried out", "may or may not have finished")


def answered(value: object, content: object) -> Ending:
    """`value` is the framework's result. `content` is the part of it that two equal answers have in common."""
    return Ending(Status.OK, value, text=describe_value(content))


def paused(value: object) -> Ending:
    """The tool asked for a person, and will be called again with the answer."""
    return Ending(Status.OK, value, text="paused for a person's answer", interim=True)


def errored(value: object, text: str) -> Ending:
    return in_doubt(text) or Ending(Status.FAILED, value, detail=text, text=text)


def in_doubt(text: str) -> Ending | None:
    """An unknown ending, if this error text leaves open whether the work was done."""
    start = text[:SEARCHED].lower()
    if any(phrase in start for phrase in _LOST):
        return Ending(Status.UNKNOWN, reason=Reason.CONNECTION_LOST, detail=text)
    if error_timed_out(None, text) or any(phrase in start for phrase in _UNKNOWN_BELOW):
        return Ending(Status.UNKNOWN, reason=Reason.TOOL_TIMEOUT, detail=text)
    return None
