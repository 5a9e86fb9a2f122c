"""What the page shows, read from the journal. Every query has a limit and an index, and none changes anything."""

import math
from statistics import median
from typing import Any

import msgspec
from msgspec import Struct

from unhang.agents.record import RunRecord, find_run, list_runs
from unhang.core.record import Record
from unhang.core.status import TIMEOUTS, Status
from unhang.journal import Journal, Query, Store
from unhang.system.owner import host_of, is_alive
from unhang.telemetry.state import JournalView, read_state

MOST_LISTED = 100  # Of unresolved writes, of running calls, and of calls that match the filters.
MOST_TOOLS = 40
PLOTTED = 100  # For each tool.
LATEST = 500  # The tools of these calls come first.
MOST_RUNS = 30
MOST_ALERTS = 30
MOST_IN_RUN = 500
MOST_PREVIEWED, LONGEST_PREVIEW = 8, 200  # Arguments in a row, and characters of each.
SHORTEST_ID = 4  # A shorter start would match too many calls to sort.

Json = dict[str, Any]

_LIVE = ("running", "silent")


class Filters(Struct, frozen=True):
    tool: str | None = None
    status: Status | None = None
    find: str | None = None  # A run, or the start of a call's id.


def overview(journal: Journal, filters: Filters) -> Json:
    state, view = read_state(journal), JournalView(journal)
    with journal.reading() as store:
        tools = {name: store.calls(Query(tool=name, limit=PLOTTED)) for name in _tool_names(store)}
        runs = list_runs(store, MOST_RUNS)
        calls = _matching(store, filters, view)
    # The oldest are the likeliest to hang.
    in_flight = [*reversed(state.running), *reversed(state.abandoned)]
    return {
        "journal": journal.name,
        "now": view.now,
        "unresolved": _some(state.unresolved, view),
        "running": _some(in_flight, view),
        "tools": [_plot(name, list(map(view.sees, records))) for name, records in sorted(tools.items())],
        "runs": sorted((_run(run, view.now) for run in runs), key=lambda run: run["state"] not in _LIVE),
        "alerts": [entry.summary() for entry in state.alerts[:MOST_ALERTS]],
        "servers": [
            {"name": s.name, "up": s.up, "failures": s.failures, "checked": s.checked, "problem": s.check.problem}
            | {"seconds": sum(step.seconds for step in s.check.steps)}
            for s in state.servers
        ],
        "calls": [_row(record, view) for record in calls],
        "more_calls": len(calls) == MOST_LISTED,
    }


def call_detail(journal: Journal, call_id: str) -> Json | None:
    with journal.reading() as store:
        record = store.call(call_id)
        runs = list_runs(store, MOST_IN_RUN) if record and record.run else []
    if record is None:
        return None
    view = JournalView(journal)
    record = view.sees(record)
    return (
        record.summary(view.now)
        | _row(record, view)
        | {
            "now": view.now,
            # As text: JavaScript would round a long number, such as the very id that a person is to look up.
            "arguments": msgspec.json.format(msgspec.json.encode(record.args), indent=2).decode(),
            "host": host_of(record.owner),
            "resolvable": record.open and record.status is Status.UNKNOWN,
            "run_id": next((run.id for run in runs if _belongs(record, run)), None),
        }
    )


def run_detail(journal: Journal, run_id: str) -> Json | None:
    with journal.reading() as store:
        run = find_run(store, run_id)
        records = store.calls(Query(run=run.run, limit=MOST_IN_RUN)) if run else []
    if run is None:
        return None
    view = JournalView(journal)
    return _run(run, view.now) | {
        "now": view.now,
        "host": host_of(run.owner),
        "steps": [{"name": step.name, "started": step.started} for step in run.steps],
        "calls": [_row(view.sees(record), view) for record in reversed(records) if _belongs(record, run)],
        "is_cut": len(records) == MOST_IN_RUN or run.step_count > len(run.steps),
    }


def _tool_names(store: Store) -> list[str]:
    latest = [record.tool for record in store.calls(Query(limit=LATEST))]
    return list(dict.fromkeys([*latest, *store.tools(MOST_TOOLS)]))[:MOST_TOOLS]


def _matching(store: Store, filters: Filters, view: JournalView) -> list[Record]:
    # A call that crashed is stored as running until someone records that.
    statuses = [Status.UNKNOWN, Status.RUNNING] if filters.status is Status.UNKNOWN else [filters.status]
    searches: list[Json] = [{"run": filters.find}]
    if filters.find and filters.find.isascii() and filters.find.isalnum() and len(filters.find) >= SHORTEST_ID:
        searches.append({"id_prefix": filters.find.lower()})
    found = {
        record.id: view.sees(record)
        for status in statuses
        for search in searches
        for record in store.calls(Query(status=status, tool=filters.tool, limit=MOST_LISTED, **search))
    }
    matching = (record for record in found.values() if filters.status in (None, record.status))
    return sorted(matching, key=lambda record: -record.started)[:MOST_LISTED]


def _some(records: list[Record], view: JournalView) -> Json:
    return {"count": len(records), "calls": [_row(record, view) for record in records[:MOST_LISTED]]}


def _row(record: Record, view: JournalView) -> Json:
    names = "id", "tool", "status", "reason", "late", "resolution", "started", "elapsed", "budget", "deadline"
    return {name: getattr(record, name) for name in (*names, "agent", "run", "step")} | {
        "args": [[name, _preview(value)] for name, value in list(record.args.items())[:MOST_PREVIEWED]],
        "why": record.diagnosis.summary if record.diagnosis else record.error and _preview(record.error),
        "abandoned": view.is_abandoned(record),
    }


def _preview(value: object) -> str:
    text = value if isinstance(value, str) else msgspec.json.encode(value).decode()
    return text if len(text) <= LONGEST_PREVIEW else text[: LONGEST_PREVIEW - 1] + "…"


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


def _run(run: RunRecord, now: float) -> Json:
    names = "id", "agent", "run", "started", "beat", "ended"
    step = run.steps[-1].name if run.steps else None
    return {name: getattr(run, name) for name in names} | {"state": _state_of(run, now), "step": step}


def _state_of(run: RunRecord, now: float) -> str:
    if run.end:
        return run.end
    if run.reports_by is None:
        return "unwatched"  # The run of a proxy or a framework, whose end cannot be seen.
    if is_alive(run.owner) is False:
        return "killed"
    return "silent" if now > run.reports_by else "running"


def _belongs(record: Record, run: RunRecord) -> bool:
    if (record.owner, record.run_key) != (run.owner, run.run_key):
        return False
    # One process may enter a block of the same name many times. A run with no block is recorded after its first call.
    has_block = run.ended is not None or run.reports_by is not None
    return not has_block or run.started <= record.started <= (run.ended or math.inf)
