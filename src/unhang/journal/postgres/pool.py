"""A few connections, lent in turn to callers who each have their own time limit."""

import threading
import time
from collections import deque
from collections.abc import Callable
from queue import Empty, Queue  # A SimpleQueue would stop every greenlet, if gevent patches after this import.

from unhang.journal.postgres.connection import Connection, Lost, Unanswered
from unhang.system.forks import reset_after_fork
from unhang.system.workers import workers

MOST_CONNECTIONS = 4
SPARE_FOR = 30.0  # A connection that was not needed for this long is closed, unless it is the last.
PAUSE_WHEN_FULL = 1.0


class Pool:
    """Connects on a thread of its own, one connection at a time.

    So a hung resolver holds one thread and no caller, and a connection that takes longer to make than any caller
    will wait is still there for the next.
    """

    def __init__(self, connect: Callable[[], Connection], most: int = MOST_CONNECTIONS) -> None:
        self._connect, self._most = connect, most
        self._all: set[Connection] = set()
        self.after_fork()
        reset_after_fork(self)

    def after_fork(self) -> None:
        for connection in self._all:
            connection.disown()
        self._lock = threading.RLock()
        self._all = set()
        self._idle: deque[Connection] = deque()
        self._waiters: deque[Queue[Connection | Exception]] = deque()
        self._connecting = self._closed = False
        self._grow_after = 0.0

    def take(self, give_up: float) -> Connection:
        with self._lock:
            self._closed = False
            if self._idle:
                return self._idle.pop()
            waiter: Queue[Connection | Exception] = Queue()
            self._waiters.append(waiter)
            self._grow()
        try:
            answer = waiter.get(timeout=max(give_up - time.monotonic(), 0.0))
        except Empty:
            self._withdraw(waiter)
            raise Unanswered from None
        except BaseException:
            self._withdraw(waiter)
            raise
        if isinstance(answer, Exception):
            raise answer
        return answer

    def give_back(self, connection: Connection) -> None:
        with self._lock:
            if connection not in self._all:  # It was taken before a fork.
                return
            if self._waiters:
                self._waiters.popleft().put(connection)
            elif self._closed:
                self.discard(connection)
            else:
                connection.idle_since = now = time.monotonic()
                self._idle.append(connection)
                if now - self._idle[0].idle_since > SPARE_FOR:
                    self.discard(self._idle.popleft())

    def discard(self, connection: Connection) -> None:
        with self._lock:
            self._all.discard(connection)
            connection.close()
            self._grow()

    def discard_idle(self) -> None:
        with self._lock:
            while self._idle:
                self.discard(self._idle.pop())

    def close(self) -> None:
        """Those that are lent out are closed when they come back. A later `take` opens the pool again."""
        with self._lock:
            self._closed = True
            self.discard_idle()

    def _withdraw(self, waiter: Queue[Connection | Exception]) -> None:
        with self._lock:
            if waiter in self._waiters:
                self._waiters.remove(waiter)
            elif not waiter.empty() and isinstance(answer := waiter.get(), Connection):  # It came just too late.
                self.give_back(answer)

    def _grow(self) -> None:
        has_room = not self._all or (len(self._all) < self._most and time.monotonic() >= self._grow_after)
        if self._waiters and has_room and not self._connecting:
            self._connecting = True
            if not workers.submit(self._add_one):
                self._fail(Lost("no thread could be had"))

    def _add_one(self) -> None:
        try:
            connection = self._connect()
        except Exception as error:
            self._fail(error)
            return
        with self._lock:
            self._connecting = False
            self._all.add(connection)
            self.give_back(connection)
            self._grow()

    def _fail(self, error: Exception) -> None:
        """If the server only has no room for one more, the waiters share the connections that there are."""
        with self._lock:
            self._connecting = False
            self._grow_after = time.monotonic() + PAUSE_WHEN_FULL
            while self._waiters and not self._all:
                self._waiters.popleft().put(error)
