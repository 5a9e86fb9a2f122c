"""The metrics as Prometheus gets them. A process and `unhang ui` give the same ones."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric

from unhang.core.problems import JournalError
from unhang.core.redaction import printable
from unhang.journal import Journal
from unhang.telemetry.state import UNDELIVERED, Snapshot, read_state
from unhang.telemetry.totals import BUCKETS, Totals

MOST_SERVERS = 200
ALERTS_COUNT_FOR = 2 * 86400.0  # A day of trying, and a day in which to notice that we gave up.

_BOUNDS = (*map(str, BUCKETS), "+Inf")


def of_totals(totals: Totals) -> Iterator[Metric]:
    calls = CounterMetricFamily(
        "unhang_calls", "Calls, by the status that their caller got.", labels=["tool", "status"]
    )
    durations = HistogramMetricFamily(
        "unhang_call_duration_seconds", "How long callers waited, refused calls aside.", labels=["tool"]
    )
    for tool, counted in totals.tools.items():
        for status, count in counted.calls.items():
            calls.add_metric([tool, status.value], count)
        durations.add_metric([tool], list(zip(_BOUNDS, accumulate(counted.buckets), strict=True)), counted.seconds)
    yield from (calls, durations)


def of_calls_in_flight(totals: Totals, running: Iterable[str], abandoned: Iterable[str]) -> Iterator[Metric]:
    """Takes the name of each call's tool."""
    yield _by_tool("unhang_calls_running", "Calls whose caller is waiting.", totals, running)
    yield _by_tool("unhang_calls_abandoned", "Calls that still run after their caller left.", totals, abandoned)


def read_all(journals: Iterable[Journal]) -> list[Snapshot] | None:
    """None if one of them cannot be read: a count that left it out would pass for good news."""
    try:
        return [read_state(journal) for journal in journals]
    except JournalError:
        return None


def of_journals(totals: Totals, states: Sequence[Snapshot] | None, now: float) -> Iterator[Metric]:
    yield GaugeMetricFamily("unhang_journal_up", "Whether the journal can be read.", states is not None)
    if states is None:
        return
    unresolved = (record.tool for state in states for record in state.unresolved)
    yield _by_tool("unhang_writes_unresolved", "Writes that may have happened, and need a person.", totals, unresolved)

    alerts = Counter(e.state for state in states for e in state.alerts if e.created > now - ALERTS_COUNT_FOR)
    undelivered = GaugeMetricFamily(
        "unhang_alerts_undelivered", "Alerts of the last two days that a channel has not taken.", labels=["state"]
    )
    for alert_state in UNDELIVERED:
        undelivered.add_metric([alert_state.value], alerts[alert_state])
    yield undelivered

    # Two servers may share a name. The name is then down if either is, and those that are down come first.
    is_up: dict[str, bool] = {}
    for server in sorted((server for state in states for server in state.servers), key=lambda server: server.up):
        is_up.setdefault(printable(server.name), server.up)
    servers = GaugeMetricFamily("unhang_server_up", "Whether a watched MCP server is up.", labels=["server"])
    for name, up in list(is_up.items())[:MOST_SERVERS]:
        servers.add_metric([name], up)
    yield servers


def _by_tool(name: str, meaning: str, totals: Totals, tools: Iterable[str]) -> Metric:
    counts = Counter(map(totals.label, tools))
    gauge = GaugeMetricFamily(name, meaning, labels=["tool"])
    for tool in totals.tools:
        gauge.add_metric([tool], counts[tool])
    return gauge
