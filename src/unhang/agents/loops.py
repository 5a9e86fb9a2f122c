"""Loop detection: repetition that brings nothing new.

A call is *stale* when it gives the same result as the last time it was made. There are four rules:

1. the same call fails in the same way 3 times in a row;
2. two calls alternate with the same results, A B A B (for three rounds if one fails: one retry is fair);
3. 6 calls in a row are stale, or one call gives the same result 6 times in a row;
4. with no success in between, and whatever the arguments, one error comes 7 times, or known errors come back 7 times.
"""

import math
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from unhang.agents.digests import CallDigest, digest_call, digest_result

SAME_FAILURES = 3
STALE_CALLS = 6
SAME_ERRORS = 7

SLOW_POLL = 5.0  # A stale success this many seconds after the last time looks like waiting for a job,
FREE_POLLS = 10  # and this many of them in a row are not counted.
MAX_HISTORY = 24
FORGET_AFTER = 600.0  # Seconds without a call. The world has moved on by then, so asking again is fair.
MAX_NAME = 80


@dataclass(frozen=True, slots=True)
class Loop:
    """A loop that was found. `summary` is one sentence, and quotes no argument or result."""

    summary: str
    tools: tuple[str, ...]


class _Seen(NamedTuple):
    tool: str
    call: CallDigest
    result: int
    error: bool
    at: float

    @property
    def key(self) -> int:
        return self.call.timeless if self.error else self.call.exact

    def matches(self, call: CallDigest) -> bool:
        return self.key == (call.timeless if self.error else call.exact) and self.call.comparable()

    def repeats(self, earlier: "_Seen") -> bool:
        return self.result == earlier.result and self.error == earlier.error and earlier.matches(self.call)

    def echoes(self, other: "_Seen") -> bool:
        same_error = self.error and other.error and (self.tool, self.result) == (other.tool, other.result)
        return same_error or self.repeats(other)


class LoopDetector:
    """Watches the calls of one run, in order. It keeps digests of the last few, and none of their text."""

    def __init__(self, *, clock: Callable[[], float] = time.monotonic) -> None:
        self._repeats = Repeats(clock)

    def observe(self, tool: str, args: object, result: object, error: bool = False) -> Loop | None:
        """Takes one finished call. Returns a `Loop` for each call that completes or continues one."""
        return self._repeats.add(tool, digest_call(tool, args), digest_result(result), bool(error))


class Repeats:
    """The rules, on digests. Not safe for two threads at once."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self.alerted_at = -math.inf  # For whoever alerts on its loops.
        self.results = 0
        self._clock = clock
        self._history: deque[_Seen] = deque(maxlen=MAX_HISTORY)
        self._failures: deque[_Seen] = deque(maxlen=MAX_HISTORY)  # Since the last success.
        self._stale = 0
        self._polls = 0
        self._current: tuple[Loop, list[_Seen]] | None = None

    def add(self, tool: str, call: CallDigest, result: int, error: bool, unseen: int = 0) -> Loop | None:
        """`unseen` is how many of the latest results came after this call was made."""
        self._forget_if_idle()
        seen = _Seen(_shown(tool), call, result, error, self._clock())
        if unseen and any(seen.echoes(other) for other in list(self._history)[-unseen:]):
            return None  # Calls that were made together are one try, not repetition.
        self.results += 1
        self._count_stale(seen)
        self._history.append(seen)
        if error:
            self._failures.append(seen)
        else:
            self._failures.clear()
        self._current = (self._same_failure() or self._cycle() or self._known_errors()) if error else self._cycle()
        return self._current[0] if self._current else None

    def continued_by(self, call: CallDigest) -> Loop | None:
        """The loop that the run is in, if `call` is one of its calls."""
        self._forget_if_idle()
        if self._current and any(seen.matches(call) for seen in self._current[1]):
            return self._current[0]
        return None

    def polled(self) -> None:
        """A tool that is meant to poll was called, so the sleeps around it are no loop either."""
        self._stale = self._polls = 0

    def _forget_if_idle(self) -> None:
        if self._history and self._clock() - self._history[-1].at > FORGET_AFTER:
            self._history.clear()
            self._failures.clear()
            self._current = None

    def _count_stale(self, seen: _Seen) -> None:
        call = seen.call  # Equal calls have equal timeless digests, and comparing those first is much the cheaper.
        alike = (earlier for earlier in reversed(self._history) if earlier.call.timeless == call.timeless)
        last_time = next((earlier for earlier in alike if earlier.matches(call)), None)
        if last_time is None or not seen.repeats(last_time):
            self._stale = self._polls = 0
        elif not seen.error and seen.at - last_time.at >= SLOW_POLL and self._polls < FREE_POLLS:
            self._polls += 1
        else:
            self._stale += 1

    def _same_failure(self) -> tuple[Loop, list[_Seen]] | None:
        last = list(self._failures)[-SAME_FAILURES:]
        if len(last) < SAME_FAILURES or not all(last[-1].repeats(earlier) for earlier in last):
            return None
        return _found(f"failed in the same way at least {SAME_FAILURES} times in a row, with the same arguments", last)

    def _cycle(self) -> tuple[Loop, list[_Seen]] | None:
        if self._stale < 2:
            return None
        history = list(self._history)
        stale = history[-self._stale :]
        distinct = len({seen.key for seen in stale})
        if self._stale + 1 >= STALE_CALLS and distinct == 1:
            return _found(f"gave the same result to the same call {self._stale + self._polls + 1} times", stale)
        if self._stale >= STALE_CALLS or _alternates(history):
            return _found(f"went round the same {distinct} calls again, with the same results", stale)
        return None

    def _known_errors(self) -> tuple[Loop, list[_Seen]] | None:
        errors = [(seen.tool, seen.result) for seen in self._failures]
        times = errors.count(errors[-1]) if errors else 0
        if times < 2 or max(times, len(errors) - len(set(errors))) < SAME_ERRORS:
            return None
        # An error that came only once is no part of the loop.
        again = [seen for seen in self._failures if errors.count((seen.tool, seen.result)) > 1]
        what = "error" if len(again) == times else "errors"
        return _found(f"failed {len(again)} times with the same {what}, and nothing succeeded in between", again)


def _alternates(history: list[_Seen]) -> bool:
    a, b = history[-2:]
    length = 2 * (SAME_FAILURES if a.error or b.error else 2)
    last = history[-length:]
    return a.key != b.key and len(last) == length and all(last[i].repeats(last[i - 2]) for i in range(2, length))


def _found(what: str, calls: list[_Seen]) -> tuple[Loop, list[_Seen]]:
    tools = tuple(dict.fromkeys(seen.tool for seen in calls))
    return Loop(f"{' and '.join(tools)} {what}.", tools), calls


def _shown(tool: object) -> str:
    name = tool[:MAX_NAME] if isinstance(tool, str) else type(tool).__name__
    return name if name.isprintable() else ascii(name)
