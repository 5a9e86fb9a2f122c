"""Background work with a thread that exists only while there is something to do."""

import logging
import threading
import time
from collections.abc import Callable

from unhang.core.redaction import describe_error, printable
from unhang.system.clock import Clock

LINGER = 2.0
LOOK_AT_CLOCK = 1.0  # The clock can jump: a laptop sleeps, a test moves it.
AFTER_FAULT = 60.0

log = logging.getLogger("unhang")

# Takes the seconds that it has, if they are limited. Gives the seconds until it is needed again, or None.
Step = Callable[[float | None], float | None]


class Chore:
    def __init__(self, step: Step, clock: Clock) -> None:
        self._step = step
        self._clock = clock
        self._changed = threading.Condition()
        self._has_thread = False
        self._working = False
        self._woken = False
        self._stopping = False
        self._due: float | None = None

    @property
    def has_work(self) -> bool:
        return self._woken or self._working or self._due is not None

    def wake(self) -> None:
        if self._woken and self._has_thread:
            return  # Without the lock: a thousand threads may come through here together.
        with self._changed:
            self._woken = True
            self._changed.notify_all()
        self.stand_by()

    def stand_by(self) -> None:
        """Starts the thread ahead of its work, since Python may refuse to once the program is ending."""
        with self._changed:
            self._stopping = False
            if self._has_thread:
                return
            self._has_thread = True
        try:
            threading.Thread(target=self._serve, name="unhang-alerts", daemon=True).start()
        except RuntimeError:
            with self._changed:
                self._has_thread = False  # The next `wake` tries again, and `finish` does without.
                self._changed.notify_all()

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
                if self._has_thread or self._working:
                    self._changed.wait(min(left, LOOK_AT_CLOCK))
                elif wait:
                    self._changed.wait(min(wait, left))
                else:
                    self._work(left)

    def stop(self) -> None:
        with self._changed:
            self._stopping = True
            self._changed.notify_all()

    def _until_due(self) -> float | None:
        if self._woken:
            return 0.0
        return None if self._due is None else max(self._due - self._clock.now(), 0.0)

    def _serve(self) -> None:
        with self._changed:
            idle_until = time.monotonic() + LINGER
            while not self._stopping:
                wait = LOOK_AT_CLOCK if self._working else self._until_due()
                if wait == 0:
                    self._work(None)
                    idle_until = time.monotonic() + LINGER
                elif wait is not None:
                    self._changed.wait(min(wait, LOOK_AT_CLOCK))
                elif (linger := idle_until - time.monotonic()) > 0:
                    self._changed.wait(linger)
                else:
                    break
            self._has_thread = False
            self._changed.notify_all()

    def _work(self, limit: float | None) -> None:
        """Called with the lock, which it lets go of for the step."""
        self._woken, self._working, self._due = False, True, None
        self._changed.release()
        delay: float | None = AFTER_FAULT
        try:
            delay = self._step(limit)
        except Exception as error:
            log.error("Alerts could not be handled: %s", printable(describe_error(error)))
        finally:
            self._changed.acquire()
            self._working = False
            self._due = None if delay is None else self._clock.now() + delay
            self._changed.notify_all()
