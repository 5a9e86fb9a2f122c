"""One lasting thread for each scope, for tools that use objects which are bound to their thread."""

import threading
from collections import deque
from collections.abc import Callable, Hashable

from unhang.system.forks import reset_after_fork
from unhang.system.workers import Job, run_safely

MOST_THREADS = 256  # One for each scope. Past this or the next bound, a call is refused as `overloaded`.
MOST_WAITING = 1000


class PinnedThread:
    def __init__(self) -> None:
        self._jobs: deque[tuple[Job, Callable[[], bool]]] = deque()
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._serve, name="unhang-pinned", daemon=True)
        self._thread.start()

    def is_current(self) -> bool:
        return self._thread is threading.current_thread()

    def submit(self, job: Job, is_wanted: Callable[[], bool]) -> None:
        """Raises RuntimeError if too many jobs are waiting."""
        with self._changed:
            self._jobs = deque(entry for entry in self._jobs if entry[1]())
            if len(self._jobs) >= MOST_WAITING:
                raise RuntimeError(f"{MOST_WAITING} calls are waiting for its pinned thread")
            self._jobs.append((job, is_wanted))
            self._changed.notify()

    def _serve(self) -> None:
        while True:
            run_safely(run_safely(self._next_job()))

    def _next_job(self) -> Job:
        with self._changed:
            self._changed.wait_for(lambda: self._jobs)
            return self._jobs.popleft()[0]


class PinnedThreads:
    """They never end: the objects that were made on them would be lost."""

    def __init__(self) -> None:
        self.after_fork()
        reset_after_fork(self)

    def after_fork(self) -> None:
        self._lock = threading.Lock()
        self._threads: dict[Hashable, PinnedThread] = {}

    def is_current(self, scope: Hashable) -> bool:
        """Whether this code runs on the thread of that scope."""
        return scope in self._threads and self._threads[scope].is_current()

    def of(self, scope: Hashable) -> PinnedThread:
        """Raises RuntimeError if there is no room for another."""
        with self._lock:
            if scope not in self._threads:
                if len(self._threads) >= MOST_THREADS:
                    raise RuntimeError(f"{MOST_THREADS} scopes have a pinned thread already")
                self._threads[scope] = PinnedThread()
            return self._threads[scope]


pinned_threads = PinnedThreads()
