"""The time that holds, windows, cooldowns and pauses are measured by. Tests move it; deadlines never use it."""

import time


class Clock:
    def now(self) -> float:
        """Seconds since 1970. For a moment that goes into the journal, use the journal's `now()`."""
        return time.time()

    def monotonic(self) -> float:
        return time.monotonic()
