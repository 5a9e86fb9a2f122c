"""Cancels the query of psycopg or psycopg2. Closing the socket would leave it waiting for its lock, to land later."""

import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue
from types import FrameType
from typing import Any

from unhang.cutting.objects import named_in_call, within
from unhang.system.workers import workers

CANCEL_WITHIN = 2.0
NEAR = 4  # frames, from the innermost, in which the connection is looked for

_unanswered = threading.BoundedSemaphore(8)  # A cancel holds a thread for as long as its server is frozen.


class Driver:
    def __init__(self, connection: Any) -> None:
        self._connection = connection

    def is_it(self, held: object) -> bool:
        return _connection_of(held) is self._connection

    def cancel(self) -> bool:
        """Whether the server took the request in time.

        It goes to the driver's own libpq: the driver's `cancel()` has no time limit, and may keep the GIL meanwhile.
        """
        import ctypes

        raw = getattr(self._connection, "pgconn", self._connection)
        try:
            library = ctypes.CDLL(_library_of(raw))
            # This one keeps the GIL, or another thread could close the connection while libpq reads it.
            get_cancel = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(("PQgetCancel", library))
            request = ctypes.c_void_p(get_cancel(raw.pgconn_ptr))
        except (OSError, AttributeError, KeyError):
            return False
        answer: SimpleQueue[bool] = SimpleQueue()

        def send() -> None:
            answer.put(library.PQcancel(request, ctypes.create_string_buffer(256), 256) == 1)
            library.PQfreeCancel(request)
            _unanswered.release()

        if _unanswered.acquire(blocking=False):
            if workers.submit(send):
                with suppress(Empty):
                    return answer.get(timeout=CANCEL_WITHIN)
                return False
            _unanswered.release()
        library.PQfreeCancel(request)
        return False


def find(frames: Sequence[FrameType], fd: int) -> Driver | None:
    if "psycopg" not in sys.modules and "psycopg2" not in sys.modules:
        return None
    variables = [value for frame in frames[-NEAR:] for value in list(frame.f_locals.values())]
    for held in (*named_in_call(frames[-1]), *(each for value in variables for each in within(value, 1))):
        if (connection := _connection_of(held)) and not connection.closed and connection.fileno() == fd:
            return Driver(connection)
    return None


def _connection_of(held: Any) -> Any:
    """The connection, if `held` is one, or a cursor of one."""
    for name, connection, cursor in (
        ("psycopg", "Connection", "Cursor"),
        ("psycopg2._psycopg", "connection", "cursor"),
    ):
        module = sys.modules.get(name)
        if issubclass(type(held), getattr(module, connection, ())):
            return held
        if issubclass(type(held), getattr(module, cursor, ())):
            return held.connection
    return None


def _library_of(raw: object) -> str | None:
    """A file through which the very libpq that made this connection is found."""
    module = type(raw).__module__
    if module == "psycopg.pq.pq_ctypes":
        return str(sys.modules["psycopg.pq._pq_ctypes"].libname)
    return sys.modules[module if module.startswith(("psycopg_binary.", "psycopg_c.")) else "psycopg2._psycopg"].__file__
