"""Frameworks turn many errors into results. This reads from such a result what is really known."""

from unhang.core.status import Reason, Status
from unhang.mcp.client.sdk import lost_in_transit, rpc_error
from unhang.mcp.results import SEARCHED, error_timed_out
from unhang.runners.context import current
from unhang.runners.work import Ending

# What MCP clients, and the frameworks around them, say of a request that was sent and will not be answered.
_LOST = (
    "connection closed",
    "connection lost",
    "connection to the mcp server was closed",
    "stream ended without a response",
    "server disconnected",
    "peer closed connection",
    "server returned an error response",  # Any HTTP error with no JSON-RPC body, such as a gateway's 504.
    "failed: unexpected content type",
    "failed: failed to parse sse message",
    "failed: failed to parse json response",
)
# What an unhang proxy or a guarded session further down tells a model.
_UNKNOWN_BELOW = ("may have been carried out", "may or may not have finished")
# What frameworks make of a function that returns nothing.
_NOTHING = ("None", "null")


def answered(value: object, content: object) -> Ending:
    """`value` is the framework's result. `content` is the part of it that two equal answers have in common."""
    # The guard distrusts a bare return from a tool that it told to stop, but cannot see one inside a result.
    if (content is None or (isinstance(content, str) and content in _NOTHING)) and current().cancelled:
        return Ending(Status.UNKNOWN, reason=Reason.CANCELLED)
    # Whole: two long answers may differ only at their ends, and only the guard knows the call's secrets.
    return Ending(Status.OK, value, text="null" if content is None else content)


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


def unanswered(error: BaseException) -> Ending | None:
    """An unknown ending, if an MCP client raised this, or its cause, for want of the server's own answer."""
    for link in filter(None, (error, error.__cause__)):
        if (said := rpc_error(link)) and lost_in_transit(*said):
            return Ending(Status.UNKNOWN, reason=Reason.CONNECTION_LOST, error=link)
        if said and error_timed_out(*said):
            return Ending(Status.UNKNOWN, reason=Reason.TOOL_TIMEOUT, error=link)
    return None
