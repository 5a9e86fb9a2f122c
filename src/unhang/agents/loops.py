"""The loop rules, for a program that has no guard."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from unhang.agents.digests import digest_call
from unhang.agents.loop_rules import Repeats, finished


@dataclass(frozen=True, slots=True)
class Loop:
    """A loop that was found. `summary` is one sentence, and quotes no argument or result."""

    summary: str
    tools: tuple[str, ...]


class LoopDetector:
    """Watches the calls of one run, in order. It keeps digests of the last few, and none of their text."""

    def __init__(self, *, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._repeats = Repeats()
        self._turn: tuple[object, int] = None, 0  # And how many results had come before it.

    def observe(
        self, tool: str, args: object, result: object, error: bool = False, *, turn: object = None
    ) -> Loop | None:
        """Takes one finished call. Returns a `Loop` for each call that completes or continues one.

        Calls with an equal `turn` were asked for together, so those that fail alike are one try.
        """
        if turn is None or turn != self._turn[0]:
            self._turn = turn, self._repeats.results
        seen = finished(tool, digest_call(tool, args), result, bool(error), self._clock())
        found = self._repeats.add(seen, self._turn[1])
        return Loop(*found) if found else None
