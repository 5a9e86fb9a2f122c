"""The two generations of the official SDK behind one face. Every private name of theirs that we use is here."""

import asyncio
import contextlib
import math
from collections.abc import Awaitable, Callable, Mapping
from datetime import timedelta
from typing import Any

from unhang.mcp.wire import STATELESS_VERSION, Json

CANCEL_SECONDS = 1
CLOSING_SECONDS = 30

# Neither SDK can be told "no timeout" for one request, since None means the session's.
_NEVER = timedelta(days=3650)


class Sdk2:
    def __init__(self, session: Any) -> None:
        self.session = session

    @property
    def closed(self) -> bool:
        return getattr(getattr(self.session, "_dispatcher", None), "_closed", False)

    @property
    def server_name(self) -> str:
        return getattr(getattr(self.session, "server_info", None), "name", "")

    def read_timeout(self, of_call: float | timedelta | None) -> float:
        """The seconds that the SDK would wait for a call."""
        limit = getattr(self.session, "_session_read_timeout_seconds", None) if of_call is None else of_call
        if limit is None:
            return math.inf
        return limit.total_seconds() if isinstance(limit, timedelta) else float(limit)

    async def call_tool(self, client: Any, name: str, arguments: Json | None, options: Mapping[str, Any]) -> Any:
        """Waits for as long as it takes. Cancelling it tells the server."""
        return await client.call_tool(name, arguments, read_timeout_seconds=_NEVER.total_seconds(), **options)

    async def list_tools(self, cursor: str | None) -> Json:
        from mcp import types

        params = None if cursor is None else types.PaginatedRequestParams(cursor=cursor)
        return to_wire(await self.session.list_tools(params=params))

    async def probe(self) -> None:
        if (self.session.protocol_version or "") >= STATELESS_VERSION:  # It has no ping.
            await self.session.send_discover(self.session.protocol_version)
        else:
            await self.session.send_ping()

    def around_elicitation(self, block: Callable[[], contextlib.AbstractContextManager[object]]) -> None:
        """Has the session enter `block()` whenever the server asks a person something."""
        ask: Callable[..., Awaitable[object]] | None = getattr(self.session, "_elicitation_callback", None)
        # Replacing the default would tell the server that there is a person to ask.
        if ask is None or getattr(ask, "__name__", "") == "_default_elicitation_callback":
            return

        async def ask_inside_block(*args: object, **kwargs: object) -> object:
            with block():
                return await ask(*args, **kwargs)

        self.session._elicitation_callback = ask_inside_block


class Sdk1(Sdk2):
    def __init__(self, session: Any) -> None:
        super().__init__(session)
        session._exit_stack.callback(self._discard_last_words)

    @property
    def closed(self) -> bool:
        return getattr(self.session._write_stream, "_closed", False)

    async def call_tool(self, client: Any, name: str, arguments: Json | None, options: Mapping[str, Any]) -> Any:
        # The SDK takes this id before it first waits, so no other request can get in between.
        request_id = self.session._request_id
        try:
            return await client.call_tool(name, arguments, read_timeout_seconds=_NEVER, **options)
        except asyncio.CancelledError:
            with contextlib.suppress(Exception):  # The session is closed, or the server has stopped reading.
                await asyncio.wait_for(self._send_cancel(request_id), CANCEL_SECONDS)
            raise

    async def probe(self) -> None:
        # Over HTTP, a request to a dead server raises out of the caller's `async with`, but a notification only
        # closes the session, and is sent before anything that follows it. Servers ignore this one.
        await self._send_cancel("unhang-probe")
        await self.session.send_ping()

    def _discard_last_words(self) -> None:
        # The stdio transport raises out of the caller's `async with` if a message comes once the session has stopped
        # reading. Late results, progress and the echo of a cancel do just that.
        if not self.closed:
            self._discarding = asyncio.create_task(_discard(self.session._read_stream.clone()))

    async def _send_cancel(self, request_id: int | str) -> None:
        from mcp import types

        cancel = {"method": "notifications/cancelled", "params": {"requestId": request_id}}
        wrapper: Any = types.ClientNotification
        await self.session.send_notification(wrapper.model_validate(cancel))


async def _discard(stream: Any) -> None:
    with stream, contextlib.suppress(TimeoutError):
        async with asyncio.timeout(CLOSING_SECONDS):
            async for _ in stream:
                pass


def sdk_for(session: Any) -> Sdk2:
    return Sdk1(session) if hasattr(session, "_request_id") else Sdk2(session)


def to_wire(model: Any) -> Json:
    wire: Json = model.model_dump(by_alias=True, mode="json", exclude_unset=True)
    return wire


def tool_result(wire: Json) -> Any:
    from mcp import types

    return types.CallToolResult.model_validate(wire)


def rpc_error(error: BaseException) -> tuple[int, str] | None:
    """The code and message, if this is the SDK's exception for a JSON-RPC error."""
    if any(base.__name__ in ("McpError", "MCPError") for base in type(error).__mro__):
        data = vars(error)["error"]
        return data.code, data.message
    return None


def rejected_result(error: BaseException) -> bool:
    """Whether the server answered with success, and the SDK then found fault with its structured content."""
    phrases = ("has an output schema but", "Invalid structured content returned by", "Invalid schema for tool")
    return type(error) is RuntimeError and any(phrase in str(error) for phrase in phrases)


def lost_in_transit(code: int, message: str) -> bool:
    """Whether the SDK made this error up for want of an answer. Servers use the same codes, so its words decide."""
    match code:
        case -32000:
            return message.startswith(("Connection closed", "SSE stream"))
        case -32603:  # Any HTTP error with no JSON-RPC body, such as a gateway's 502 or 504.
            return message == "Server returned an error response"
        case -32600:
            return message.startswith(("Unexpected content type", "server answered a request with 202"))
        case -32700:
            return message.startswith(("Failed to parse SSE message", "Failed to parse JSON response"))
    return False
