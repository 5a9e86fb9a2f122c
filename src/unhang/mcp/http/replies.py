"""Answers a host's HTTP request, as a stream of events or as plain JSON."""

import asyncio
import contextlib
from collections.abc import Iterator

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Send

from unhang.mcp import wire
from unhang.mcp.http import events
from unhang.mcp.http.mirror import status_of
from unhang.mcp.http.streams import Client, SessionClient, StatelessClient, Stream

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
    with _until_hung_up(request, client, stream):
        await client.post(messages, stream)
        stateless = isinstance(client, StatelessClient)
        if (stream.takes_events and not stateless) or await _needs_events(stream):
            await _send_events(send, stream, headers or {})
            return
        replies = stream.take()
        kind = "application/json" if replies else None
        response = Response(wire.joined(replies, batch), status_of(replies, stateless), headers, kind)
        await response(request.scope, request.receive, send)


async def listen(request: Request, send: Send, client: SessionClient) -> None:
    """Answers a GET, with what belongs to no request."""
    stream = Stream()
    client.listen(stream)
    with _until_hung_up(request, client, stream):
        await _send_events(send, stream, {})


@contextlib.contextmanager
def _until_hung_up(request: Request, client: Client, stream: Stream) -> Iterator[None]:
    async def watch() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass
        stream.end()

    watcher = asyncio.create_task(watch())
    try:
        yield
    finally:
        watcher.cancel()
        stream.end()
        client.detach(stream)


async def _needs_events(stream: Stream) -> bool:
    """Holds the status back until there is something to say, as a stateless error may need a 4xx."""
    while not stream.ended and not (stream.takes_events and stream.queue):
        if not await _changed(stream) and stream.takes_events:
            return True
    only_replies = bool(stream.queue) and all(message.kind == "response" for message in stream.queue)
    return stream.takes_events and not (stream.ended and only_replies)


async def _send_events(send: Send, stream: Stream, headers: dict[str, str]) -> None:
    raw = [(name.lower().encode(), value.encode()) for name, value in (_EVENT_HEADERS | headers).items()]
    await send({"type": "http.response.start", "status": 200, "headers": raw})
    while True:
        stream.changed.clear()
        more = not stream.ended
        body = b"".join(map(events.encode_event, stream.take())) or events.KEEP_ALIVE
        await send({"type": "http.response.body", "body": body, "more_body": more})
        if not more:
            return
        await _changed(stream)


async def _changed(stream: Stream) -> bool:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(KEEP_ALIVE_SECONDS):
            await stream.changed.wait()
    changed = stream.changed.is_set()
    stream.changed.clear()
    return changed
