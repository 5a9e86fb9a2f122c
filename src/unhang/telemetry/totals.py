"""Counts of calls and of their durations, in a table of bounded size."""

from bisect import bisect_left

from msgspec import Struct, field

from unhang.core.redaction import printable
from unhang.core.status import Status

MOST_TOOLS = 200
OTHER = "(other)"  # Stands for every name past the first MOST_TOOLS.
BUCKETS = (0.01, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 20.0, 30.0, 60.0, 120.0, 300.0)
OUTCOMES = (Status.OK, Status.FAILED, Status.UNKNOWN, Status.REFUSED)


class ToolTotals(Struct):
    # All start at zero together, so that Prometheus sees a tool's first timeout as an increase.
    calls: dict[Status, int] = field(default_factory=lambda: dict.fromkeys(OUTCOMES, 0))
    buckets: list[int] = field(default_factory=lambda: [0] * (len(BUCKETS) + 1))  # Not cumulative.
    seconds: float = 0.0


class Totals(Struct):
    tools: dict[str, ToolTotals] = {}

    def label(self, tool: str) -> str:
        """The name under which the tool is counted, now and from now on."""
        name = printable(tool)
        if name not in self.tools:
            name = name if len(self.tools) < MOST_TOOLS else OTHER
            self.tools.setdefault(name, ToolTotals())
        return name

    def add(self, tool: str, status: Status, seconds: float) -> None:
        totals = self.tools[self.label(tool)]
        totals.calls[status] += 1
        if status is not Status.REFUSED:
            totals.buckets[bisect_left(BUCKETS, seconds)] += 1
            totals.seconds += seconds
