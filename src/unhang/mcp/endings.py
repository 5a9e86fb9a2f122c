"""What a server's reply, or the lack of one, proves about a tool call. For the proxy and `guard_session`."""

from unhang.core.ending import Ending
from unhang.core.signs import doubt_in
from unhang.core.status import Reason, Status
from unhang.mcp import results, wire
from unhang.mcp.credentials import Credentials
from unhang.mcp.transport import Failure
from unhang.mcp.wire import Json, Message


def ending_of(reply: Message, credentials: Credentials, *, awaited: bool) -> Ending:
    """The reply is the ending's value, so that whoever gets the outcome has it whole."""
    if (error := reply.error) is None:
        return ending_of_result(reply.result, reply, credentials, awaited=awaited)
    text = credentials.hide_in(str(error.get("message")))
    return ending_of_error(text, doubt_in(text, error.get("code")), reply)


def ending_of_result(result: Json, value: object, credentials: Credentials, *, awaited: bool = True) -> Ending:
    if results.asks_for_input(result):
        # Nothing is done until the host comes back with the input. If it has left, its repeat must start afresh.
        return Ending(Status.OK if awaited else Status.FAILED, value, text="It asked for input.", interim=True)
    if results.task_in(result):
        return Ending(Status.OK, value, text=f"Accepted as a task: {_json(result)}", interim=True)
    text = results.text_of(result) if results.is_all_text(result) else _json(result)
    if result.get("isError") is not True:
        return Ending(Status.OK, value, text=text)
    return ending_of_error(credentials.hide_in(text), results.doubt_about_result(result), value)


def ending_of_error(text: str, doubt: Reason | None, value: object = None) -> Ending:
    if doubt is None:
        return Ending(Status.FAILED, value, detail=text, text=text)
    return Ending(Status.UNKNOWN, value, doubt, detail=f"The server said: {text}", text=text)


def ending_of_failure(failure: Failure, *, server_is_down: bool) -> Ending:
    if failure.reason == "server_down":
        return never_sent(failure.detail)
    if failure.reason == "turned_away":
        return Ending(Status.FAILED, detail=f"{_sentence(failure.detail)} Nothing was done.")
    detail = _sentence(failure.detail) + (f" {results.Health.GONE}" if server_is_down else "")
    return Ending(Status.UNKNOWN, reason=Reason(failure.reason), detail=detail)


def never_sent(clause: str) -> Ending:
    return Ending(Status.REFUSED, reason=Reason.SERVER_DOWN, detail=_sentence(clause))


def _sentence(clause: str) -> str:
    return f"{clause[:1].upper()}{clause[1:]}."


def _json(value: object) -> str:
    return wire.encode(value).decode()
