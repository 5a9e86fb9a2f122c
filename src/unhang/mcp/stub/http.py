"""The stub over Streamable HTTP, on loopback."""

import contextlib
import queue
import secrets
import socket
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from unhang.mcp import wire
from unhang.mcp.http import events, mirror, serving
from unhang.mcp.stub.server import Caller, Stub
from unhang.mcp.wire import Message

HANG_UP_CHECK_SECONDS = 0.05
IDLE_SECONDS = 600

# A notification to send; the replies, which end the response; or None, to begin a stream with nothing in it.
_Step = Message | list[Message] | None


class Listener(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, stub: Stub, port: int) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.stub = stub
        self.url = f"http://127.0.0.1:{self.server_address[1]}/mcp"
        # Session ids start with this, so a restarted stub knows the old ones for gone and needs no table.
        self.session_prefix = secrets.token_hex(4)


class _Handler(BaseHTTPRequestHandler):
    server: Listener
    protocol_version = "HTTP/1.1"
    timeout = IDLE_SECONDS
    disable_nagle_algorithm = True

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):
            super().handle()

    def do_GET(self) -> None:
        self._refuse(self._objection() or HTTPStatus.METHOD_NOT_ALLOWED)

    do_DELETE = do_GET

    def do_POST(self) -> None:
        length = self.headers.get("Content-Length", "")
        if not length.isdecimal():
            self._refuse(HTTPStatus.LENGTH_REQUIRED)
        elif int(length) > wire.MAX_MESSAGE_BYTES:
            self._refuse(HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
        else:
            # Read even if it will be refused: closing a socket with unread data resets it, and the reply is lost.
            self._receive(wire.parse(self.rfile.read(int(length))))

    def _receive(self, parsed: wire.Parsed) -> None:
        first = wire.items_of(parsed)[0]
        if status := self._objection():
            self._refuse(status)
        elif isinstance(first, wire.Invalid):
            self._refuse(HTTPStatus.BAD_REQUEST, wire.error(first.id, first.code, f"This message {first.problem}."))
        elif first.modern and first.kind == "request" and (error := mirror.Mirror().mismatch(first, self.headers)):
            self._refuse(HTTPStatus.BAD_REQUEST, error)
        else:
            self._exchange(parsed, first)

    def _objection(self) -> HTTPStatus | None:
        # Else any web page that the user has open could crash the stub or fill its ledger.
        if serving.objection_to(self.headers, local=True):
            return HTTPStatus.FORBIDDEN
        session = self.headers.get(mirror.SESSION, self.server.session_prefix)
        if self.path.partition("?")[0] != "/mcp" or not session.startswith(self.server.session_prefix):
            return HTTPStatus.NOT_FOUND
        return None

    def _exchange(self, parsed: wire.Parsed, request: Message) -> None:
        client = secrets.token_hex(8) if request.modern else self.headers.get(mirror.SESSION, "")
        steps: queue.SimpleQueue[_Step] = queue.SimpleQueue()
        self.server.stub.receive(parsed, Caller(client, steps.put, steps.put, lambda: steps.put(None)))
        try:
            self._relay(steps, request, batch=isinstance(parsed, list))
        except ConnectionError:
            # Without a session, hanging up is how a client cancels. With one, it means nothing.
            if request.modern:
                self.server.stub.cancel(client, request.id)
            raise

    def _relay(self, steps: queue.SimpleQueue[_Step], request: Message, batch: bool) -> None:
        step = self._next(steps)
        if isinstance(step, list) and (step or request.method != "tools/call"):
            session = {mirror.SESSION: self.server.session_prefix + secrets.token_hex(8)}
            status = mirror.status_of(step, request.modern)
            self._respond(status, wire.joined(step, batch), session if request.method == "initialize" else {})
            return
        self._head(HTTPStatus.OK, {"Content-Type": events.CONTENT_TYPE, "Transfer-Encoding": "chunked"})
        while True:
            chunk = b"".join(map(events.encode_event, [step] if isinstance(step, Message) else step or []))
            chunk = chunk or events.KEEP_ALIVE
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
            if isinstance(step, list):
                self.wfile.write(b"0\r\n\r\n")
                return
            step = self._next(steps)

    def _next(self, steps: queue.SimpleQueue[_Step]) -> _Step:
        while True:
            try:
                return steps.get(timeout=HANG_UP_CHECK_SECONDS)
            except queue.Empty:
                self._check_connected()

    def _check_connected(self) -> None:
        self.connection.settimeout(0)
        try:
            with contextlib.suppress(BlockingIOError):
                if not self.connection.recv(1, socket.MSG_PEEK):
                    raise ConnectionResetError
        finally:
            self.connection.settimeout(IDLE_SECONDS)

    def _refuse(self, status: HTTPStatus, error: Message | None = None) -> None:
        self._respond(status, error.raw if error else b"", {"Connection": "close"})

    def _respond(self, status: int, body: bytes, headers: dict[str, str]) -> None:
        self._head(status, {"Content-Type": "application/json", "Content-Length": str(len(body)), **headers})
        self.wfile.write(body)

    def _head(self, status: int, headers: dict[str, str]) -> None:
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
