"""Runs as a person counts them: a named run is one, however often its block was entered and in whichever process."""

import math
from collections import defaultdict
from collections.abc import Sequence

from unhang.agents.loop_rules import ONE_ALERT_FOR
from unhang.agents.record import RunRecord, entries_of, find_run, list_runs
from unhang.agents.text import loop_incident
from unhang.alerts import Entry
from unhang.alerts.state import key_of
from unhang.core.record import Record
from unhang.hooks.hosts import HOSTS
from unhang.journal import Query, Store
from unhang.system.owner import host_of, is_alive
from unhang.telemetry.state import JournalView
from unhang.ui.mentions import RunMention
from unhang.ui.rows import Json, rows

MOST_RUNS = 30
MOST_IN_RUN = 500  # Of calls, of steps and of entries.
LATEST_ENTRIES = 300

_LIVE = ("running", "silent")


def latest_runs(store: Store, alerts: Sequence[Entry], now: float) -> list[Json]:
    entries = defaultdict(list)
    for run in list_runs(store, LATEST_ENTRIES):
        entries[run.agent, run.run, run.run_key].append(run)
    summaries = [_summary(each, alerts, now) for each in entries.values()]
    return sorted(summaries, key=lambda run: (run["state"] not in _LIVE, not run["looping"]))[:MOST_RUNS]


def timeline(store: Store, run_id: str, alerts: Sequence[Entry], view: JournalView) -> Json | None:
    """`run_id` is that of any entry into the run, or of any of its calls."""
    known = find_run(store, run_id) or _run_of(store.call(run_id))
    if known is None:
        return None
    entries = entries_of(store, known, MOST_IN_RUN) or [known]
    records = store.calls(Query(run=known.run, limit=MOST_IN_RUN))
    steps = sorted((step for entry in entries for step in entry.steps), key=lambda step: step.started)[-MOST_IN_RUN:]
    return _summary(entries, alerts, view.now) | {
        "now": view.now,
        "host": host_of(entries[0].owner),
        "steps": [{"name": step.name, "started": step.started} for step in steps],
        "calls": rows([view.sees(record) for record in reversed(records) if _belongs(record, entries)], view),
        "is_cut": len(records) == MOST_IN_RUN or sum(entry.step_count for entry in entries) > len(steps),
    }


def id_of_mentioned(store: Store, mention: RunMention, listed: Sequence[Json]) -> str | None:
    """An id that `timeline` takes."""
    ids = [run["id"] for run in listed if (run["agent"], run["run"]) == (mention.agent, mention.run)]
    calls = [] if ids else store.calls(Query(run=mention.run, limit=10))
    ids += [call.id for call in sorted(calls, key=lambda call: call.agent != mention.agent)]
    return ids[0] if ids else None


def _run_of(call: Record | None) -> RunRecord | None:
    """As much as a call tells of its run, which has to do once the run's own record has been pruned."""
    if call is None or call.run is None:
        return None
    names = {name: getattr(call, name) for name in ("id", "agent", "run", "run_key", "owner", "started")}
    return RunRecord(**names, beat=call.started)


def _summary(entries: Sequence[RunRecord], alerts: Sequence[Entry], now: float) -> Json:
    """The entries come latest first. One that is still open speaks for all."""
    run = next((entry for entry in entries if _state_of(entry, now) in _LIVE), entries[0])
    incident = key_of(loop_incident(run))
    is_session = run.agent in HOSTS and run.reports_by is None
    return {name: getattr(run, name) for name in ("id", "agent", "run", "beat", "ended")} | {
        "started": min(entry.started for entry in entries),
        "state": _state_of(run, now),
        "step": run.steps[-1].name if run.steps else None,
        "entries": len(entries),
        # A loop that goes on is reported again after that long.
        "looping": any(each.alert.once == incident and run.beat < each.created + ONE_ALERT_FOR for each in alerts),
        "session": ("closed" if run.end or is_alive(run.owner) is False else "open") if is_session else None,
    }


def _state_of(run: RunRecord, now: float) -> str:
    if run.end:
        return run.end
    if run.reports_by is None:
        return "unwatched"  # The run of a proxy or a framework, whose end cannot be seen.
    if is_alive(run.owner) is False:
        return "killed"
    return "silent" if now > run.reports_by else "running"


def _belongs(call: Record, entries: Sequence[RunRecord]) -> bool:
    """A sub-agent has the key of the run around it, so another agent's call counts only from inside our blocks."""
    if call.run_key != entries[0].run_key:
        return False
    return call.agent == entries[0].agent or any(
        entry.owner == call.owner and entry.started <= call.started <= (entry.ended or math.inf) for entry in entries
    )
