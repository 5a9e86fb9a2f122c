"""Real things for a tool to hang on."""

import socket
import threading

import unhang
from tests.support.waiting import eventually

SHORT = 0.4  # A budget that is meant to run out.
LONG = 30  # One that is not.
SOON = 10  # The latest that a call with a SHORT budget may come back on a noisy machine.


class Mailer:
    """A write that takes effect at once, and answers only when it is let go."""

    def __init__(self):
        self.sent = []
        self.let_go = threading.Event()
        self.error = None

    def send(self, to="a@example.com", note="", key=None):
        self.sent.append((to, key))
        self.let_go.wait(60)
        if self.error:
            raise self.error
        return f"sent to {to}"


class SilentServer:
    """Takes connections and never answers."""

    def __enter__(self):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = self._listener.getsockname()
        return self

    def __exit__(self, *_):
        self._listener.close()

    def ask(self, timeout=60):
        with socket.create_connection(self.address, timeout) as connection:
            connection.sendall(b"hello")
            return connection.recv(1)


class Events(list):
    def __init__(self, guard: unhang.Guard):
        guard.subscribe(self.append)

    def first(self, kind):
        return eventually(lambda: next((event for event in self if event.kind == kind), None))
