"""Suggests a budget for each tool from its history. A call that timed out is a lower bound, never a duration."""

import math
from collections.abc import Iterator, Sequence
from typing import Literal

from msgspec import Struct

from unhang.core.durations import LONGEST
from unhang.core.record import Record
from unhang.core.status import TIMEOUTS, Reason, Status
from unhang.journal import Journal, Query

HISTORY = 1000  # The latest calls of each tool.
MOST_TOOLS = 500
ENOUGH = 20  # Calls that succeeded.
HEADROOM = 2
_RARE = 0.01  # The share of calls that a budget taken from the p99 ignores.
_ROUND_BUDGETS = (1, 2, 3, 5, 10, 15, 20, 30, 45, 60, 90, 120, 180, 300, 600, 900, 1200, 1800, 2700, 3600)

Finding = Literal["too_few_calls", "moving_deadline", "too_tight", "cut_short", "hangs", "no_timeouts"]


class Percentile(Struct, frozen=True):
    seconds: float
    at_least: bool  # It depends on how long the calls that timed out would have taken.


class Suggestion(Struct, frozen=True, kw_only=True):
    tool: str
    calls: int  # That finished or timed out.
    p50: Percentile | None
    p99: Percentile | None
    late: int
    never: int
    budget: float | None  # Of its latest call. None if that was off.
    suggested: float | None
    finding: Finding
    effect_assumed: bool  # Its latest call had no declared effect.


def suggest_budgets(journal: Journal, tools: Sequence[str]) -> Iterator[Suggestion]:
    for tool in tools:
        with journal.reading() as store:
            history = store.calls(Query(tool=tool, limit=HISTORY))
        if history:
            yield suggest(history)


def suggest(history: Sequence[Record]) -> Suggestion:
    """From the calls of one tool, newest first. One that was refused, cancelled or lost says nothing of its speed."""
    finished = [call for call in history if call.status in (Status.OK, Status.FAILED)]
    never = [call for call in history if call.status is Status.UNKNOWN and call.reason in TIMEOUTS]
    durations, bounds = [_seconds(call) for call in finished], [_seconds(call) for call in never]
    finding, suggested = _judge(finished, never)
    return Suggestion(
        tool=history[0].tool,
        calls=len(finished) + len(never),
        p50=_percentile(50, durations, bounds),
        p99=_percentile(99, durations, bounds),
        late=sum(call.late for call in finished),
        never=len(never),
        budget=history[0].budget,
        suggested=suggested,
        finding=finding,
        effect_assumed=history[0].effect_assumed,
    )


def _judge(finished: Sequence[Record], never: Sequence[Record]) -> tuple[Finding, float | None]:
    if sum(call.status is Status.OK for call in finished) < ENOUGH:
        return "too_few_calls", None
    rare = _RARE * (len(finished) + len(never))
    if sum(map(_outlived_its_budget, finished)) > rare:
        return "moving_deadline", None
    needed = HEADROOM * _ranked(99, [_seconds(call) for call in finished])
    late, cut_short = sum(call.late for call in finished), [call for call in never if _was_cut_short(call)]
    if len(cut_short) > rare:  # Nothing shows that they hung, so they are given no less than they had.
        needed = max(needed, *(call.budget or 0.0 for call in cut_short))
    counts: dict[Finding, int] = {"too_tight": late, "cut_short": len(cut_short), "hangs": len(never) - len(cut_short)}
    return max(counts, key=counts.__getitem__) if late or never else "no_timeouts", _rounded_up(needed)


def _outlived_its_budget(call: Record) -> bool:
    """In time all the same: progress or a pause moved its deadline. The margin allows for a deadline that woke late."""
    return not call.late and call.budget is not None and _seconds(call) > call.budget + 0.25


def _was_cut_short(call: Record) -> bool:
    """It was stopped so soon after its deadline that a little more time might have been enough."""
    ran = math.inf if call.ended is None else call.ended - call.started
    return call.reason is Reason.DEADLINE and ran < HEADROOM * _seconds(call)


def _percentile(percent: int, durations: list[float], bounds: list[float]) -> Percentile | None:
    if not (durations or bounds):
        return None
    least, most = _ranked(percent, durations + bounds), _ranked(percent, durations + [math.inf] * len(bounds))
    return Percentile(least, at_least=least < most)


def _ranked(percent: int, values: list[float]) -> float:
    return sorted(values)[math.ceil(len(values) * percent / 100) - 1]


def _rounded_up(seconds: float) -> float:
    whole_hours = min(math.ceil(seconds / 3600) * 3600, LONGEST)
    return float(next((budget for budget in _ROUND_BUDGETS if budget >= seconds), whole_hours))


def _seconds(call: Record) -> float:
    return call.elapsed or 0.0
