"""What `guard.agent` watches for, and when a run has stalled or passed its limit. No clock and no lock."""

import math
from dataclasses import dataclass, field
from typing import Self

from unhang.config.schema import web_url
from unhang.core.durations import Duration, parse_duration
from unhang.core.settings import one_of, under

# A timer that comes this late shows that the whole process stood still, which is the watcher's to report.
FROZEN = 1.0


@dataclass(frozen=True)
class Heartbeat:
    stall: float
    limit: float
    ping_url: str | None = field(repr=False)
    cancels: bool = False  # At its limit.

    @classmethod
    def read(cls, stall: Duration | None, limit: Duration | None, ping_url: str | None, on_limit: str) -> Self:
        with under("stall"):
            stall_seconds = parse_duration("off" if stall is None else stall, off=True)
        with under("limit"):
            limit_seconds = parse_duration("off" if limit is None else limit, off=True)
        with under("on_limit"):
            cancels = one_of("alert", "cancel")(on_limit) == "cancel"
        with under("ping_url"):
            return cls(stall_seconds, limit_seconds, web_url(ping_url) if ping_url else None, cancels)


class RunTimers:
    """Moments are monotonic seconds. `stall` and `limit` are infinite when they are off."""

    def __init__(self, stall: float, limit: float, now: float) -> None:
        self.stall, self.limit = stall, limit
        self._stalls_at = now + stall
        self._ends_at = now + limit
        self._paused_at: float | None = None
        self._excused = False

    @property
    def due(self) -> float:
        return math.inf if self._paused_at is not None else min(self._stalls_at, self._ends_at)

    def beat(self, now: float) -> None:
        self._stalls_at = now + self.stall
        self._excused = False

    def set_paused(self, paused: bool, now: float) -> None:
        if paused and self._paused_at is None:
            self._paused_at = now
        elif not paused and self._paused_at is not None:
            self._ends_at += now - self._paused_at
            self._paused_at = None
            self.beat(now)

    def take_stall(self, now: float) -> bool:
        """True once for each stall."""
        if self._paused_at is not None or now < self._stalls_at:
            return False
        if now - self._stalls_at > FROZEN and not self._excused:
            self._stalls_at, self._excused = now + self.stall, True
            return False
        self._stalls_at = math.inf
        return True

    def take_limit(self, now: float) -> bool:
        """True once."""
        if self._paused_at is not None or now < self._ends_at:
            return False
        self._ends_at = math.inf
        return True
