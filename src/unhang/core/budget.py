"""The time that one caller gives a tool. Moments are seconds on a monotonic clock, which the caller reads."""

from msgspec import Struct

FIRST_BACKOFF, LONGEST_BACKOFF = 0.1, 5.0


class Budget(Struct, gc=False):
    length: float
    deadline: float
    cap: float  # No progress and no retry moves the deadline past it.
    paused_at: float | None = None
    _before_pause: tuple[float, float] = (0.0, 0.0)

    def end_by(self, moment: float) -> None:
        self.cap = min(self.cap, moment)
        self.deadline = min(self.deadline, moment)

    def renew(self, now: float) -> None:
        self.deadline = min(now + self.length, self.cap)

    def extend(self, now: float) -> bool:
        """The tool has made progress. Returns whether that moved the deadline."""
        moves = self.paused_at is None and min(now + self.length, self.cap) > self.deadline
        if moves:
            self.renew(now)
        return moves

    def pause(self, now: float, until: float) -> None:
        self.paused_at, self._before_pause = now, (self.deadline, self.cap)
        self.deadline = self.cap = until

    def resume(self, now: float) -> None:
        if self.paused_at is not None:
            self.deadline, self.cap = (moment + now - self.paused_at for moment in self._before_pause)
            self.paused_at = None


def backoff(retries: int, chance: float) -> float:
    """The wait before the next try. `chance`, from 0 to 1, keeps callers who failed together from retrying together."""
    return min(FIRST_BACKOFF * 2.0**retries, LONGEST_BACKOFF) * (1 + chance) / 2
