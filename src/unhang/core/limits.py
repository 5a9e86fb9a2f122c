"""What keeps a tool that hangs from taking more and more: the limit on abandoned calls, and the breaker."""

from collections import Counter

from unhang.core.durations import format_duration
from unhang.core.ending import Ending
from unhang.core.policy import Breaker, Policy
from unhang.core.status import Reason, Status

MOST_BREAKERS = 10_000
LONGEST_TRIAL = 3600.0

Place = tuple[str, ...]  # A tool and its scopes.


class Limits:
    def __init__(self) -> None:
        self.abandoned: Counter[Place] = Counter()
        self._unknowns: dict[Place, tuple[int, float]] = {}  # How many in a row, and when a call may be tried again.

    def refusal(self, place: Place, policy: Policy, now: float) -> Ending | None:
        if (count := self.abandoned[place]) >= policy.max_abandoned:
            detail = f"{count} earlier calls of it are overdue and still running"
            return Ending(Status.REFUSED, reason=Reason.OVERLOADED, detail=detail)
        count, opens_at = self._unknowns.get(place, (0, 0.0))
        if policy.breaker and count >= policy.breaker.after and now < opens_at:
            detail = f"One call is let through within {format_duration(opens_at - now)}"
            return Ending(Status.REFUSED, reason=Reason.BREAKER_OPEN, detail=detail)
        return None

    def started(self, place: Place, breaker: Breaker, budget: float, now: float) -> None:
        """A tool that starts after its breaker's pause is the one trial, and the others wait for its outcome."""
        count, _ = self._unknowns.get(place, (0, 0.0))
        if count >= breaker.after:
            self._unknowns[place] = count, now + breaker.pause + min(budget, LONGEST_TRIAL)

    def count(self, place: Place, breaker: Breaker, status: Status, reason: Reason | None, now: float) -> None:
        if status is Status.REFUSED or reason is Reason.CANCELLED:
            return  # Neither says anything about the tool.
        count, _ = self._unknowns.pop(place, (0, 0.0))
        if status is Status.UNKNOWN:
            self._unknowns[place] = count + 1, now + breaker.pause
            if len(self._unknowns) > MOST_BREAKERS:
                del self._unknowns[next(iter(self._unknowns))]

    def release(self, place: Place) -> None:
        self.abandoned[place] -= 1
        if self.abandoned[place] <= 0:
            del self.abandoned[place]
