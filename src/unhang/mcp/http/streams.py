"""Decides which of a host's open responses each message goes out on. Everything here runs on the listener's loop."""

import asyncio
import itertools
import math
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Hashable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from unhang.mcp import wire
from unhang.mcp.http.mirror import Mirror
from unhang.mcp.proxy.session import OpenSession

# What may wait for a host that does not read. Past either, notifications are dropped; replies never are.
MAX_QUEUED = 1000
MAX_QUEUED_BYTES = wire.MAX_MESSAGE_BYTES

_SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"


class Stream:
    """The messages for one HTTP response."""

    def __init__(self, *, takes_events: bool = True) -> None:
        self.takes_events = takes_events
        # The requests that it is still open for, by the id that the relay knows them under.
        self.awaited: dict[Hashable, wire.Message] = {}
        self.queue: deque[wire.Message] = deque()
        self.ended = False
        self.changed = asyncio.Event()
        self._bytes = 0

    def put(self, message: wire.Message) -> None:
        has_room = len(self.queue) < MAX_QUEUED and self._bytes < MAX_QUEUED_BYTES
        if message.kind == "response" or (self.takes_events and has_room):
            self.queue.append(message)
            self._bytes += len(message.raw)
            self.changed.set()

    def take(self) -> list[wire.Message]:
        taken, self._bytes = list(self.queue), 0
        self.queue.clear()
        return taken

    def end(self) -> None:
        self.ended = True
        self.changed.set()


class Client(ABC):
    """One host, and the relay session that serves it alone."""

    def __init__(self, open_session: OpenSession) -> None:
        self.idle_since = math.inf  # It is not idle before its first request is answered.
        self.streams: list[Stream] = []
        self._closed = False
        self._owners: dict[Hashable, Stream] = {}
        self._loop = asyncio.get_running_loop()
        # The relay may wait for the journal, which must not stop other hosts. One thread keeps the order.
        self._thread = ThreadPoolExecutor(1, "unhang-host")
        self._session = self._thread.submit(open_session, self._deliver)

    async def opened(self) -> None:
        """Raises `UnhangError` if the server cannot be started."""
        if not self._session.done():
            await asyncio.wrap_future(self._session)
        self._session.result()

    async def post(self, messages: list[wire.Message], stream: Stream) -> None:
        self.streams.append(stream)
        admitted = [message for sent in messages if (message := self._admit(sent, stream))]
        if not stream.awaited:
            stream.end()
        if self._closed:
            self._end_streams()
        else:
            # Waiting holds back a host that sends faster than the relay takes.
            await asyncio.wrap_future(self._thread.submit(self._feed, *admitted))

    def detach(self, stream: Stream) -> None:
        """The response is over. What it still awaits, the host has hung up on."""
        self.streams.remove(stream)
        self.idle_since = time.monotonic()
        for key in list(stream.awaited):
            request = stream.awaited[key]
            self._release(key)
            if not self._closed:
                self._hung_up(key, request)

    async def close(self) -> None:
        self._closed = True
        closed = self._thread.submit(self._close_session)
        self._thread.shutdown(wait=False)
        await asyncio.wrap_future(closed)
        self._end_streams()

    @abstractmethod
    def _admit(self, message: wire.Message, stream: Stream) -> wire.Message | None:
        """What the relay is to be fed for it, if anything."""

    @abstractmethod
    def _route(self, message: wire.Message, related: Any) -> None: ...

    @abstractmethod
    def _hung_up(self, key: Hashable, request: wire.Message) -> None: ...

    def _close_session(self) -> None:
        if not self._session.exception():
            self._session.result().close()

    def _end_streams(self) -> None:
        for key, stream in list(self._owners.items()):
            text = "The session ended before a reply came. The request may have been carried out."
            self._release(key, wire.error(stream.awaited[key].id, wire.UPSTREAM_FAILED, text))
        for stream in self.streams:
            stream.end()

    def _feed(self, *messages: wire.Message) -> None:
        for message in messages:
            self._session.result().feed(message)

    def _deliver(self, message: wire.Message, related: Any) -> None:
        if not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._route, message, related)

    def _await(self, key: Hashable, request: wire.Message, stream: Stream) -> None:
        self._owners[key] = stream
        stream.awaited[key] = request

    def _release(self, key: Hashable, reply: wire.Message | None = None) -> None:
        if stream := self._owners.pop(key, None):
            del stream.awaited[key]
            if reply:
                stream.put(reply)
            if not stream.awaited:
                stream.end()


class SessionClient(Client):
    """A host of the revisions up to 2025-11-25, known by its session id."""

    def __init__(self, open_session: OpenSession) -> None:
        super().__init__(open_session)
        self.version: object = None
        self._side: Stream | None = None
        self._backlog = Stream()

    def listen(self, stream: Stream) -> None:
        """Takes the GET stream. The newest wins, as an older one may be dead without our knowing."""
        if self._side:
            self._side.end()
        self._side = stream
        self.streams.append(stream)
        self._flush(stream)

    def _admit(self, message: wire.Message, stream: Stream) -> wire.Message | None:
        if message.kind == "request":
            if message.key in self._owners:
                stream.put(wire.error(message.id, wire.INVALID_REQUEST, "This id is in use by an open request."))
                return None
            self._await(message.key, message, stream)
            if stream.takes_events:
                self._flush(stream)
        elif message.method == "notifications/cancelled":
            self._release(wire.id_key(message.params.get("requestId")))
        return message

    def _route(self, message: wire.Message, related: Any) -> None:
        if message.kind == "response":
            self.version = self.version or message.result.get("protocolVersion")
            self._release(message.key, message)
            return
        choices = [self._owners.get(wire.id_key(related)), self._side, *reversed(self.streams), self._backlog]
        next(stream for stream in choices if stream and stream.takes_events and not stream.ended).put(message)

    def _hung_up(self, key: Hashable, request: wire.Message) -> None:
        # In these revisions that is no cancel. But the host has no result, so its repeat must not run blind.
        self._thread.submit(lambda: self._session.result().abandon(request.id))

    def _flush(self, stream: Stream) -> None:
        for message in self._backlog.take():
            stream.put(message)


class StatelessClient(Client):
    """Hosts of 2026-07-28 that cannot be told apart. Their ids may collide, so the relay is given numbers of ours."""

    def __init__(self, open_session: OpenSession, mirror: Mirror) -> None:
        super().__init__(open_session)
        self._mirror = mirror
        self._numbers = itertools.count(1)

    def _admit(self, message: wire.Message, stream: Stream) -> wire.Message | None:
        if message.kind != "request":
            return None if message.method == "notifications/cancelled" else message
        number = next(self._numbers)
        self._await(number, message, stream)
        if "progressToken" in message.meta:
            message = wire.patch(message, ["params", "_meta", "progressToken"], number)
        return wire.patch(message, ["id"], number)

    def _route(self, message: wire.Message, related: Any) -> None:
        key = wire.id_key(self._number_of(message, related))
        stream = self._owners.get(key)
        if not stream:
            return
        request = stream.awaited[key]
        message = _with_own_ids(message, request)
        if message.kind == "response":
            if request.method == "tools/list":
                self._mirror.learn(message)
            self._release(key, message)
        elif message.method == "notifications/cancelled":  # the server ends a subscription
            self._release(key)
        else:
            stream.put(message)

    def _number_of(self, message: wire.Message, related: Any) -> Any:
        if message.kind == "response":
            return message.id
        named = [message.meta.get(_SUBSCRIPTION), message.params.get("progressToken"), message.params.get("requestId")]
        # Over stdio a log line names no request. It is passed on only when it can belong to just one.
        calls = [key for key, stream in self._owners.items() if stream.awaited[key].method != "subscriptions/listen"]
        only = calls[0] if len(calls) == 1 and message.method == "notifications/message" else None
        return next((number for number in (*named, related) if number is not None), only)

    def _hung_up(self, key: Hashable, request: wire.Message) -> None:
        self._thread.submit(self._feed, wire.cancellation(key, "The host closed the stream."))


def _with_own_ids(message: wire.Message, request: wire.Message) -> wire.Message:
    part = "result" if message.kind == "response" else "params"
    if _SUBSCRIPTION in wire.member(wire.member(message.body, part), "_meta"):
        message = wire.patch(message, [part, "_meta", _SUBSCRIPTION], request.id)
    if message.method == "notifications/progress":
        message = wire.patch(message, ["params", "progressToken"], request.meta.get("progressToken"))
    return wire.patch(message, ["id"], request.id) if message.kind == "response" else message
