"""How things stand in a journal just now. Reading it changes nothing, not even the record of a call that crashed."""

from functools import cache

from msgspec import Struct

from unhang.alerts import Entry, State, list_alerts
from unhang.core.record import Record
from unhang.core.repeat import as_seen, has_stopped
from unhang.core.status import Reason, Status
from unhang.journal import Journal, Query
from unhang.journal.health import ServerHealth, list_health
from unhang.system.owner import is_alive

MOST_OPEN = 10_000  # Calls and alerts past these three bounds are not counted in the gauges.
LATEST_UNKNOWN = 500
LATEST_ALERTS = 1000
UNDELIVERED = (State.WAITING, State.REJECTED, State.EXPIRED)


class JournalView:
    """Sees records as they stand at one moment, and asks after each owner once."""

    def __init__(self, journal: Journal) -> None:
        self.now = journal.now()
        self._is_alive = cache(is_alive)

    def sees(self, record: Record) -> Record:
        return as_seen(record, self.now, self._is_alive(record.owner)) if record.status is Status.RUNNING else record

    def is_abandoned(self, record: Record) -> bool:
        """Its caller has left, and its tool runs on."""
        if record.status is not Status.UNKNOWN or record.reason is Reason.CRASHED or record.ended is not None:
            return False
        alive = self._is_alive(record.owner)
        return not has_stopped(record, self.now, alive) if alive is None else alive


class Snapshot(Struct, frozen=True):
    """Each list has the newest first."""

    running: list[Record]
    abandoned: list[Record]
    unresolved: list[Record]
    alerts: list[Entry]
    servers: list[ServerHealth]


def read_state(journal: Journal) -> Snapshot:
    """Raises JournalError."""
    with journal.reading() as store:
        still_open = store.calls(Query(only_open=True, limit=MOST_OPEN))
        # An abandoned read blocks nothing, so it is not among the open calls.
        unknown = store.calls(Query(status=Status.UNKNOWN, limit=LATEST_UNKNOWN))
    view = JournalView(journal)
    found = {record.id: view.sees(record) for record in (*still_open, *unknown)}
    records = sorted(found.values(), key=lambda record: -record.started)
    return Snapshot(
        running=[record for record in records if record.status is Status.RUNNING],
        abandoned=[record for record in records if view.is_abandoned(record)],
        unresolved=[record for record in records if record.unresolved],
        alerts=list_alerts(journal, LATEST_ALERTS),
        servers=list_health(journal),
    )
