"""Messages between the caller's process and a worker.

The caller sends one order, and then only answers until the worker's last message. Users' objects travel inside a
message as bytes, so one that cannot be unpickled never breaks the conversation.

    an order          (surroundings or None, a list of modules to import, or a call)
    an answer         (error or None, value)
    a question        ("question", its name, *arguments)
    a last message    ("ready",), ("returned", value), ("raised", error, text, kind), ("unloadable", text)
                      or ("unsendable", text)
"""

import pickle
import socket
import struct
from typing import Any

MAX_PICKLE = 1024**3  # Bytes of a call, or of a result.
READY = ("ready",)

_CHUNK = 64 * 1024
_HEADER = struct.Struct("!Q")
_NO_SIGPIPE = getattr(socket, "MSG_NOSIGNAL", 0)  # For programs that have put SIGPIPE back to its default.


class Channel:
    """Raises EOFError or OSError once the other side has gone."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(True)  # Whatever socket.setdefaulttimeout says.
        self.socket = connection

    def send(self, *message: object) -> None:
        body = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        self.socket.sendall(_HEADER.pack(len(body)) + body, _NO_SIGPIPE)

    def receive(self) -> tuple[Any, ...]:
        data = bytearray()
        # The two sides take turns, so a read never runs into the next message.
        while len(data) < _HEADER.size or len(data) < _HEADER.size + _HEADER.unpack_from(data)[0]:
            if not (chunk := self.socket.recv(_CHUNK)):
                raise EOFError
            data += chunk
        message: tuple[Any, ...] = pickle.loads(memoryview(data)[_HEADER.size :])
        return message
