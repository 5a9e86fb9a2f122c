"""The things that the tour hangs on, and the receiver that stands in for a phone."""

import json
import queue
import socket
import socketserver
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from typing import Any

PATIENCE = 15.0


@contextmanager
def _serving(handler: type[socketserver.BaseRequestHandler]) -> Iterator[tuple[str, int]]:
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield "127.0.0.1", server.server_address[1]
        finally:
            server.shutdown()


class SlowServer:
    """Acts on each line at once, and answers only after `answer` is set."""

    address: tuple[str, int]

    def __init__(self) -> None:
        self.received: list[bytes] = []
        self.answer = threading.Event()

    def ask(self, line: str) -> str:
        with socket.create_connection(self.address) as connection:
            connection.sendall(f"{line}\n".encode())
            return connection.recv(100).decode()


@contextmanager
def slow_server() -> Iterator[SlowServer]:
    slow = SlowServer()

    class Handler(socketserver.StreamRequestHandler):
        def handle(self) -> None:
            slow.received.append(self.rfile.readline())
            slow.answer.wait()
            self.wfile.write(b"250 queued as 7F3A")

    with _serving(Handler) as slow.address:
        try:
            yield slow
        finally:
            slow.answer.set()


@contextmanager
def phone() -> Iterator[tuple[str, "queue.Queue[dict[str, Any]]"]]:
    """A URL that takes pushes as Notifly does, and the pushes that reach it."""
    pushes: queue.Queue[dict[str, Any]] = queue.Queue()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            pushes.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_: object, **__: object) -> None:
            pass

    with _serving(Handler) as (host, port):
        yield f"http://{host}:{port}", pushes


class Host:
    """The little that an MCP host does: it writes a request to a server's stdin, and reads the reply."""

    def __init__(self, server: "subprocess.Popen[str]") -> None:
        self._server, self._last_id = server, 0

    def request(self, method: str, **params: object) -> Any:
        assert self._server.stdout
        self._last_id += 1
        self.send(id=self._last_id, method=method, params=params)
        give_up = threading.Timer(PATIENCE, self._server.kill)
        give_up.start()
        try:
            replies = map(json.loads, self._server.stdout)
            return next((reply.get("result") for reply in replies if reply.get("id") == self._last_id), None)
        finally:
            give_up.cancel()

    def send(self, **message: object) -> None:
        print(json.dumps({"jsonrpc": "2.0", **message}), file=self._server.stdin, flush=True)


@contextmanager
def stub_behind_proxy(config: str, environment: dict[str, str]) -> Iterator[Host]:
    unhang = [sys.executable, "-m", "unhang"]
    command = [*unhang, "proxy", "--name", "stub", "--config", config, "--", *unhang, "stub"]
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    server = subprocess.Popen(command, env=environment, text=True, encoding="utf-8", **pipes)
    try:
        host = Host(server)
        client = {"name": "unhang-demo", "version": "1"}
        host.request("initialize", protocolVersion="2025-11-25", capabilities={}, clientInfo=client)
        host.send(method="notifications/initialized")
        yield host
    finally:
        with suppress(subprocess.TimeoutExpired):
            server.communicate(timeout=5)
        server.kill()
