"""Hands items to one function, in order, off the sender's thread."""

import threading
from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

from unhang.system.forks import reset_after_fork
from unhang.system.workers import workers

T = TypeVar("T")


class Courier(Generic[T]):
    """It holds a thread only while it has items. Past `capacity` the oldest are dropped. `deliver` must not raise."""

    def __init__(self, deliver: Callable[[T], object], capacity: int) -> None:
        self._deliver = deliver
        self._capacity = capacity
        self.after_fork()
        reset_after_fork(self)

    def after_fork(self) -> None:
        self.waiting: deque[T] = deque(maxlen=self._capacity)
        self.busy = False
        self._idle = threading.Condition()

    def send(self, item: T) -> None:
        with self._idle:
            self.waiting.append(item)
            if self.busy:
                return
            self.busy = True
        try:
            workers.submit(self._drain)
        except RuntimeError:
            self.busy = False  # No thread is to be had. The item goes with the next one.

    def wait_until_idle(self, timeout: float) -> bool:
        with self._idle:
            return self._idle.wait_for(lambda: not self.busy, max(timeout, 0))

    def _drain(self) -> None:
        while True:
            with self._idle:
                if not self.waiting:
                    self.busy = False
                    self._idle.notify_all()
                    return
                item = self.waiting.popleft()
            self._deliver(item)
