"""Counts each call in a journal once, however the journal is pruned and however often the count is interrupted.

Counting rows would not do: the number would fall with each pruning, and Prometheus takes a fall for a restart and all
that is left for new calls. So the tally follows the calls by their numbers, and keeps its place in the journal.

Calls that are pruned before the tally has read them are not counted.
"""

import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from copy import deepcopy

import msgspec
from msgspec import Struct, field

from unhang.core.problems import JournalError
from unhang.core.record import Record
from unhang.core.status import Status
from unhang.journal import Document, Journal
from unhang.journal.numbered import Numbered, NumberedCalls
from unhang.telemetry.state import MOST_OPEN, JournalView
from unhang.telemetry.totals import Totals

COUNT_EVERY = 2.0
SAVE_EVERY = 60.0
BATCH = 1000
KIND, KEY = "metrics", "tally"
KEEP = 365 * 86400.0


class Position(Struct):
    """All that a count needs to go on. Any saved one leads to the same totals, so the last writer may win."""

    totals: Totals = field(default_factory=Totals)
    number: int = 0  # Of the last call that was read,
    call_id: str = ""  # and its id.
    newest: float = 0.0  # The latest start among the calls that were read.
    floor: float = 0.0  # Calls that started by then were read under an earlier numbering.
    running: list[str] = []  # Read, and to be counted when they end.


class Tally:
    """One thread advances it, and any may ask for its totals."""

    def __init__(self, journal: Journal) -> None:
        self._journal, self._calls = journal, NumberedCalls(journal)
        self._position: Position | None = None
        self._horizon: int | None = None
        self._saved, self._save_at = b"", 0.0
        self.totals = Totals()  # Empty until it has caught up: the climb would look like a burst of calls.
        self.has_caught_up = threading.Event()

    def follow(self, stop: threading.Event) -> None:
        while not stop.is_set():
            with suppress(JournalError):  # /metrics says so, and the next round goes on from the same place.
                self.advance()
            stop.wait(COUNT_EVERY)

    def advance(self) -> None:
        position = self._position = self._position or self._load()
        if position.call_id and not self._calls.find(position.call_id):
            # All that we had read is pruned, and SQLite gives such numbers out again.
            position.number, position.call_id, position.floor = 0, "", position.newest
        # On PostgreSQL a call may be committed after one with a higher number, so we stay one round behind.
        last = self._calls.last_number()
        horizon, self._horizon = last if self._horizon is None else self._horizon, last
        were_running, position.running = _records_of(map(self._calls.find, position.running)), []
        self._count(position, were_running)
        while self._count_batch(position, horizon) == BATCH:
            pass
        self.totals = deepcopy(position.totals)
        if time.monotonic() >= self._save_at:
            self._save(position)
        self.has_caught_up.set()

    def _count_batch(self, position: Position, horizon: int) -> int:
        calls = self._calls.between(position.number, horizon, BATCH)
        if calls:
            records = [record for record in _records_of(calls) if record.started > position.floor]
            self._count(position, records)
            position.number, position.call_id = calls[-1].number, calls[-1].id
            position.newest = max([position.newest, *(record.started for record in records)])
        return len(calls)

    def _count(self, position: Position, records: Iterable[Record]) -> None:
        for record in map(JournalView(self._journal).sees, records):
            if record.status is not Status.RUNNING:
                position.totals.add(record.tool, *_as_first_told(record))
            elif len(position.running) < MOST_OPEN:
                position.totals.label(record.tool)
                position.running.append(record.id)

    def _load(self) -> Position:
        with self._journal.reading() as store:
            document = store.get(KIND, KEY)
        if document is None:
            return Position()
        self._saved = document.body.encode()
        return document.read(Position) or Position()

    def _save(self, position: Position) -> None:
        body, now = msgspec.json.encode(position), self._journal.now()
        if body != self._saved and position.totals.tools:
            self._save_at = time.monotonic() + SAVE_EVERY
            self._journal.put([Document(KIND, KEY, body.decode(), now, now + KEEP)])
            self._saved = body


def _records_of(calls: Iterable[Numbered | None]) -> list[Record]:
    return [call.record for call in calls if call and call.record]


def _as_first_told(record: Record) -> tuple[Status, float]:
    """The status that its caller got, and after how long. A late result must not move a call to another counter."""
    if record.left is None:
        return record.status, record.elapsed or 0.0
    return Status.UNKNOWN, max(record.left - record.started, 0.0)
