"""`unhang proxy --listen`: serves Streamable HTTP until it is told to stop."""

import asyncio
import os
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.util import find_spec

from unhang.core.problems import UnhangError, missing_extra
from unhang.mcp.http import serving
from unhang.mcp.http.endpoint import is_loopback
from unhang.mcp.transport import OpenSession

TOKEN_VARIABLE = "UNHANG_TOKEN"


def serve(address: str, open_session: OpenSession) -> None:
    """Blocks until SIGINT or SIGTERM, and closes every session before it returns."""
    host, port = serving.parse_address(address)
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if not token and not is_loopback(host):
        raise UnhangError(
            f"Anyone who can reach {host} could use the server's tools. "
            f"Set {TOKEN_VARIABLE} to a long random secret, which hosts then send as a bearer token."
        )
    if not (find_spec("starlette") and find_spec("uvicorn")):
        raise missing_extra("--listen", "web")
    from unhang.mcp.http.app import PATH, App

    app = App(open_session, token, is_loopback(host))

    @asynccontextmanager
    async def while_serving(url: str) -> AsyncIterator[None]:
        print(f"Serving MCP at {url}{PATH}", file=sys.stderr, flush=True)
        sweeper = asyncio.create_task(app.clients.sweep())
        yield
        sweeper.cancel()
        await app.clients.close()  # This ends the open streams, which uvicorn would wait for.

    serving.run(app, host, port, while_serving)
