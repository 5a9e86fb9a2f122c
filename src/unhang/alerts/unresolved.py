"""Writes that stay unknown. Each is told once to each audience, several in one digest."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress

from msgspec import Struct

from unhang.alerts import text
from unhang.alerts.model import DAY, Alert
from unhang.alerts.state import JOURNAL_WAIT, LEAVE_ALONE, Documents
from unhang.core.problems import JournalError
from unhang.core.record import Record
from unhang.core.repeat import as_seen
from unhang.core.status import Reason, Status
from unhang.journal import Journal, Query
from unhang.system.clock import Clock
from unhang.system.owner import is_alive

KIND = "alert.unresolved"
MOST_READ, MOST_NOTED = 1000, 10_000
NEWS_FOR = 7 * DAY  # A write that fell due before that is not told any more.


class _Write(Struct, frozen=True):
    record: Record
    due: float  # When a person must hear of it.
    orphan: bool  # Its process has gone without saying who should be told.


class _Audience(Struct, frozen=True, omit_defaults=True):
    owners: dict[str, float] = {}  # Its processes, and when the latest unknown write of each is due.
    told: frozenset[str] = frozenset()
    due: float | None = None


class UnresolvedWrites:
    """Any thread may note a write. The alerter's own does the rest."""

    def __init__(self, journal: Journal, clock: Clock, audience: str, patience: float) -> None:
        self._journal, self._clock, self._audience, self._patience = journal, clock, audience, patience
        self.noted: deque[tuple[str, float]] = deque(maxlen=MOST_NOTED)
        self.due: float | None = None  # When the journal's writes are next read.
        self.must_be_read = self.adopts = False

    def note(self, record: Record) -> None:
        self.noted.append((record.owner, self._clock.monotonic()))  # The journal's time may yet be a guess.

    def prepare(self) -> Callable[[Documents], list[Alert]]:
        """Reads what is needed, which would hold calls up inside a transaction. Gives the step to take in one."""
        noted, writes = dict(self.noted.popleft() for _ in range(len(self.noted))), None
        if self._patience == math.inf:
            return lambda _: []
        if is_time := self.must_be_read or (self.due is not None and self.due <= self._journal.now()):
            self.must_be_read = False
            with suppress(JournalError):
                writes = _read_writes(self._journal, self._patience, adopt=self.adopts)

        def step(documents: Documents) -> list[Alert]:
            offset = documents.now - self._clock.monotonic() + self._patience
            owners = {owner: moment + offset for owner, moment in noted.items()}
            alerts, due = _review(documents, self._audience, self._patience, owners, writes)
            self.due = documents.now + LEAVE_ALONE if is_time and writes is None else due
            return alerts

        return step


def _read_writes(journal: Journal, patience: float, *, adopt: bool) -> list[_Write]:
    """The newest unresolved writes. With `adopt`, all whose process has gone are orphans, not only those it died in."""
    with journal.reading(JOURNAL_WAIT) as store:
        queries = (Query(status=status, only_open=True, limit=MOST_READ) for status in (Status.RUNNING, Status.UNKNOWN))
        records = {record.id: record for query in queries for record in store.calls(query)}.values()
    alive, now = {owner: is_alive(owner) for owner in {record.owner for record in records}}, journal.now()
    writes = []
    for record in (as_seen(each, now, alive[each.owner]) for each in records):
        crashed = record.reason is Reason.CRASHED
        # Nobody saw a crash happen, so the wait counts from the call's start.
        due = (record.started if crashed else record.left or record.ended or record.started) + patience
        if alive[record.owner] and record.ended is None:  # Nobody can settle it while it is still meant to run.
            due = max(due, record.stops_by or 0.0)
        if record.unresolved and now < due + NEWS_FOR:
            writes.append(_Write(record, due, orphan=not alive[record.owner] and (adopt or crashed)))
    return writes


def _review(
    documents: Documents, audience: str, patience: float, noted: dict[str, float], writes: Sequence[_Write] | None
) -> tuple[list[Alert], float | None]:
    """Takes note of the owners of new writes, and judges `writes` if they were read. Gives when to read them again."""
    now, alerts = documents.now, []
    stored = documents.get(KIND, audience, _Audience) or _Audience()
    owners, told = stored.owners | noted, stored.told
    if writes is None:
        dues = [*noted.values(), *([] if stored.due is None else [stored.due])]
    else:
        told = frozenset(write.record.id for write in writes if write.record.id in told)
        waiting = [one for one in writes if one.record.id not in told and (one.orphan or one.record.owner in owners)]
        if any(write.due <= now for write in waiting):
            # Those that are half due come along, so that an outage makes one alert and not one for each write.
            named = [write.record for write in waiting if write.due <= now + patience / 2]
            alerts.append(text.unresolved(named, now))
            told |= {record.id for record in named}
            waiting = [write for write in waiting if write.record.id not in told]
        # A process may note its write before the journal has it, so an owner is kept until that one is due.
        owners = {owner: due for owner, due in owners.items() if due > now}
        owners |= {write.record.owner: write.due for write in waiting if write.record.owner not in owners}
        dues = [*owners.values(), *(write.due for write in waiting)]
    current = _Audience(owners, told, min(dues, default=None))
    if current != stored:
        documents.put(KIND, audience, current, expires=now + patience + NEWS_FOR + DAY, due=current.due)
    return alerts, current.due
