"""Background work with a thread that exists only while there is something to do."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from unhang.core.redaction import describe_error, printable
from unhang.system.clock import Clock

LOOK_AT_CLOCK = 1.0  # The clock can jump: a laptop sleeps, a test moves it.
AFTER_FAULT = 60.0

log = logging.getLogger("unhang")

# Takes the seconds that it has, if they are limited. Gives the seconds until it is needed again, or None.
Step = Callable[[float | None], float | None]


class BackgroundLoop:
    def __init__(self, step: Step, clock: Clock) -> None:
        self._step = step
        self._clock = clock
        self._changed = threading.Condition()
        self._has_thread = self._working = self._stopping = False
        self._due: float | None = None

    @property
    def has_work(self) -> bool:
        """Not once it is stopped, or the flush at exit would open the journal of a guard that was closed."""
        return not self._stopping and (self._working or self._due is not None)

    def wake(self) -> None:
        with self._changed:
            self._due, self._stopping = float("-inf"), False
            self._changed.notify_all()
            if not self._has_thread:
                with suppress(RuntimeError):  # The program is ending. `finish` does without a thread.
                    threading.Thread(target=self._serve, name="unhang-alerts", daemon=True).start()
                    self._has_thread = True

    def finish(self, deadline: float, *, retries: bool) -> bool:
        """Waits for what is due now and, with `retries`, by the monotonic `deadline`. False if the time ran out."""
        with self._changed:
            self._changed.notify_all()
            while True:
                left, wait = deadline - time.monotonic(), self._until_due()
                if not self._working and (wait is None or wait > (max(left, 0) if retries else 0)):
                    return True
                if left <= 0:
                    return False
                if wait or self._has_thread or self._working:
                    self._changed.wait(min(wait or left, left, LOOK_AT_CLOCK))
                else:
                    self._work(left)

    def stop(self) -> None:
        with self._changed:
            self._stopping = True
            self._changed.notify_all()

    def _until_due(self) -> float | None:
        return None if self._due is None else max(self._due - self._clock.now(), 0.0)

    def _serve(self) -> None:
        with self._changed:
            while self.has_work:
                if wait := LOOK_AT_CLOCK if self._working else self._until_due():
                    self._changed.wait(min(wait, LOOK_AT_CLOCK))
                else:
                    self._work(None)
            self._has_thread = False
            self._changed.notify_all()

    def _work(self, limit: float | None) -> None:
        """Called with the lock, which it lets go of for the step."""
        self._working, self._due = True, None
        self._changed.release()
        delay: float | None = AFTER_FAULT
        try:
            delay = self._step(limit)
        except Exception as error:
            log.error("Alerts could not be handled: %s", printable(describe_error(error)))
        finally:
            self._changed.acquire()
            self._working = False
            if self._due is None and delay is not None:  # Otherwise a caller woke us while the step ran.
                self._due = self._clock.now() + delay
            self._changed.notify_all()
