"""A server that is reached over Streamable HTTP, in any revision.

It runs on an event loop of its own, because closing a response that is being read is how a stateless request is
cancelled, and a thread cannot be taken out of a read.
"""

import asyncio
import contextlib
import threading
from collections.abc import Callable, Coroutine, Hashable
from typing import Any

import httpx

from unhang.mcp import wire
from unhang.mcp.http.client import Client, DaemonExecutor, is_event_stream, read_body
from unhang.mcp.http.endpoint import Endpoint
from unhang.mcp.http.events import EventReader
from unhang.mcp.http.mirror import SESSION, without_bad_marks
from unhang.mcp.http.post import Post, is_refusal
from unhang.mcp.transport import Failure, UpstreamEvents

MAX_OPEN = 512  # Requests to the server. Further calls are refused as `server_down`.
# How long a notification may hold up the messages after it, and how long it is tried for.
ORDER_SECONDS = 2.0
NOTIFY_SECONDS = 30.0
# How long a cancelled request is still listened to: the server may ignore the cancel, and its result settles the call.
LINGER_SECONDS = 60.0
# How long a stream may stay open after its reply. One that ends leaves a connection that can be used again.
DRAIN_SECONDS = 1.0
CLOSE_SECONDS = 2.0
RETRY_SECONDS = 1.0
SHORTEST_RETRY, LONGEST_RETRY = 0.05, 30.0
MAX_RESUME_FAILURES = 3  # In a row, for one stream. Its call is then `unknown`/`connection_lost`.

_NETWORK_ERRORS = (httpx.HTTPError, httpx.InvalidURL, OSError, UnicodeError)
_SESSION_GONE = "the server no longer knows the session, so it was restarted or let it expire"


class HttpUpstream:
    """An `Upstream`."""

    pid = None

    def __init__(self, endpoint: Endpoint, events: UpstreamEvents) -> None:
        self._endpoint = endpoint
        self._events = events
        self._lock = threading.Lock()
        self._open: dict[Hashable, Post] = {}
        self._ended = False
        self._thread: threading.Thread | None = None
        # Only the loop's thread touches these.
        self._tasks: set[asyncio.Task[None]] = set()
        self._closing = asyncio.Event()
        # Requests run side by side, but none overtakes the handshake or a notification.
        self._turn: asyncio.Event | None = None

    def start(self) -> None:
        self._client = Client(self._endpoint)
        self._loop = asyncio.new_event_loop()
        self._loop.set_default_executor(DaemonExecutor())
        self._thread = threading.Thread(target=self._run, name="unhang-http", daemon=True)
        self._thread.start()

    def send(self, message: wire.Message) -> None:
        if message.kind != "request":
            self._on_loop(self._start_notice, message)
            return
        post = Post(message)
        with self._lock:
            problem = "the connection to the server is closed" if self._ended else None
            if len(self._open) >= MAX_OPEN:
                problem = f"the server has {MAX_OPEN} requests open already"
            elif not problem:
                self._open[message.key] = post
        if problem:
            self._events.on_failure(Failure(message.id, "server_down", problem))
        else:
            self._on_loop(self._start_request, post)

    def withdraw(self, id: Any) -> bool:
        post = self._open.get(wire.id_key(id))
        if not post or not post.withdraw():
            return False
        self._settle(post)
        self._on_loop(self._hang_up, post, 0)
        return True

    def cancel(self, notification: wire.Message) -> None:
        id = notification.params.get("requestId")
        post = self._open.get(wire.id_key(id))
        if not post or self.withdraw(id):
            return
        self._settle(post)
        if not post.request.modern:
            self.send(notification)
        self._on_loop(self._hang_up, post, 0 if post.request.modern else LINGER_SECONDS)

    def close(self) -> None:
        self._ended = True
        if self._thread:
            self._on_loop(self._closing.set)
            if self._thread is not threading.current_thread():
                self._thread.join(2 * CLOSE_SECONDS + 1)

    def _on_loop(self, function: Callable[..., object], *args: object) -> None:
        with contextlib.suppress(RuntimeError):  # the loop is closed
            self._loop.call_soon_threadsafe(function, *args)

    def _run(self) -> None:
        with contextlib.closing(self._loop):
            self._loop.run_until_complete(self._live())
            self._loop.run_until_complete(self._loop.shutdown_asyncgens())

    async def _live(self) -> None:
        await self._closing.wait()
        await self._wait_for(self._turn)  # the last cancels
        for task in self._tasks:
            task.cancel()
        with contextlib.suppress(*_NETWORK_ERRORS):
            async with asyncio.timeout(CLOSE_SECONDS):
                await asyncio.gather(*self._tasks, return_exceptions=True)
                if self._client.session:
                    async with self._client.delete():
                        pass
        await self._client.close()

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = self._loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def _spawn_in_turn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Later messages wait for this one."""
        done = self._turn = asyncio.Event()
        task = self._spawn(work)
        task.add_done_callback(lambda _: done.set())
        return task

    async def _wait_for(self, turn: asyncio.Event | None) -> None:
        if turn and not turn.is_set():
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(turn.wait(), ORDER_SECONDS)

    def _start_request(self, post: Post) -> None:
        spawn = self._spawn_in_turn if post.request.method == "initialize" else self._spawn
        post.task = spawn(self._request(post, self._turn))

    def _start_notice(self, message: wire.Message) -> None:
        if len(self._tasks) < 2 * MAX_OPEN:
            self._spawn_in_turn(self._notify(message, self._turn))

    def _hang_up(self, post: Post, delay: float) -> None:
        if post.task:
            crowded = len(self._tasks) >= MAX_OPEN
            timer = self._loop.call_later(0 if crowded else delay, post.task.cancel)
            post.task.add_done_callback(lambda _: timer.cancel())

    async def _notify(self, message: wire.Message, turn: asyncio.Event | None) -> None:
        await self._wait_for(turn)
        with contextlib.suppress(*_NETWORK_ERRORS):  # nothing answers a notification, so nobody is to be told
            async with asyncio.timeout(NOTIFY_SECONDS), self._client.post(message) as response:
                await read_body(response)
        if message.method == "notifications/initialized" and not self._ended:
            self._spawn(self._listen())

    async def _request(self, post: Post, turn: asyncio.Event | None) -> None:
        await self._wait_for(turn)
        reader = EventReader()
        try:
            failure = await self._post(post, reader)
        except Exception as error:  # Not only httpx's own: it lets some of h11's through.
            failure = post.broken(error, self._endpoint.shown)
        if reader.last_id and not post.request.modern:
            await self._resume(post, reader)
        self._fail(post, failure)

    async def _post(self, post: Post, reader: EventReader) -> Failure:
        """Returns what to report if the reply was not in the response."""
        request = post.request
        async with self._client.post(request, post.trace) as response:
            status = response.status_code
            if request.method == "initialize" and response.is_success:
                self._client.session = response.headers.get(SESSION)
            if is_event_stream(response):
                await self._read_events(response, reader, post)
                return post.lost("the server ended its response without a reply")
            parsed = (await read_body(response)).parse()
        if _session_is_gone(response, parsed):
            self._fail(post, Failure(request.id, "server_down", _SESSION_GONE))
            self._lose_session()
        elif isinstance(parsed, wire.Message) and parsed.error and is_refusal(status):
            # A server that refuses a request before reading it cannot give its id. Only the status says what is wrong
            # with credentials.
            if status not in (401, 403):
                self._deliver(wire.patch(parsed, ["id"], request.id), post)
        elif response.is_success or (isinstance(parsed, wire.Message) and status == httpx.codes.INTERNAL_SERVER_ERROR):
            self._deliver(parsed, post)
        return post.unanswered(response)

    async def _resume(self, post: Post, reader: EventReader) -> None:
        """A server may hang up on purpose in mid-call, and keep the reply for when we come back."""
        failures = 0
        while not post.settled and failures < MAX_RESUME_FAILURES:
            await asyncio.sleep(_pause(reader, 0))
            reader, status = await self._get(reader, post)
            if status and is_refusal(status):
                return
            failures = 0 if status == httpx.codes.OK else failures + 1

    async def _listen(self) -> None:
        """The stream on which a legacy server says what belongs to no request. It need not offer one."""
        reader, failures, offered = EventReader(), 0, False
        while True:
            reader, status = await self._get(reader, None)
            if status and is_refusal(status) and status not in (409, 429):
                if offered and self._client.session and status == httpx.codes.NOT_FOUND:
                    self._lose_session()
                return
            offered = offered or status == httpx.codes.OK
            failures = 0 if status == httpx.codes.OK else failures + 1
            await asyncio.sleep(_pause(reader, failures))

    async def _get(self, earlier: EventReader, post: Post | None) -> tuple[EventReader, int | None]:
        reader, status = EventReader(earlier.last_id, earlier.retry), None
        with contextlib.suppress(*_NETWORK_ERRORS):
            async with self._client.get(reader.last_id) as response:
                status = response.status_code
                if is_event_stream(response):
                    await self._read_events(response, reader, post)
                elif response.is_success:
                    status = httpx.codes.METHOD_NOT_ALLOWED
        return reader, status

    async def _read_events(self, response: httpx.Response, reader: EventReader, post: Post | None) -> None:
        async for chunk in response.aiter_bytes():
            for parsed in reader.feed(chunk):
                self._deliver(parsed, post)

    def _deliver(self, parsed: wire.Parsed, stream_of: Post | None) -> None:
        related = stream_of.request.id if stream_of else None
        for item in wire.items_of(parsed):
            if stream_of and isinstance(item, wire.Message) and stream_of.is_answered_by(item):
                item = wire.readdress(item, related)
                if stream_of.request.method == "tools/list" and stream_of.request.modern:
                    item = without_bad_marks(item)
            if item.kind == "response" and (post := self._open.get(wire.id_key(item.id))):
                self._answered(post, item)
            if isinstance(item, wire.Message):
                self._events.on_message(item, related)
            else:
                self._events.on_invalid(item)

    def _answered(self, post: Post, reply: wire.Message | wire.Invalid) -> None:
        self._settle(post)
        self._hang_up(post, DRAIN_SECONDS)
        if isinstance(reply, wire.Invalid):
            return
        if post.request.method == "tools/list":
            self._client.mirror.learn(reply)
        elif post.request.method == "initialize" and isinstance(version := reply.result.get("protocolVersion"), str):
            self._client.version = version

    def _settle(self, post: Post) -> bool:
        """Whether this was the first to do so."""
        with self._lock:
            first, post.settled = not post.settled, True
            if self._open.get(post.request.key) is post:
                del self._open[post.request.key]
        return first

    def _fail(self, post: Post, failure: Failure) -> None:
        if self._settle(post):
            self._events.on_failure(failure)

    def _lose_session(self) -> None:
        self._client.session = None
        with self._lock:
            ended, self._ended = self._ended, True
            posts = list(self._open.values())
        if not ended:
            for post in posts:
                if post.withdraw():
                    self._fail(post, Failure(post.request.id, "server_down", _SESSION_GONE))
            self._events.on_lost(_SESSION_GONE)


def _session_is_gone(response: httpx.Response, parsed: wire.Parsed) -> bool:
    if SESSION not in response.request.headers:
        return False
    reply = parsed if isinstance(parsed, wire.Message) else None
    # The spec says 404, but servers that follow the TypeScript SDK's example say 400.
    if response.status_code == httpx.codes.BAD_REQUEST:
        return reply is not None and "session" in str((reply.error or {}).get("message")).lower()
    unknown_method = reply is not None and (reply.error or {}).get("code") == wire.METHOD_NOT_FOUND
    return response.status_code == httpx.codes.NOT_FOUND and not unknown_method


def _pause(reader: EventReader, failures: int) -> float:
    asked = RETRY_SECONDS if reader.retry is None else max(reader.retry, SHORTEST_RETRY)
    return min(asked * (1 << min(failures, 10)), LONGEST_RETRY)
