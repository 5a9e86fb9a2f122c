"""Answers a host's HTTP request, as a stream of events or as plain JSON."""

import asyncio
import contextlib

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Send

from unhang.mcp import wire
from unhang.mcp.http import events
from unhang.mcp.http.mirror import status_of
from unhang.mcp.http.streams import Client, StatelessClient, Stream

KEEP_ALIVE_SECONDS = 15.0

_EVENT_HEADERS = {"Content-Type": events.CONTENT_TYPE, "Cache-Control": "no-cache", "X-Accel-Buffering": "no"}


async def relay(
    request: Request,
    send: Send,
    client: Client,
    messages: list[wire.Message],
    batch: bool = False,
    headers: dict[str, str] | None = None,
) -> None:
    asks = any(message.kind == "request" for message in messages)
    stream = Stream(takes_events=asks and events.CONTENT_TYPE in request.headers.get("Accept", "").lower())
    async with Reply(request, send, client, stream) as reply:
        await client.post(messages, stream)
        stateless = isinstance(client, StatelessClient)
        if (stream.takes_events and not stateless) or await reply.needs_events():
            await reply.stream(headers or {})
            return
        replies = stream.take()
        kind = "application/json" if replies else None
        response = Response(wire.joined(replies, batch), status_of(replies, stateless), headers, kind)
        await response(request.scope, request.receive, send)


class Reply:
    """Sends what a stream is given, and notices when the host hangs up."""

    def __init__(self, request: Request, send: Send, client: Client, stream: Stream) -> None:
        self._request, self._send, self._client, self._stream = request, send, client, stream

    async def __aenter__(self) -> "Reply":
        self._hang_up = asyncio.create_task(self._end_on_hang_up())
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self._hang_up.cancel()
        self._stream.end()
        self._client.detach(self._stream)

    async def needs_events(self) -> bool:
        """Holds the status back until there is something to say, as a stateless error may need a 4xx."""
        stream = self._stream
        while not stream.ended and not (stream.takes_events and stream.queue):
            if not await self._changed() and stream.takes_events:
                return True
        only_replies = bool(stream.queue) and all(message.kind == "response" for message in stream.queue)
        return stream.takes_events and not (stream.ended and only_replies)

    async def stream(self, headers: dict[str, str]) -> None:
        raw = [(name.lower().encode(), value.encode()) for name, value in (_EVENT_HEADERS | headers).items()]
        await self._send({"type": "http.response.start", "status": 200, "headers": raw})
        while True:
            self._stream.changed.clear()
            more = not self._stream.ended
            body = b"".join(map(events.encode_event, self._stream.take())) or events.KEEP_ALIVE
            await self._send({"type": "http.response.body", "body": body, "more_body": more})
            if not more:
                return
            await self._changed()

    async def _changed(self) -> bool:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(KEEP_ALIVE_SECONDS):
                await self._stream.changed.wait()
        changed = self._stream.changed.is_set()
        self._stream.changed.clear()
        return changed

    async def _end_on_hang_up(self) -> None:
        while (await self._request.receive())["type"] != "http.disconnect":
            pass
        self._stream.end()
