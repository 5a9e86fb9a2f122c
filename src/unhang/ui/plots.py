"""Each tool's latest calls, and what `unhang budgets` makes of a tool that is overdue."""

from functools import lru_cache
from statistics import median

from unhang.core.record import Record
from unhang.core.status import TIMEOUTS, Status
from unhang.journal import Journal, Query
from unhang.telemetry import budgets
from unhang.telemetry.state import JournalView
from unhang.ui.rows import Json

MOST_TOOLS = 40
PLOTTED = 100  # For each tool.
LATEST = 500  # The tools of these calls come first.
ADVICE_KEEPS = 10.0


def plots(journal: Journal, view: JournalView) -> Json:
    with journal.reading() as store:
        latest = [record.tool for record in store.calls(Query(limit=LATEST))]
        names = list(dict.fromkeys([*latest, *store.tools(budgets.MOST_TOOLS)]))
        calls = {name: store.calls(Query(tool=name, limit=PLOTTED)) for name in sorted(names[:MOST_TOOLS])}
    tools = [_plot(name, list(map(view.sees, records))) for name, records in calls.items()]
    for tool in tools:
        tool["advice"] = _advice(journal, tool["name"], view.now // ADVICE_KEEPS) if tool["overdue"] else None
    return {"tools": tools, "tool_names": sorted(names)}


def _plot(tool: str, records: list[Record]) -> Json:
    ran = [r for r in records if r.elapsed is not None and r.status not in (Status.RUNNING, Status.REFUSED)]
    # A call that gave no result has no duration, only a lower bound.
    durations = sorted(r.elapsed or 0.0 for r in ran if r.status is not Status.UNKNOWN)
    return {
        "name": tool,
        "budget": records[0].budget if records else None,
        "median": median(durations) if durations else None,
        "overdue": sum(r.late or r.reason in TIMEOUTS for r in ran),
        "points": [[r.id, r.elapsed, "late" if r.late else r.status] for r in reversed(ran)],
    }


@lru_cache(maxsize=2 * MOST_TOOLS)
def _advice(journal: Journal, tool: str, _period: float) -> Json | None:
    """It reads ten times as many calls as a plot, so it is worked out once in each period."""
    suggestion = next(budgets.suggest_budgets(journal, [tool]), None)
    return {"finding": suggestion.finding, "suggested": suggestion.suggested} if suggestion else None
