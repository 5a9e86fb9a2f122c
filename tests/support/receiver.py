"""A local alert server. It takes any request, keeps it, and can be told to misbehave."""

import contextlib
import json
import socketserver
import threading
from collections import deque
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler

from tests.support.waiting import eventually


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    headers: Message
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def title(self):
        return self.json["title"]

    @property
    def message(self):
        return self.json["message"]


class Receiver:
    """`with Receiver() as receiver:`. `received` holds the requests answered with 200, and `attempts` all of them.

    A reply is a status, `(status, headers)`, `(status, headers, body)`, "hang", "trickle" or "drop".
    """

    token = "Atest.receiver-token"

    def __init__(self, reply=200, port=0, tls=None):
        self.reply = reply
        self.received = []
        self.attempts = []
        self.closed = threading.Event()
        self._script = deque()
        self._server = _Server(("127.0.0.1", port), _Handler)
        self._server.receiver = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.port = self._server.server_address[1]
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"
        self.env = {"NOTIFLY_URL": self.url, "NOTIFLY_TOKEN": self.token}

    def script(self, *replies):
        """The replies to the next requests. After them it is `reply` again."""
        self._script.extend(replies)

    def next_reply(self):
        try:
            return self._script.popleft()
        except IndexError:
            return self.reply

    def wait(self, count=1, timeout=20):
        """Everything received, once that is at least `count` requests."""
        eventually(lambda: len(self.received) >= count, timeout)
        return list(self.received)

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closed.set()
        self._server.shutdown()
        self._server.server_close()


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    allow_reuse_address = True
    request_queue_size = 128


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        receiver = self.server.receiver
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, self.path, self.headers, body)
        reply = receiver.next_reply()
        receiver.attempts.append(request)
        if reply == 200:
            receiver.received.append(request)
        with contextlib.suppress(OSError):  # The client may have given up.
            if reply == "hang":
                receiver.closed.wait()
            elif reply == "trickle":
                self.wfile.write(b"HTTP/1.1 200 OK\r\nX-Slow: ")
                while not receiver.closed.wait(0.05):
                    self.wfile.write(b"z")
            elif reply != "drop":
                self.answer(*(reply if isinstance(reply, tuple) else (reply,)))

    do_GET = do_POST

    def answer(self, status, headers=(), body=b"{}"):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
