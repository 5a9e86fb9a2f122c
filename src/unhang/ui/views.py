"""What the page shows, read from the journal. Every query has a limit, and none changes anything."""

from collections.abc import Sequence

import msgspec

from unhang.alerts import Entry, list_alerts
from unhang.core.problems import JournalError
from unhang.core.record import Record
from unhang.core.redaction import redact_text
from unhang.core.status import Status
from unhang.journal import Journal, Query, Store, notes, search
from unhang.journal.health import list_health
from unhang.system.owner import host_of
from unhang.telemetry.state import LATEST_UNKNOWN, MOST_OPEN, JournalView
from unhang.ui import runs
from unhang.ui.finding import MOST_LISTED, Filters, Search
from unhang.ui.mentions import CALL_ID, runs_in
from unhang.ui.plots import plots
from unhang.ui.rows import Json, rows

MOST_ALERTS = 30
LATEST_ALERTS = 200  # These say which runs loop, and can be searched for.
WRITE_WITHIN = 1.0
MOVE_IS_NEWS_FOR = 3600.0


def overview(journal: Journal, filters: Filters) -> Json:
    unwritable = _why_unwritable(journal)
    alerts, view = list_alerts(journal, LATEST_ALERTS), JournalView(journal)
    with journal.reading() as store:
        finder, latest_runs = Search(store, filters, view), runs.latest_runs(store, alerts, view.now)
        calls = finder.calls(alerts)
        shown = _open_calls(store, view) | {
            "runs": latest_runs,
            "alerts": [_alert(store, entry, latest_runs) for entry in alerts[:MOST_ALERTS]],
        }
    is_moved = journal.moved_at is not None and view.now < journal.moved_at + MOVE_IS_NEWS_FOR
    return {
        **shown,
        **plots(journal, view),
        "journal": journal.name,
        "unwritable": unwritable,
        "moved_at": journal.moved_at if is_moved else None,
        "now": view.now,
        "servers": [
            {"name": s.name, "up": s.up, "failures": s.failures, "checked": s.checked, "problem": s.check.problem}
            | {"seconds": sum(step.seconds for step in s.check.steps)}
            for s in list_health(journal)
        ],
        "calls": rows(calls, view),
        "more_calls": len(calls) == MOST_LISTED,
        "search_is_partial": finder.is_partial,
    }


def call_detail(journal: Journal, call_id: str) -> Json | None:
    with journal.reading() as store:
        record = store.call(call_id)
        if record is None:
            return None
        earlier = store.call(record.repeat_of) if record.repeat_of else None
        delivery = notes.find_delivery(store, record.call_key) if record.call_key else None
    view = JournalView(journal)
    record = view.sees(record)
    return (
        record.summary(view.now)
        | rows([record], view)[0]
        | {
            "now": view.now,
            # As text: JavaScript would round a long number, such as the very id that a person is to look up.
            "arguments": msgspec.json.format(msgspec.json.encode(record.args), indent=2).decode(),
            "host": host_of(record.owner),
            "resolvable": record.open and record.status is Status.UNKNOWN,
            "run_id": record.id if record.run else None,
            "is_replay": bool(earlier and record.call_key and earlier.call_key == record.call_key),
            "replays_go_to": delivery.call if delivery else None,
        }
    )


def run_detail(journal: Journal, run_id: str) -> Json | None:
    alerts, view = list_alerts(journal, LATEST_ALERTS), JournalView(journal)
    with journal.reading() as store:
        return runs.timeline(store, run_id, alerts, view)


def _why_unwritable(journal: Journal) -> str | None:
    """A locked journal can still be read. So this tries a write, to a call that does not exist."""
    journal.salt()
    try:
        with journal.writing(WRITE_WITHIN) as store:
            store.lift("")
    except JournalError as error:
        return redact_text(str(error))
    return None


def _open_calls(store: Store, view: JournalView) -> Json:
    """Unresolved writes pile up, so those that are not shown are only counted."""
    started = [view.sees(record) for record in store.calls(Query(status=Status.RUNNING, limit=MOST_OPEN))]
    crashed = [record for record in started if record.unresolved]
    stored = store.calls(Query(only_unresolved=True, limit=MOST_LISTED))
    count = len(crashed) + (search.count_unresolved(store) if len(stored) == MOST_LISTED else len(stored))
    # An abandoned read blocks nothing, so it is not among the open calls.
    unknown = [*stored, *store.calls(Query(status=Status.UNKNOWN, limit=LATEST_UNKNOWN))]
    running = [record for record in started if record.status is Status.RUNNING]
    # The oldest are the likeliest to hang.
    in_flight = _oldest_first([*running, *filter(view.is_abandoned, unknown)])
    return {
        "unresolved": {"count": count, "calls": rows(_oldest_first([*crashed, *stored])[::-1][:MOST_LISTED], view)},
        "running": {"count": len(in_flight), "calls": rows(in_flight[:MOST_LISTED], view)},
    }


def _oldest_first(records: Sequence[Record]) -> list[Record]:
    """Each once: a call that ends between two of our queries is in both."""
    return sorted({record.id: record for record in records}.values(), key=lambda record: record.started)


def _alert(store: Store, entry: Entry, listed_runs: Sequence[Json]) -> Json:
    """Its `parts` are its message in pieces, each with the panel that it opens, if any."""
    message = entry.alert.message
    links = {found.span(): {"call": found[0]} for found in CALL_ID.finditer(message)}
    for mention in runs_in(message):
        if run_id := runs.id_of_mentioned(store, mention, listed_runs):
            links[mention.span] = {"run": run_id}
    parts: list[tuple[str, Json | None]] = []
    done = 0
    for (start, end), panel in sorted(links.items()):
        if start >= done:
            parts += [(message[done:start], None), (message[start:end], panel)]
            done = end
    return entry.summary() | {"parts": [*parts, (message[done:], None)]}
