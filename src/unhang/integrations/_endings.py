"""Frameworks turn many errors into results. This reads from such a result what is really known.

Where a framework keeps only the text of an error, a timeout or a lost connection is recognised by its wording. The MCP
client hides the status of an HTTP error that has no JSON-RPC body, so a 401 is `unknown` just as a 504 is. After an
HTTP MCP server has died, the clients of Strands, LangChain and Pydantic AI raise an error of their own as they close.
"""

from unhang.core.ending import Ending
from unhang.core.signs import doubt_in
from unhang.core.status import Reason, Status
from unhang.mcp.client.sdk import lost_in_transit, rpc_error
from unhang.runners.context import current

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
    return in_doubt(text, value) or Ending(Status.FAILED, value, detail=text, text=text)


def in_doubt(text: str, value: object = None) -> Ending | None:
    """An unknown ending, if this error text leaves open whether the work was done."""
    reason = doubt_in(text)
    return Ending(Status.UNKNOWN, value, reason, detail=text) if reason else None


def unanswered(error: BaseException) -> Ending | None:
    """An unknown ending, if an MCP client raised this, or its cause, for want of the server's own answer."""
    for link in filter(None, (error, error.__cause__)):
        if said := rpc_error(link):
            code, message = said
            if reason := Reason.CONNECTION_LOST if lost_in_transit(code, message) else doubt_in(message, code):
                return Ending(Status.UNKNOWN, reason=reason, error=link)
    return None
