"""What our HTTP servers share: where they listen, whom they answer, and how they start and stop."""

import hmac
import re
import signal
import socket
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING

from unhang.core.problems import UnhangError
from unhang.mcp.http.endpoint import Headers, host_in, is_loopback

if TYPE_CHECKING:
    from starlette.types import ASGIApp

MAX_CONNECTIONS = 1000
SHUTDOWN_SECONDS = 2

# Entered with the server's URL once it takes connections, and left when it is told to stop.
WhileServing = Callable[[str], AbstractAsyncContextManager[None]]


def parse_address(address: str) -> tuple[str, int]:
    match = re.fullmatch(r"(?:\[(.+)\]:|([^:]*):)?([0-9]{1,5})", address.strip())
    if not match or int(match[3]) > 65535:
        raise UnhangError("--listen takes a port or HOST:PORT, such as 8000, 0.0.0.0:8000 or [::1]:8000.")
    return (match[1] or match[2] or "127.0.0.1").lower(), int(match[3])


def objection_to(headers: Headers, local: bool) -> str | None:
    """Why a request to an MCP endpoint looks like a web page's, if it does."""
    if not is_own_host(headers, local):
        return "This server answers only to localhost."
    if (origin := headers.get("Origin")) is not None and not is_loopback(host_in(origin)):
        return "Web pages of other origins may not use this server."
    return None


def is_own_host(headers: Headers, local: bool) -> bool:
    # A web page can reach loopback under a name of its own (DNS rebinding). Elsewhere we cannot know our names,
    # and the token, which such a page lacks, keeps it out.
    host = host_in(f"//{headers.get('Host') or ''}")
    return bool(host) and (not local or is_loopback(host))


def bearer(headers: Mapping[str, str]) -> str:
    scheme, _, token = headers.get("Authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def is_token(given: str, token: str) -> bool:
    return bool(token) and hmac.compare_digest(given.encode(), token.encode())


def run(app: "ASGIApp", host: str, port: int, while_serving: WhileServing) -> None:
    """Blocks until SIGINT or SIGTERM."""
    import uvicorn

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
            async with while_serving(f"http://{shown}:{listening.getsockname()[1]}"):
                await super().main_loop()

    with _bind(host, port) as listening:
        server = Server(config)
        # Once it has stopped, uvicorn passes the signal on to the handler it found, and our caller has yet to clean up.
        for number in signal.SIGINT, signal.SIGTERM:
            signal.signal(number, server.handle_exit)
        server.run([listening])


def _bind(host: str, port: int) -> socket.socket:
    try:
        listening = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise UnhangError(f"Cannot listen on {host}, port {port}: {cause}. Give --listen another address.") from None
    # Connections inherit this. asyncio sets it only on sockets of its own, and without it each reply waits 40 ms.
    listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listening
