"""`unhang proxy --listen`: who may ask, and whose request it is. Each host costs a server, so they are bounded."""

import asyncio
import hashlib
import secrets
import sys
import time
from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from unhang.core.problems import UnhangError
from unhang.mcp import wire
from unhang.mcp.http import serving
from unhang.mcp.http.mirror import SESSION, VERSION, Mirror
from unhang.mcp.http.replies import listen, relay
from unhang.mcp.http.streams import Client, SessionClient, StatelessClient
from unhang.mcp.proxy.session import OpenSession

PATH = "/mcp"
BODY_SECONDS = 60.0  # For a request's body to arrive, or it gets HTTP 408.
MAX_CLIENTS = 64
IDLE_SECONDS = 3600.0  # A session that is idle for this long ends, and its id then gets HTTP 404.
# When there is no room, a host that was idle for this long gives up its place. Its calls' grace is over by then.
EVICT_SECONDS = 120.0
SWEEP_SECONDS = 60.0

# Behind a reverse proxy all hosts have one address, and only these tell its users apart.
_TELLING_HEADERS = ("Authorization", "X-Forwarded-For", "X-Forwarded-User")


class Refusal(Exception):
    def __init__(self, status: int, text: str, code: int = wire.INVALID_REQUEST, id: object = None) -> None:
        headers = {401: {"WWW-Authenticate": "Bearer"}, 405: {"Allow": "POST"}}.get(status)
        self.response = Response(wire.error(id, code, text).raw, status, headers, "application/json")


class App:
    def __init__(self, open_session: OpenSession, token: str | None, local: bool) -> None:
        self._clients: dict[Hashable, Client] = {}  # By session id, or by what tells stateless hosts apart.
        self._closing: set[asyncio.Task[None]] = set()
        self._open_session = open_session
        self._token = token
        self._local = local
        self._mirror = Mirror()

    @asynccontextmanager
    async def while_serving(self, url: str) -> AsyncIterator[None]:
        print(f"Serving MCP at {url}{PATH}", file=sys.stderr, flush=True)
        sweeper = asyncio.create_task(self._sweep())
        yield
        sweeper.cancel()
        self._drop(*self._clients)  # This ends the open streams, which uvicorn would wait for.
        await asyncio.gather(*self._closing)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive, send)
        try:
            self._check_access(request)
            if request.method == "POST":
                await self._post(request, send)
            else:
                await self._get_or_delete(request, send)
        except Refusal as refusal:
            await refusal.response(scope, receive, send)
        except ClientDisconnect:
            pass

    def _check_access(self, request: Request) -> None:
        if objection := serving.objection_to(request.headers, self._local):
            raise Refusal(403, objection)
        if self._token and not serving.is_token(serving.bearer(request.headers), self._token):
            raise Refusal(401, "Send the proxy's token in the header Authorization: Bearer TOKEN.")
        if request.scope["path"].rstrip("/") != PATH:
            raise Refusal(404, f"The MCP endpoint is at {PATH}.")

    async def _get_or_delete(self, request: Request, send: Send) -> None:
        stateless = request.headers.get(VERSION, wire.SESSION_VERSIONS[0]) not in wire.SESSION_VERSIONS
        if request.method not in ("GET", "DELETE") or SESSION not in request.headers or stateless:
            raise Refusal(405, "Without a session, only POST is served.")
        client = self._client_of(request)
        if request.method == "DELETE":
            self._drop(request.headers[SESSION])
            await Response()(request.scope, request.receive, send)
        else:
            await listen(request, send, client)

    async def _post(self, request: Request, send: Send) -> None:
        messages, batch = await _read_messages(request)
        first = messages[0]
        version = request.headers.get(VERSION)
        if first.modern or (
            version not in (None, *wire.SESSION_VERSIONS)
            and first.method != "initialize"
            and SESSION not in request.headers
        ):
            await self._post_stateless(request, send, first, batch)
        elif first.method == "initialize" and not batch:
            await self._initialize(request, send, first)
        else:
            await relay(request, send, self._client_of(request), messages, batch=batch)

    async def _initialize(self, request: Request, send: Send, message: wire.Message) -> None:
        session = secrets.token_urlsafe(24)
        client = await self._open(session, message)
        try:
            await relay(request, send, client, [message], headers={SESSION: session})
        finally:
            if not (isinstance(client, SessionClient) and client.version):
                self._drop(session)

    async def _post_stateless(self, request: Request, send: Send, message: wire.Message, batch: bool) -> None:
        if batch or message.kind == "response":
            raise Refusal(400, "A stateless POST holds one request or one notification.")
        if message.kind == "request":
            if not message.modern or wire.CAPABILITIES_KEY not in message.meta:
                text = f"params._meta must hold {wire.VERSION_KEY} and {wire.CAPABILITIES_KEY}."
                raise Refusal(400, text, wire.INVALID_PARAMS, message.id)
            if error := self._mirror.mismatch(message, request.headers):
                await Response(error.raw, 400, media_type="application/json")(request.scope, request.receive, send)
                return
        key = _host_behind(request, message)
        if message.kind == "request" or key in self._clients:
            await relay(request, send, await self._open(key, message), [message])
        else:
            await Response(status_code=202)(request.scope, request.receive, send)

    async def _open(self, key: Hashable, first: wire.Message) -> Client:
        if key not in self._clients:
            if len(self._clients) >= MAX_CLIENTS:
                self._drop(*self._idle_for(EVICT_SECONDS)[:1])
            if len(self._clients) >= MAX_CLIENTS:
                text = f"The proxy serves {MAX_CLIENTS} hosts already. End a session, or try again later."
                raise Refusal(503, text, wire.OVERLOADED, first.id)
            opener = self._open_session
            self._clients[key] = StatelessClient(opener, self._mirror) if first.modern else SessionClient(opener)
        client = self._clients[key]
        try:
            await client.opened()  # One that was there may still be starting its server, and may fail to.
        except UnhangError as error:
            self._drop(key)
            raise Refusal(502, str(error), wire.UPSTREAM_FAILED, first.id) from None
        return client

    def _client_of(self, request: Request) -> SessionClient:
        if SESSION not in request.headers:
            raise Refusal(400, f"The header {SESSION} is missing. Send initialize first.")
        client = self._clients.get(request.headers[SESSION])
        if not isinstance(client, SessionClient):
            raise Refusal(404, "This session has ended. Send initialize for a new one.")
        if request.headers.get(VERSION) not in (None, client.version, *wire.SESSION_VERSIONS):
            raise Refusal(400, f"The header {VERSION} names a version that this session does not speak.")
        return client

    def _drop(self, *keys: Hashable) -> None:
        for key in self._clients.keys() & keys:
            task = asyncio.create_task(self._clients.pop(key).close())
            self._closing.add(task)
            task.add_done_callback(self._closing.discard)

    async def _sweep(self) -> None:
        while True:
            await asyncio.sleep(SWEEP_SECONDS)
            self._drop(*self._idle_for(IDLE_SECONDS))

    def _idle_for(self, seconds: float) -> list[Hashable]:
        """The longest idle first. A host with a stream open is not idle."""
        since = {key: client.idle_since for key, client in self._clients.items() if not client.streams}
        return sorted((key for key in since if time.monotonic() - since[key] >= seconds), key=since.__getitem__)


def _host_behind(request: Request, message: wire.Message) -> Hashable:
    """The stateless revision has no sessions, so this is all that sets one host apart from another."""
    info = wire.member(message.meta, wire.CLIENT_KEY)
    headers = [request.headers.get(name) for name in _TELLING_HEADERS]
    return hashlib.sha256(wire.encode([request.client and request.client.host, info, headers])).digest()


async def _read_messages(request: Request) -> tuple[list[wire.Message], bool]:
    """The messages in a POST, and whether they came as a batch."""
    if not request.headers.get("Content-Type", "").lower().startswith("application/json"):
        raise Refusal(415, "Send the header Content-Type: application/json.")
    body = wire.Body()
    try:
        async with asyncio.timeout(BODY_SECONDS):
            async for chunk in request.stream():
                body.add(chunk)
                if body.overflowed:
                    break
    except TimeoutError:
        raise Refusal(408, f"The message did not arrive within {BODY_SECONDS:g} s.") from None
    parsed, messages = body.parse(), []
    for item in wire.items_of(parsed):
        if isinstance(item, wire.Invalid):
            status = 413 if item.code == wire.TOO_LARGE else 400
            raise Refusal(status, f"The message {item.problem}.", item.code, item.id)
        messages.append(item)
    return messages, isinstance(parsed, list)
