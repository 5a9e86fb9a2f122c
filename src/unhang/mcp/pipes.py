"""Reading and writing pipes whose other end may stop at any time."""

import contextlib
import os
import select
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator

from unhang.mcp import wire

READ_BYTES = 64 * 1024
MAX_QUEUED_BYTES = 2 * wire.MAX_MESSAGE_BYTES
# What a queued line costs besides its bytes, so that a flood of tiny ones is bounded too.
_ENTRY_BYTES = 128
_RETRY_SECONDS = 0.005

_Entry = tuple[bytes, wire.Message | None]


def chunks(descriptor: int) -> Iterator[bytes]:
    """What arrives on a pipe, until it closes. It takes no lock, so a thread left in it never holds up our exit."""
    while True:
        try:
            chunk = os.read(descriptor, READ_BYTES)
        except BlockingIOError:  # Some hosts hand over non-blocking pipes.
            select.select([descriptor], [], [])
            continue
        except OSError:
            return
        if not chunk:
            return
        yield chunk


def messages(descriptor: int) -> Iterator[wire.Parsed]:
    """What each line on a pipe holds, until it closes."""
    lines = wire.Lines()
    for chunk in chunks(descriptor):
        yield from lines.feed(chunk)
    yield from lines.feed(b"\n")  # The last line may have no end.


class Outlet:
    """Writes to a pipe, in order, without ever blocking the caller.

    A short line goes out on the caller's thread when the pipe has room, which spares most calls a change of threads.
    `on_broken` is called once if the reader goes away. With `owned`, the descriptor is closed at the end.
    """

    def __init__(
        self,
        descriptor: int,
        on_broken: Callable[[], None] = lambda: None,
        *,
        limit: int = MAX_QUEUED_BYTES,
        owned: bool = False,
    ) -> None:
        self._descriptor = descriptor
        self._on_broken = on_broken
        self._limit = limit
        self._owned = owned
        self._lock = threading.Lock()
        self._changed = threading.Condition(self._lock)
        self._queue: deque[_Entry] = deque()
        self._size = 0
        self._writing = False
        self._closed = False
        if sys.platform != "win32":
            self._room = select.poll()
            self._room.register(descriptor, select.POLLOUT)

    def put(self, data: bytes, tag: wire.Message | None = None) -> bool:
        """False if the pipe is closed or too much is waiting: nothing of `data` is then written."""
        with self._lock:
            if self._closed or self._size + len(data) > self._limit:
                return False
            if not self._writing and self._write_at_once(data):
                return True
            self._queue.append((data, tag))
            self._size += len(data) + _ENTRY_BYTES
            if not self._writing:
                self._writing = True
                threading.Thread(target=self._write_queue, name="unhang-outlet", daemon=True).start()
            return True

    def withdraw(self, wanted: Callable[[wire.Message], bool]) -> bool:
        """Takes back the line whose tag is wanted, if none of it has been written."""
        with self._lock:
            for entry in self._queue:
                if entry[1] is not None and wanted(entry[1]):
                    self._queue.remove(entry)
                    self._size -= len(entry[0]) + _ENTRY_BYTES
                    return True
        return False

    def has_room(self) -> bool:
        """Whether at least half of the queue is free."""
        return self._size <= self._limit // 2

    def flush(self, timeout: float) -> None:
        with self._lock:
            self._changed.wait_for(lambda: not self._writing, timeout)

    def close(self) -> list[wire.Message]:
        """Drops what is still waiting, and returns the tags of that."""
        with self._lock:
            tags = [tag for _, tag in self._queue if tag is not None]
            self._queue.clear()
            self._size = 0
            self._closed = True
            # If we closed it under the writing thread, that could send the rest to whatever is opened next.
            if not self._writing:
                self._release()
        return tags

    def _write_at_once(self, data: bytes) -> bool:
        # A pipe that polls as writable takes PIPE_BUF bytes whole. Errors are left for the writing thread to meet.
        if sys.platform != "win32" and len(data) <= select.PIPE_BUF:
            with contextlib.suppress(OSError):
                if self._room.poll(0) == [(self._descriptor, select.POLLOUT)]:
                    return os.write(self._descriptor, data) > 0
        return False

    def _write_queue(self) -> None:
        while entry := self._next():
            rest = memoryview(entry[0])
            try:
                while rest:
                    rest = rest[self._write_some(rest) :]
            except OSError:
                self._break(entry if len(rest) == len(entry[0]) else None)
                return

    def _write_some(self, data: memoryview) -> int:
        try:
            return os.write(self._descriptor, data)
        except BlockingIOError:
            time.sleep(_RETRY_SECONDS)
            return 0

    def _next(self) -> _Entry | None:
        with self._lock:
            if self._queue:
                entry = self._queue.popleft()
                self._size -= len(entry[0]) + _ENTRY_BYTES
                return entry
            self._writing = False
            self._changed.notify_all()
            if self._closed:
                self._release()
            return None

    def _break(self, unwritten: _Entry | None) -> None:
        with self._lock:
            if unwritten:
                self._queue.appendleft(unwritten)
            expected, self._closed, self._writing, self._size = self._closed, True, False, 0
            self._release()
            self._changed.notify_all()
        if not expected:
            self._on_broken()

    def _release(self) -> None:
        if self._owned:
            self._owned = False
            os.close(self._descriptor)
