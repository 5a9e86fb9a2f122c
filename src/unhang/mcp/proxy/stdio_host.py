"""Serves one host on our own stdin and stdout."""

import logging
import os
import signal
import threading
from collections import Counter
from collections.abc import Hashable
from typing import Any

from unhang.mcp import wire
from unhang.mcp.pipes import Outlet, messages
from unhang.mcp.proxy.session import OpenSession
from unhang.mcp.wire import Invalid, Message

# Seconds that open requests get once the host has closed our stdin, and then that it gets to read the last replies.
LINGER = 2.0
MAX_UNREAD_BYTES = 4 * wire.MAX_MESSAGE_BYTES

log = logging.getLogger("unhang")


class _Batch:
    def __init__(self) -> None:
        self.waiting: set[Hashable] = set()
        self.replies: list[Message] = []


class StdioHost:
    def __init__(self, open_session: OpenSession) -> None:
        # From here on, whatever any library prints goes to stderr.
        self._stdout = Outlet(os.dup(1), self._end, limit=MAX_UNREAD_BYTES)
        os.dup2(2, 1)
        self._lock = threading.Lock()
        self._all_answered = threading.Condition(self._lock)
        self._open: Counter[Hashable] = Counter()
        self._batches: dict[Hashable, _Batch] = {}
        self._ended = threading.Event()
        for name in ("SIGTERM", "SIGINT", "SIGHUP"):
            if hasattr(signal, name):
                signal.signal(getattr(signal, name), lambda *_: threading.Thread(target=self._end).start())
        self._session = open_session(self._deliver)

    def serve(self) -> None:
        """Returns when the host has gone or we are told to stop, and the server has ended."""
        threading.Thread(target=self._read, name="unhang-host", daemon=True).start()
        try:
            # In slices: a signal that lands on another thread, or on Windows, does not break a wait.
            while not self._ended.wait(0.5):
                pass
        finally:
            self._session.close()
            self._stdout.flush(LINGER)

    def _end(self) -> None:
        self._ended.set()

    def _read(self) -> None:
        try:
            for parsed in messages(0):
                self._take(parsed)
            with self._lock:
                self._all_answered.wait_for(lambda: not self._open, LINGER)
        finally:
            self._end()

    def _take(self, parsed: wire.Parsed) -> None:
        if isinstance(parsed, list):
            self._take_batch(parsed)
        elif isinstance(parsed, Message):
            self._feed(parsed)
        elif refusal := self._refuse(parsed):
            self._write(refusal.raw)

    def _take_batch(self, items: list[Message | Invalid]) -> None:
        """The server gets the items one by one, and the host gets their replies as one batch."""
        batch = _Batch()
        batch.replies = [reply for item in items if isinstance(item, Invalid) and (reply := self._refuse(item))]
        valid = [item for item in items if isinstance(item, Message)]
        with self._lock:
            batch.waiting = {message.key for message in valid if message.kind == "request"} - self._batches.keys()
            self._batches.update(dict.fromkeys(batch.waiting, batch))
            self._write_if_complete(batch)
        for message in valid:
            self._feed(message)

    def _feed(self, message: Message) -> None:
        if message.kind == "request":
            with self._lock:
                self._open[message.key] += 1
        self._session.feed(message)
        if message.method == "notifications/cancelled":
            self._settle(wire.id_key(message.params.get("requestId")), None)

    def _refuse(self, invalid: Invalid) -> Message | None:
        """The error for the host, if it is owed one."""
        log.warning("A message from the host %s, and was not passed on.", invalid.problem)
        if invalid.kind == "response":  # The server is waiting for it.
            self._session.feed(wire.error(invalid.id, invalid.code, f"The host's reply {invalid.problem}."))
        if invalid.kind in ("response", "notification"):
            return None
        return wire.error(invalid.id, invalid.code, f"This message {invalid.problem}, so it was not passed on.")

    def _deliver(self, message: Message, _related: Any) -> None:
        if message.kind == "response":
            self._settle(message.key, message)
        elif message.kind == "request" or self._stdout.has_room():  # Notifications must leave room for replies.
            self._write(message.raw)

    def _settle(self, key: Hashable, reply: Message | None) -> None:
        with self._lock:
            if batch := self._batches.pop(key, None):
                batch.waiting.remove(key)
                batch.replies += [reply] if reply else []
                self._write_if_complete(batch)
            elif reply:
                self._write(reply.raw)
            self._open[key] -= 1
            if self._open[key] <= 0:
                self._open.pop(key)
                self._all_answered.notify()

    def _write_if_complete(self, batch: _Batch) -> None:
        if batch.replies and not batch.waiting:
            self._write(wire.joined(batch.replies, True))

    def _write(self, line: bytes) -> None:
        if not self._stdout.put(line + b"\n") and not self._ended.is_set():
            log.error("The host has stopped reading, so the proxy ends.")
            self._end()
