"""One request to an HTTP server, and what is known about it if no reply comes."""

import asyncio
import os
import re
import ssl
import threading
from typing import Any, Literal

import httpx

from unhang.core.durations import format_duration
from unhang.mcp import wire
from unhang.mcp.transport import Failure

_TIMEOUT_STATUSES = (408, 504, 524)
# With these no request will work until a person acts. Any other 4xx is about one request.
_ADVICE = {
    401: "; check the credentials in its headers",
    404: "; check the URL",
    405: "; check the URL (the older HTTP+SSE transport is not supported)",
}


class Post:
    def __init__(self, request: wire.Message) -> None:
        self.request = request
        self.task: asyncio.Task[None] | None = None
        # Once true, nobody waits for its reply.
        self.settled = False
        self._state: Literal["queued", "sent", "withdrawn"] = "queued"
        self._lock = threading.Lock()

    @property
    def sent(self) -> bool:
        return self._state == "sent"

    def is_answered_by(self, message: wire.Message) -> bool:
        """For a message in its own response, where an error with a null id can mean no other request."""
        return message.kind == "response" and (message.id is None or self.request.key in wire.spellings(message.id))

    def withdraw(self) -> bool:
        return self._become("withdrawn")

    async def trace(self, event: str, info: dict[str, Any]) -> None:
        """httpx calls this before the first byte leaves, which is the last moment to keep a withdrawal's promise."""
        if event.endswith("send_request_headers.started") and info["request"].method == b"POST":  # noqa: SIM102
            if not self._become("sent"):
                raise httpx.WriteError("withdrawn")

    def broken(self, error: Exception, server: str) -> Failure:
        if self.sent:
            return self.lost("the connection to the server broke")
        return Failure(self.request.id, "server_down", f"{server} could not be reached ({_cause_of(error)})")

    def lost(self, detail: str) -> Failure:
        return Failure(self.request.id, "connection_lost", detail)

    def unanswered(self, response: httpx.Response) -> Failure:
        """For a response with no reply in it."""
        status = response.status_code
        said = f"the server answered HTTP {status} {httpx.codes.get_reason_phrase(status)}".rstrip()
        if status in _TIMEOUT_STATUSES:
            return Failure(self.request.id, "tool_timeout", said)
        if is_refusal(status) and status >= 400 and status not in _ADVICE:
            return Failure(self.request.id, "turned_away", said + _terms(response))
        if is_refusal(status):
            advice = "; give the URL that it redirects to" if status < 400 else _ADVICE[status]
            return Failure(self.request.id, "server_down", said + advice)
        return self.lost(said if status >= 300 else f"{said} with no MCP reply in it")

    def _become(self, state: Literal["sent", "withdrawn"]) -> bool:
        with self._lock:
            if self._state == "queued":
                self._state = state
            return self._state == state


def is_refusal(status: int) -> bool:
    """Whether the request was turned away. A gateway sends 5xx and 499 after passing it on too, and 303 means done."""
    return 300 <= status < 499 and status not in (303, *_TIMEOUT_STATUSES)


def _terms(response: httpx.Response) -> str:
    """What the server would need to take the request."""
    if wait := re.fullmatch(r"(\d{1,9})|\w{3}, [\w :]{20} GMT", response.headers.get("Retry-After", "")):
        return f"; do not try again for {format_duration(int(wait[1]))}" if wait[1] else f"; wait until {wait[0]}"
    if scope := re.search(r'\bscope="([ !#-\[\]-~]{1,200})"', response.headers.get("WWW-Authenticate", "")):
        return f"; its credentials need the scope {scope[1]}"
    return "; check the credentials in its headers" if response.status_code == httpx.codes.FORBIDDEN else ""


def _cause_of(error: BaseException) -> str:
    """Made from error codes alone: the text of an exception may quote the URL or a header."""
    if isinstance(error, httpx.ConnectTimeout):  # Its causes say only what was being waited for.
        return "no connection was made in time"
    cause: BaseException | None = error
    for _ in range(10):
        if isinstance(cause, ssl.SSLError):
            return f"TLS: {getattr(cause, 'verify_message', None) or cause.reason}"
        if isinstance(cause, OSError) and cause.errno:
            return os.strerror(cause.errno) if cause.errno > 0 else str(cause.strerror)
        if isinstance(cause, BaseExceptionGroup):
            cause = cause.exceptions[0]
        elif cause:
            cause = cause.__cause__ or cause.__context__
    return type(error).__name__
