"""`/metrics`: the whole journal, for Prometheus."""

from collections.abc import Iterator
from copy import deepcopy

from prometheus_client import generate_latest
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from unhang.journal import Journal
from unhang.telemetry import metrics
from unhang.telemetry.tally import Tally


class JournalCollector(Collector):
    def __init__(self, journal: Journal, tally: Tally) -> None:
        self._journal, self._tally = journal, tally

    def text(self) -> bytes:
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        totals = deepcopy(self._tally.totals)  # The gauges may add names to it.
        yield from metrics.of_totals(totals)
        states = metrics.read_all([self._journal])
        for state in states or ():
            running, abandoned = ((record.tool for record in calls) for calls in (state.running, state.abandoned))
            yield from metrics.of_calls_in_flight(totals, running, abandoned)
        yield from metrics.of_journals(totals, states, self._journal.now())
