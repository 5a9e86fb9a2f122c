"""`unhang proxy --listen`: serves Streamable HTTP until it is told to stop."""

import asyncio
import os
import re
import signal
import socket
import sys

from unhang.core.problems import UnhangError, missing_extra
from unhang.mcp.http.endpoint import is_loopback
from unhang.mcp.transport import OpenSession

TOKEN_VARIABLE = "UNHANG_TOKEN"
MAX_CONNECTIONS = 1000
SHUTDOWN_SECONDS = 2


def serve(address: str, open_session: OpenSession) -> None:
    """Blocks until SIGINT or SIGTERM, and closes every session before it returns."""
    host, port = _parse_address(address)
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if not token and not is_loopback(host):
        raise UnhangError(
            f"Anyone who can reach {host} could use the server's tools. "
            f"Set {TOKEN_VARIABLE} to a long random secret, which hosts then send as a bearer token."
        )
    try:
        import uvicorn

        from unhang.mcp.http.app import PATH, App
    except ImportError:
        raise missing_extra("--listen", "web") from None

    app = App(open_session, token, is_loopback(host))
    config = uvicorn.Config(
        app,
        interface="asgi3",
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        limit_concurrency=MAX_CONNECTIONS,
        timeout_graceful_shutdown=SHUTDOWN_SECONDS,
    )

    class Server(uvicorn.Server):
        async def main_loop(self) -> None:
            shown = f"[{host}]" if ":" in host else host
            print(f"Serving MCP at http://{shown}:{listening.getsockname()[1]}{PATH}", file=sys.stderr, flush=True)
            sweeper = asyncio.create_task(app.clients.sweep())
            await super().main_loop()
            sweeper.cancel()
            await app.clients.close()  # This ends the open streams, which uvicorn would wait for.

    with _bind(host, port) as listening:
        server = Server(config)
        # Once it has stopped, uvicorn passes the signal on to the handler it found, and our caller has yet to clean up.
        for number in signal.SIGINT, signal.SIGTERM:
            signal.signal(number, server.handle_exit)
        server.run([listening])


def _parse_address(address: str) -> tuple[str, int]:
    match = re.fullmatch(r"(?:\[(.+)\]:|([^:]*):)?([0-9]{1,5})", address.strip())
    if not match or int(match[3]) > 65535:
        raise UnhangError("--listen takes a port or HOST:PORT, such as 8000, 0.0.0.0:8000 or [::1]:8000.")
    return (match[1] or match[2] or "127.0.0.1").lower(), int(match[3])


def _bind(host: str, port: int) -> socket.socket:
    try:
        listening = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise UnhangError(f"Cannot listen on {host}, port {port}: {cause}. Give --listen another address.") from None
    # Connections inherit this. asyncio sets it only on sockets of its own, and without it each reply waits 40 ms.
    listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listening
