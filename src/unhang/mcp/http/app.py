"""The ASGI application behind `--listen`: who may ask, and whose request it is."""

import asyncio
import hashlib
import secrets
from collections.abc import Hashable

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from unhang.core.problems import UnhangError
from unhang.mcp import wire
from unhang.mcp.http import host_table, serving
from unhang.mcp.http.mirror import SESSION, VERSION, Mirror
from unhang.mcp.http.replies import Reply, relay
from unhang.mcp.http.streams import Client, SessionClient, StatelessClient, Stream
from unhang.mcp.transport import OpenSession

PATH = "/mcp"
BODY_SECONDS = 60.0

# Behind a reverse proxy all hosts have one address, and only these tell its users apart.
_TELLING_HEADERS = ("Authorization", "X-Forwarded-For", "X-Forwarded-User")


class Refusal(Exception):
    def __init__(self, status: int, text: str, code: int = wire.INVALID_REQUEST, id: object = None) -> None:
        headers = {401: {"WWW-Authenticate": "Bearer"}, 405: {"Allow": "POST"}}.get(status)
        self.response = Response(wire.error(id, code, text).raw, status, headers, "application/json")


class App:
    def __init__(self, open_session: OpenSession, token: str | None, local: bool) -> None:
        self.clients = host_table.HostTable()
        self._open_session = open_session
        self._token = token
        self._local = local
        self._mirror = Mirror()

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
            self.clients.drop(request.headers[SESSION])
            await Response()(request.scope, request.receive, send)
            return
        stream = Stream()
        client.listen(stream)
        async with Reply(request, send, client, stream) as reply:
            await reply.stream({})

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
                self.clients.drop(session)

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
        if message.kind == "request" or self.clients.get(key, StatelessClient):
            await relay(request, send, await self._open(key, message), [message])
        else:
            await Response(status_code=202)(request.scope, request.receive, send)

    async def _open(self, key: Hashable, first: wire.Message) -> Client:
        def make() -> Client:
            return (
                StatelessClient(self._open_session, self._mirror) if first.modern else SessionClient(self._open_session)
            )

        try:
            # One that is there may still be starting its server for an earlier request, and may fail to.
            client = self.clients.get(key, StatelessClient) or self.clients.add(key, make)
            await client.opened()
        except host_table.Full:
            text = f"The proxy serves {host_table.MAX_CLIENTS} hosts already. End a session, or try again later."
            raise Refusal(503, text, wire.OVERLOADED, first.id) from None
        except UnhangError as error:
            self.clients.drop(key)
            raise Refusal(502, str(error), wire.UPSTREAM_FAILED, first.id) from None
        return client

    def _client_of(self, request: Request) -> SessionClient:
        if SESSION not in request.headers:
            raise Refusal(400, f"The header {SESSION} is missing. Send initialize first.")
        client = self.clients.get(request.headers[SESSION], SessionClient)
        if not client:
            raise Refusal(404, "This session has ended. Send initialize for a new one.")
        if request.headers.get(VERSION) not in (None, client.version, *wire.SESSION_VERSIONS):
            raise Refusal(400, f"The header {VERSION} names a version that this session does not speak.")
        return client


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
