"""The stub over Streamable HTTP, on loopback."""

import contextlib
import json
import queue
import secrets
import socket
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import urlsplit

from unhang.mcp.stub.server import (
    MAX_MESSAGE_BYTES,
    METHOD_NOT_FOUND,
    TOO_BIG,
    UNSUPPORTED_VERSION,
    Exchange,
    RpcError,
    Stub,
    parse,
    stateless_version,
)

HANG_UP_CHECK_SECONDS = 0.05
IDLE_SECONDS = 600

_LOOPBACK = {"127.0.0.1", "localhost", "::1"}
_HEADER_MISMATCH = -32020
_ERROR_STATUS = {METHOD_NOT_FOUND: HTTPStatus.NOT_FOUND, UNSUPPORTED_VERSION: HTTPStatus.BAD_REQUEST}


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
        elif int(length) > MAX_MESSAGE_BYTES:
            self._refuse(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, TOO_BIG)
        else:
            # Read even if it will be refused: closing a socket with unread data resets it, and the reply is lost.
            self._receive(self.rfile.read(int(length)))

    def _receive(self, body: bytes) -> None:
        if status := self._objection():
            self._refuse(status)
            return
        try:
            message = parse(body)
        except RpcError as error:
            self._refuse(HTTPStatus.BAD_REQUEST, error.reply())
            return
        request = message if isinstance(message, dict) else {}
        if header := self._mismatched_header(request):
            error_reply = RpcError(_HEADER_MISMATCH, f"{header} does not match the body.").reply(request.get("id"))
            self._refuse(HTTPStatus.BAD_REQUEST, error_reply)
        else:
            self._exchange(message, request)

    def _objection(self) -> HTTPStatus | None:
        # Else any web page that the user has open could crash the stub or fill its ledger.
        if not _is_loopback(self.headers.get("Origin", "//localhost")) or not _is_loopback(f"//{self.headers['Host']}"):
            return HTTPStatus.FORBIDDEN
        session = self.headers.get("Mcp-Session-Id", self.server.session_prefix)
        if self.path.partition("?")[0] != "/mcp" or not session.startswith(self.server.session_prefix):
            return HTTPStatus.NOT_FOUND
        return None

    def _mismatched_header(self, request: dict[str, Any]) -> str | None:
        if not (version := stateless_version(request)) or "id" not in request:
            return None
        expected = {"MCP-Protocol-Version": version, "Mcp-Method": request.get("method")}
        if request.get("method") == "tools/call":
            expected["Mcp-Name"] = request["params"].get("name")
        return next((name for name, value in expected.items() if self.headers.get(name) != value), None)

    def _exchange(self, message: object, request: dict[str, Any]) -> None:
        stateless = stateless_version(request) is not None
        client = secrets.token_hex(8) if stateless else self.headers.get("Mcp-Session-Id", "")
        steps: queue.SimpleQueue[tuple[str, Any]] = queue.SimpleQueue()
        exchange = Exchange(
            client,
            send=lambda note: steps.put(("send", note)),
            finish=lambda reply: steps.put(("finish", reply)),
            begin_stream=lambda: steps.put(("send", None)),
        )
        self.server.stub.receive(message, exchange)
        try:
            self._relay(steps, request)
        except ConnectionError:
            # Without a session, hanging up is how a client cancels. With one, it means nothing.
            if stateless:
                self.server.stub.cancel(client, request.get("id"))
            raise

    def _relay(self, steps: queue.SimpleQueue[tuple[str, Any]], request: dict[str, Any]) -> None:
        step, message = self._next(steps)
        if step == "finish" and (message or request.get("method") != "tools/call"):
            self._reply(message, request)
            return
        self._head(HTTPStatus.OK, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        while True:
            event = f"data: {json.dumps(message)}\n\n".encode() if message else b": working\n\n"
            self.wfile.write(b"%x\r\n%s\r\n" % (len(event), event))
            if step == "finish":
                self.wfile.write(b"0\r\n\r\n")
                return
            step, message = self._next(steps)

    def _next(self, steps: queue.SimpleQueue[tuple[str, Any]]) -> tuple[str, Any]:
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

    def _reply(self, reply: Any, request: dict[str, Any]) -> None:
        status = HTTPStatus.OK if reply else HTTPStatus.ACCEPTED
        if reply and stateless_version(request) and "error" in reply:
            status = _ERROR_STATUS.get(reply["error"]["code"], status)
        session = self.server.session_prefix + secrets.token_hex(8)
        self._respond(status, reply, {"Mcp-Session-Id": session} if request.get("method") == "initialize" else {})

    def _refuse(self, status: HTTPStatus, reply: object = None) -> None:
        self._respond(status, reply, {"Connection": "close"})

    def _respond(self, status: HTTPStatus, reply: object, headers: dict[str, str]) -> None:
        body = json.dumps(reply).encode() if reply else b""
        self._head(status, {"Content-Type": "application/json", "Content-Length": str(len(body)), **headers})
        self.wfile.write(body)

    def _head(self, status: HTTPStatus, headers: dict[str, str]) -> None:
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()


def _is_loopback(url: str) -> bool:
    try:
        return urlsplit(url).hostname in _LOOPBACK
    except ValueError:
        return False
