"""The servers that the demo hangs on, and that stand in for a phone."""

import itertools
import json
import queue
import socketserver
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler
from typing import Any

PATIENCE = 15.0
REPLY = b"accepted as 7F3A"


class Server(socketserver.ThreadingTCPServer):
    """Takes each POST at once, and answers it when the `answers` of that moment is set."""

    daemon_threads = True

    def __init__(self, *, silent: bool = True) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.received: queue.Queue[bytes] = queue.Queue()
        self.answers = threading.Event()
        if not silent:
            self.answers.set()
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def ask(self, text: str) -> str:
        with closing(HTTPConnection("127.0.0.1", self.server_address[1])) as connection:
            connection.request("POST", "/", text.encode())
            return connection.getresponse().read().decode()

    def __exit__(self, *_: object) -> None:
        self.answers.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: Server

    def do_POST(self) -> None:
        answers = self.server.answers
        self.server.received.put(self.rfile.read(int(self.headers["Content-Length"])))
        answers.wait()
        with suppress(OSError):  # The client has given up.
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + REPLY)


@contextmanager
def stub_behind_proxy(config: str, environment: dict[str, str]) -> Iterator[Callable[..., Any]]:
    """Gives `request(method, **params)`, the little that an MCP host does. It returns the result, or None."""

    def send(**message: object) -> None:
        print(json.dumps({"jsonrpc": "2.0", **message}), file=proxy.stdin, flush=True)

    def request(method: str, **params: object) -> Any:
        send(id=(number := next(numbers)), method=method, params=params)
        replies = map(json.loads, proxy.stdout or ())
        return next((reply.get("result") for reply in replies if reply.get("id") == number), None)

    unhang, numbers = [sys.executable, "-m", "unhang"], itertools.count(1)
    command = [*unhang, "proxy", "--name", "stub", "--config", config, "--", *unhang, "stub"]
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with ExitStack() as at_last, subprocess.Popen(command, env=environment, encoding="utf-8", **pipes) as proxy:
        give_up = threading.Timer(2 * PATIENCE, proxy.kill)
        give_up.start()
        at_last.callback(give_up.cancel)
        client = {"name": "unhang-demo", "version": "1"}
        request("initialize", protocolVersion="2025-11-25", capabilities={}, clientInfo=client)
        send(method="notifications/initialized")
        yield request
