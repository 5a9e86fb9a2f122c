"""The stub on stdin and stdout."""

import json
import os
import queue
import sys
import threading
from collections.abc import Iterator
from typing import BinaryIO, NoReturn

from unhang.mcp.stub.server import MAX_MESSAGE_BYTES, TOO_BIG, Exchange, RpcError, Stub, parse

MAX_WAITING_LINES = 1024
LAST_REPLIES_SECONDS = 1

_writing = threading.Lock()


def serve(stub: Stub) -> NoReturn:
    """Serves until stdin is closed, then ends the process."""
    # Lines are handled in another thread, so that even a frozen stub sees its client leave.
    lines: queue.Queue[bytes] = queue.Queue(MAX_WAITING_LINES)
    handler = threading.Thread(target=_handle, args=(stub, lines), daemon=True)
    handler.start()
    for line in _lines(sys.stdin.buffer):
        lines.put(line)
    lines.put(b"")
    handler.join(LAST_REPLIES_SECONDS)
    # A normal exit would abort if a tool's thread held the lock of stdout.
    os._exit(0)


def _lines(stream: BinaryIO) -> Iterator[bytes]:
    while line := stream.readline(MAX_MESSAGE_BYTES + 1):
        if len(line) > MAX_MESSAGE_BYTES and not line.endswith(b"\n"):
            _send(TOO_BIG)
            while line and not line.endswith(b"\n"):
                line = stream.readline(MAX_MESSAGE_BYTES)
        elif not line.isspace():
            yield line


def _handle(stub: Stub, lines: queue.Queue[bytes]) -> None:
    exchange = Exchange("stdio", send=_send, finish=_send)
    while line := lines.get():
        try:
            stub.receive(parse(line), exchange)
        except RpcError as error:
            _send(error.reply())


def _send(message: object) -> None:
    if message is None:
        return
    try:
        with _writing:
            sys.stdout.buffer.write(json.dumps(message).encode() + b"\n")
            sys.stdout.buffer.flush()
    except BrokenPipeError:
        os._exit(0)
