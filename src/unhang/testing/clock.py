"""A clock for tests of things that take hours."""

from unhang.core.durations import Duration, parse_duration
from unhang.system.clock import Clock


class MovableClock(Clock):
    """Runs with the real clock, and jumps ahead on request. That moves holds, windows and cooldowns, not deadlines."""

    def __init__(self) -> None:
        self._ahead = 0.0

    def advance(self, by: Duration) -> None:
        self._ahead += parse_duration(by, zero=True)

    def now(self) -> float:
        return super().now() + self._ahead

    def monotonic(self) -> float:
        return super().monotonic() + self._ahead
