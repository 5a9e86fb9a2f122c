"""Puts a proxy together for one server."""

import logging
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial

from msgspec import Struct

from unhang.config import Config
from unhang.guard import Guard
from unhang.mcp.credentials import Credentials
from unhang.mcp.pipes import Outlet
from unhang.mcp.proxy import naming
from unhang.mcp.proxy.session import Session
from unhang.mcp.proxy.settings import Settings
from unhang.mcp.proxy.stdio_host import StdioHost
from unhang.mcp.stdio import StdioUpstream
from unhang.mcp.transport import Connect
from unhang.runners.tree import Tree

# What the server and we log waits for a slow reader up to this size. More is dropped, so that neither is held up.
MAX_UNREAD_LOG = 8 * 1024 * 1024
LOG_PATIENCE = 0.5

_stderr = Outlet(2, limit=MAX_UNREAD_LOG)


class Server(Struct, frozen=True):
    name: str
    scope: str
    run_key: str
    connect: Connect
    credentials: Credentials
    # The host in its URL, if it has one.
    address: str | None = None


def child(name: str | None, command: Sequence[str], env: Mapping[str, str], started: list[Tree]) -> Server:
    name = name or naming.command_name(command)
    scope = naming.command_scope(name, command, env)
    connect = partial(StdioUpstream, command, env=env, stderr=_stderr.put, started=started)
    return Server(name, scope, naming.run_key(scope, env), connect, Credentials.of_command(command, env))


def remote(name: str | None, url: str, headers: Sequence[str]) -> Server:
    # httpx does without its own command line if that cannot be imported, and it is a third of httpx's start.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    from unhang.mcp.http.endpoint import Endpoint
    from unhang.mcp.http.upstream import HttpUpstream

    endpoint = Endpoint.parse(url, headers)
    name = name or endpoint.host
    scope = naming.scope(name, endpoint.url, endpoint.headers)
    credentials = Credentials.of_url(endpoint.url, endpoint.headers)
    return Server(name, scope, naming.run_key(scope, None), partial(HttpUpstream, endpoint), credentials, endpoint.host)


def run(
    config: Config,
    server: Server,
    listen: str | None,
    resolve_tool: bool,
    around: Callable[[Guard], AbstractContextManager[object]],
) -> None:
    """Returns once the host has gone, or we are told to stop. `around` is entered meanwhile."""
    logging.getLogger("unhang").addHandler(_LogWithoutBlocking())
    settings = Settings.of(
        config,
        server.name,
        server.scope,
        resolve_tool=resolve_tool,
        run_key=server.run_key if listen is None else None,
        credentials=server.credentials,
        address=server.address,
    )
    guard = Guard(config)
    open_session = partial(Session, guard, settings, server.connect)
    try:
        with around(guard):
            if listen is None:
                StdioHost(open_session).serve()
            else:
                from unhang.mcp.http.listener import serve

                serve(listen, open_session)
    finally:
        guard.close(wait=0)
        _stderr.flush(LOG_PATIENCE)


class _LogWithoutBlocking(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _stderr.put(f"unhang: {record.getMessage()}\n".encode(errors="backslashreplace"))
