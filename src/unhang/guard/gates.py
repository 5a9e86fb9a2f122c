"""What keeps a tool that hangs from taking more and more: the limit on abandoned calls, and the breaker."""

from collections import Counter

from unhang.core.durations import format_duration
from unhang.core.policy import Breaker, Policy
from unhang.core.status import Reason, Status
from unhang.runners.work import Ending
from unhang.system.clock import Clock

MOST_BREAKERS = 10_000

Key = tuple[str, str, str]  # The tool, the policy's scope and the work's.


class Gates:
    """The engine's lock guards it."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.abandoned: Counter[Key] = Counter()
        self._unknowns: dict[Key, tuple[int, float]] = {}  # How many in a row, and when a call may be tried again.

    def refusal(self, key: Key, policy: Policy) -> Ending | None:
        if (count := self.abandoned.get(key, 0)) >= policy.max_abandoned:
            detail = f"{count} earlier calls of it are overdue and still running"
            return Ending(Status.REFUSED, reason=Reason.OVERLOADED, detail=detail)
        return self._breaker_refusal(key, policy.breaker, policy.budget) if policy.breaker else None

    def _breaker_refusal(self, key: Key, breaker: Breaker, budget: float) -> Ending | None:
        count, opens_at = self._unknowns.get(key, (0, 0.0))
        if count < breaker.after:
            return None
        now = self._clock.monotonic()
        if now < opens_at:
            detail = f"One call is let through within {format_duration(opens_at - now)}"
            return Ending(Status.REFUSED, reason=Reason.BREAKER_OPEN, detail=detail)
        self._unknowns[key] = count, now + breaker.pause + min(budget, 3600)  # This is that call; the others wait.
        return None

    def count(self, key: Key, breaker: Breaker, status: Status, reason: Reason | None) -> None:
        if status is Status.REFUSED or reason is Reason.CANCELLED:
            return  # Neither says anything about the tool.
        count, _ = self._unknowns.pop(key, (0, 0.0))
        if status is Status.UNKNOWN:
            self._unknowns[key] = count + 1, self._clock.monotonic() + breaker.pause
            if len(self._unknowns) > MOST_BREAKERS:
                del self._unknowns[next(iter(self._unknowns))]

    def release(self, key: Key) -> None:
        self.abandoned[key] -= 1
        if self.abandoned[key] <= 0:
            del self.abandoned[key]
