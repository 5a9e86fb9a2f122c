"""Loop detection: repetition that brings nothing new.

A call is *stale* when it gives the same result as the last time it was made. There are five rules:

1. the same call fails in the same way 3 times in a row;
2. two calls alternate with the same results, A B A B (for three rounds if one fails, or the run was getting on well);
3. 6 calls in a row are stale and go round, or one call gives the same result 6 times in a row;
4. with no success in between, and whatever the arguments, one error comes 7 times, or known errors come back 7 times;
5. whatever the arguments, 60 calls in a row give a known result or find nothing.
"""

from typing import NamedTuple

from msgspec import Struct

from unhang.agents.digests import CallDigest, ResultDigest, digest_result
from unhang.core.redaction import redact_text

SAME_FAILURES = 3
STALE_CALLS = 6
SAME_ERRORS = 7
FRUITLESS_CALLS = 60
MOST_IN_TURN = 40  # Failures that may pass for one turn's. Further ones count toward a loop.
GETTING_ON = 12  # Different results among the latest calls.

SLOW_POLL = 5.0  # A stale success this many seconds after the last time looks like waiting for a job,
FREE_POLLS = 10  # and this many of them in a row are not counted.
LONGEST_WAIT = 1800.0  # With a sleep in each round it is waiting for sure, and may go on for this long.
MAX_HISTORY = 24
FORGET_AFTER = 600.0  # Seconds without a call. The world has moved on by then, so asking again is fair.
MAX_NAME = 80
ONE_ALERT_FOR = 3600.0

ADVICE = "Repeating it will bring nothing new. Try something different, or tell the user what is in the way."


class Finding(NamedTuple):
    summary: str  # One sentence, which quotes no argument or result.
    tools: tuple[str, ...]


def note_on(loop: Finding) -> str:
    """For the model."""
    return f"This looks like a loop: {redact_text(loop.summary)} {ADVICE}"


class Seen(NamedTuple):
    """A finished call."""

    tool: str
    call: CallDigest
    result: ResultDigest
    error: bool
    at: float

    @property
    def key(self) -> int:
        return self.call.timeless if self.error else self.call.exact

    @property
    def answer(self) -> tuple[str, int]:
        return self.tool, self.result.value

    def matches(self, call: CallDigest) -> bool:
        return self.key == (call.timeless if self.error else call.exact) and self.call.comparable()

    def repeats(self, earlier: "Seen") -> bool:
        return self.result == earlier.result and self.error == earlier.error and earlier.matches(self.call)

    def fails_like(self, other: "Seen") -> bool:
        return self.error and other.error and self.answer == other.answer


def finished(tool: object, call: CallDigest, result: object, error: bool, now: float) -> Seen:
    name = tool[:MAX_NAME] if isinstance(tool, str) else type(tool).__name__
    return Seen(name if name.isprintable() else ascii(name), call, digest_result(result, error=error), error, now)


_Found = tuple[Finding, list[Seen]]


class Repeats(Struct):
    """The rules, on digests. Not safe for two threads at once. A hook keeps it in the journal between calls."""

    results: int = 0
    alerted_at: float | None = None
    history: list[Seen] = []
    failures: int = 0  # How many of the latest calls failed,
    stale: int = 0  # were stale,
    polls: int = 0  # were stale but slow,
    fruitless: int = 0  # and brought nothing new.
    passed_over: int = 0  # Failures that were taken for one turn's.
    news_at: float = 0.0
    current: _Found | None = None

    def add(self, seen: Seen, known: int, turn_began: int | None = None) -> Finding | None:
        """`known` results had come when this call was made, and `turn_began` when its turn is thought to have begun."""
        self._forget_if_idle(seen.at)
        if any(seen.fails_like(other) or seen.repeats(other) for other in self._since(known)):
            return None  # Calls that were made together are one try, not repetition.
        alike = [other for other in self._since(turn_began) if seen.fails_like(other)]
        if alike and not any(seen.repeats(other) for other in alike) and self.passed_over < MOST_IN_TURN:
            self.passed_over += 1
            return None
        if not alike:
            self.passed_over = 0
        self._count(seen)
        self.results += 1
        self.history = [*self.history[1 - MAX_HISTORY :], seen]
        self.current = self._same_failure() or self._cycle() or self._known_errors() or self._nothing_new()
        return self.current[0] if self.current else None

    def continued_by(self, call: CallDigest, now: float) -> Finding | None:
        """The loop that the run is in, if `call` is one of its calls."""
        self._forget_if_idle(now)
        if self.current and any(seen.matches(call) for seen in self.current[1]):
            return self.current[0]
        return None

    def take_alert(self, now: float) -> bool:
        """Whether a person is to hear of a loop now."""
        is_due = self.alerted_at is None or now - self.alerted_at >= ONE_ALERT_FOR
        if is_due:
            self.alerted_at = now
        return is_due

    def polled(self) -> None:
        """A tool that is meant to poll was called, so the sleeps around it are no loop either."""
        self.stale = self.polls = self.fruitless = 0

    def _latest(self, count: int) -> list[Seen]:
        return self.history[-count:] if count > 0 else []

    def _since(self, results: int | None) -> list[Seen]:
        return [] if results is None else self._latest(self.results - results)

    def _forget_if_idle(self, now: float) -> None:
        if self.history and now - self.history[-1].at > FORGET_AFTER:
            self.history, self.failures, self.fruitless, self.current = [], 0, 0, None

    def _count(self, seen: Seen) -> None:
        call = seen.call  # Equal calls have equal timeless digests, and comparing those first is much the cheaper.
        alike = (earlier for earlier in reversed(self.history) if earlier.call.timeless == call.timeless)
        last_time = next((earlier for earlier in alike if earlier.matches(call)), None)
        self.failures = self.failures + 1 if seen.error else 0
        if last_time is None or not seen.repeats(last_time):
            self.stale, self.polls, self.news_at = 0, 0, seen.at
        elif self._is_waiting(seen, last_time):
            self.failures = self.stale = 0
            return
        elif not seen.error and seen.at - last_time.at >= SLOW_POLL and self.polls < FREE_POLLS:
            self.polls += 1
        else:
            self.stale += 1
        if not (seen.result.is_empty or seen.result in [earlier.result for earlier in self.history]):
            self.fruitless = 0
        elif not seen.result.is_receipt:
            self.fruitless += 1

    def _is_waiting(self, seen: Seen, last_time: Seen) -> bool:
        slept = any(earlier.call.waits and earlier.at >= last_time.at for earlier in self.history)
        return slept and seen.at - last_time.at >= SLOW_POLL and seen.at - self.news_at < LONGEST_WAIT

    def _same_failure(self) -> _Found | None:
        last = self._latest(SAME_FAILURES)
        if self.failures < SAME_FAILURES or not all(last[-1].repeats(earlier) for earlier in last):
            return None
        return _found(f"failed in the same way at least {SAME_FAILURES} times in a row, with the same arguments", last)

    def _cycle(self) -> _Found | None:
        if self.stale < 2:
            return None
        stale = self._latest(self.stale)
        distinct = len({seen.key for seen in stale})
        if self.stale + 1 >= STALE_CALLS and distinct == 1:
            return _found(f"gave the same result to the same call {self.stale + self.polls + 1} times", stale)
        # A harness's routine between real steps is stale too, but it does not go round.
        if (self.stale >= STALE_CALLS and self.stale > distinct) or self._alternates():
            return _found(f"went round the same {distinct} calls again, with the same results", stale)
        return None

    def _alternates(self) -> bool:
        """One retry is fair. So is a second look at two things, in a run that has just learnt a lot."""
        a, b = self._latest(2)
        is_fair = a.error or b.error or len({seen.answer for seen in self.history}) >= GETTING_ON
        length = 6 if is_fair else 4
        last = self._latest(length)
        return a.key != b.key and len(last) == length and all(last[i].repeats(last[i - 2]) for i in range(2, length))

    def _known_errors(self) -> _Found | None:
        failures = self._latest(self.failures)
        errors = [seen.answer for seen in failures]
        times = errors.count(errors[-1]) if errors else 0
        if times < 2 or max(times, len(errors) - len(set(errors))) < SAME_ERRORS:
            return None
        # An error that came only once is no part of the loop.
        again = [seen for seen in failures if errors.count(seen.answer) > 1]
        what = "error" if len(again) == times else "errors"
        return _found(f"failed {len(again)} times with the same {what}, and nothing succeeded in between", again)

    def _nothing_new(self) -> _Found | None:
        if self.fruitless < FRUITLESS_CALLS or self.history[-1].result.is_receipt:
            return None
        calls = [seen for seen in self.history if not seen.result.is_receipt]
        return _found(f"brought nothing new in {self.fruitless} calls, whatever the arguments", calls)


def _found(what: str, calls: list[Seen]) -> _Found:
    tools = tuple(dict.fromkeys(seen.tool for seen in calls))
    return Finding(f"{' and '.join(tools)} {what}.", tools), calls
