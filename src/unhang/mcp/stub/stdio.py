"""The stub on stdin and stdout."""

import os
import queue
import threading
from functools import partial
from typing import NoReturn

from unhang.mcp import wire
from unhang.mcp.pipes import Outlet, messages
from unhang.mcp.stub.server import Caller, Stub

MAX_WAITING_LINES = 1024
LAST_REPLIES_SECONDS = 1


def serve(stub: Stub) -> NoReturn:
    """Serves until stdin is closed, then ends the process."""
    stdout = Outlet(1, partial(os._exit, 0))
    # Lines are handled in another thread, so that even a frozen stub sees its client leave.
    lines: queue.Queue[wire.Parsed | None] = queue.Queue(MAX_WAITING_LINES)

    def write(replies: list[wire.Message], batch: bool = False) -> None:
        if replies:
            stdout.put(wire.joined(replies, batch) + b"\n")

    def handle() -> None:
        for line in iter(lines.get, None):
            stub.receive(
                line, Caller("stdio", lambda note: write([note]), partial(write, batch=isinstance(line, list)))
            )

    handler = threading.Thread(target=handle, daemon=True)
    handler.start()
    for line in messages(0):
        lines.put(line)
    lines.put(None)
    handler.join(LAST_REPLIES_SECONDS)
    stdout.flush(LAST_REPLIES_SECONDS)
    os._exit(0)
