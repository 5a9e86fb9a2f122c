"""Inside an MCP server, each client's calls are a run of their own, so that none gets another's result.

A server's tools know nothing of their client, and the official SDK keeps the request in no context variable. So once
the program has imported the SDK, we wrap the method that every request goes through. FastMCP is built on it.

If the SDK is imported after the guard is made, the client of the very first request cannot fetch its late result. On
the SDK's 1.x, a reply gets no note of a late result or a loop.
"""

import functools
import logging
import os
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from msgspec.structs import replace

from unhang.agents.run import AgentRun, Labels, current_run, enclosing_labels
from unhang.agents.runs import Services
from unhang.core.ending import Ending
from unhang.core.identity import salted
from unhang.core.outcome import Outcome
from unhang.core.status import Status
from unhang.runners.context import current

AGENT = "mcp-client"
MOST_USERS = 1000  # One that is forgotten keeps its run's id, and loses only its memory of loops.

_REPORT_PROGRESS = (
    ("mcp.server.mcpserver.context", "Context"),
    ("mcp.server.fastmcp.server", "Context"),  # Of the SDK's 1.x.
    ("fastmcp.server.context", "Context"),
)

log = logging.getLogger("unhang")


class _ClientRun(AgentRun):
    def before_call(self, call: Any) -> Ending | None:
        if (request := _request.get()) and call.parent is None and call.policy.mode != "observe":
            call.finishers += (functools.partial(setattr, request, "last"),)
        return super().before_call(call)


class _Client:
    def __init__(self, run_id: str | None = None) -> None:
        self._run_id = run_id or os.urandom(8).hex()
        self._runs: dict[Services, _ClientRun] = {}

    def run(self, services: Services) -> AgentRun:
        if (run := self._runs.get(services)) is None:
            run = _ClientRun(services, AGENT, self._run_id)
            run.labels = replace(run.labels, named=False)  # A client comes and goes, so its blocks must lapse.
        return self._runs.setdefault(services, run)


class _Request:
    def __init__(self, client: _Client) -> None:
        self.client = client
        self.last: Outcome | None = None


_request: ContextVar[_Request | None] = ContextVar("unhang_mcp_request", default=None)
_is_wrapped = False


def run_of_caller(services: Services) -> AgentRun | None:
    """That of the enclosing `guard.agent` block, or of the MCP client whose request is being served."""
    run, request = current_run.get(), _request.get()
    if request is not None:
        return run or request.client.run(services)
    if not _is_wrapped and "mcp.server" in sys.modules:
        notice_servers()
    return run


def labels_of_caller(services: Services) -> Labels | None:
    run = run_of_caller(services)
    return run.labels if run else enclosing_labels()


def notice_servers() -> None:
    """Does nothing until the program has imported the SDK."""
    global _is_wrapped
    server = getattr(sys.modules.get("mcp.server"), "Server", None)
    if _is_wrapped or server is None:
        return
    _is_wrapped = True
    runner = getattr(sys.modules.get("mcp.server.runner"), "ServerRunner", None)
    if not (_wrap(runner, "_compose_server_middleware", _around_chain) or _wrap(server, "_handle_request", _around_1x)):
        log.warning(
            "With this version of the MCP SDK, unhang cannot tell a server's clients apart. "
            "In a server, put each tool's calls inside `with guard.agent(name, run=SESSION_ID)`."
        )


def _wrap(owner: object, name: str, around: Callable[[Any], Any]) -> bool:
    if (method := getattr(owner, name, None)) is not None and not hasattr(method, "_unhang_wraps"):
        wrapper = functools.wraps(method)(around(method))
        wrapper._unhang_wraps = True  # type: ignore[attr-defined]
        setattr(owner, name, wrapper)
    return method is not None


def _around_chain(compose: Callable[..., Any]) -> Callable[..., Any]:
    async def serve(handle: Callable[[Any], Awaitable[Any]], context: Any) -> Any:
        with _serving(_channel_of(context), getattr(context, "request", None)) as request:
            return _explained(await handle(context), request.last)

    return lambda *args, **kwargs: functools.partial(serve, compose(*args, **kwargs))


def _around_1x(handle: Callable[..., Awaitable[Any]]) -> Callable[..., Any]:
    async def serve(server: Any, message: Any, asked: Any, session: Any, *args: Any, **kwargs: Any) -> Any:
        http = getattr(getattr(message, "message_metadata", None), "request_context", None)
        with _serving(None if getattr(session, "_stateless", False) else session, http):
            return await handle(server, message, asked, session, *args, **kwargs)

    return serve


def _around_progress(report: Callable[..., Awaitable[None]]) -> Callable[..., Any]:
    async def note_and_report(
        context: Any, progress: float, total: float | None = None, *more: Any, **named: Any
    ) -> None:
        message = more[0] if more else named.get("message")
        current().progress(message or (f"{progress} of {total}" if total else str(progress)))
        await report(context, progress, total, *more, **named)

    return note_and_report


@contextmanager
def _serving(channel: object, http: Any) -> Iterator[_Request]:
    for module, name in _REPORT_PROGRESS:  # FastMCP may have been imported after the SDK.
        _wrap(getattr(sys.modules.get(module), name, None), "report_progress", _around_progress)
    request = _Request(_client_of(channel, http))
    around_server = current_run.get()  # A `guard.agent` block that all clients are inside must not make them one run.
    tokens = _request.set(request), current_run.set(around_server and request.client.run(around_server._services))
    try:
        yield request
    finally:
        with suppress(ValueError):  # An abandoned coroutine is closed in some other context.
            _request.reset(tokens[0])
            current_run.reset(tokens[1])


def _channel_of(context: Any) -> object:
    """An object that lasts while the client stays connected. Since 2026-07-28 there is none over HTTP."""
    with suppress(AttributeError):
        if context.session._connection.has_standalone_channel:
            return context.session._connection.outbound
        if context.request is None:  # A client in this process.
            return context.session._request_outbound._inner.transport
    return None


def _client_of(channel: object, http: Any) -> _Client:
    """Where nothing shows that two requests come from one client, they count as two clients'."""
    if hasattr(channel, "__dict__"):
        return vars(channel).setdefault("_unhang_client", _Client())  # type: ignore[no-any-return]
    if (token := getattr(getattr(http, "scope", {}).get("user"), "access_token", None)) is None:
        return _Client()
    claims = getattr(token, "claims", None) or {}
    user = getattr(token, "subject", None) or claims.get("sub") or token.token
    return _user(salted(b"", ascii((claims.get("iss"), token.client_id, user))))


@functools.lru_cache(maxsize=MOST_USERS)
def _user(digest: str) -> _Client:
    return _Client(digest)


def _explained(result: Any, last: Outcome | None) -> Any:
    """Adds what the decorator cannot say. The SDK hides an exception's text, and a bare "Error" invites a repeat."""
    if last is None or type(result) is not dict or "content" not in result:
        return result
    text = last.note
    is_hidden = result.get("isError") and (last.repeat_of or last.id) not in str(result["content"])
    if last.status in (Status.UNKNOWN, Status.REFUSED) and (is_hidden or last.running):
        text = replace(last, diagnosis=None, detail=None, value=None, partial=None).for_model()  # Those stay private.
    return {**result, "content": [*result["content"], {"type": "text", "text": text}]} if text else result
