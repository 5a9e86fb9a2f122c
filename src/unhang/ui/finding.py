"""The calls that match the page's filters."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

from msgspec import Struct

from unhang.alerts import Entry
from unhang.core.record import Record
from unhang.core.status import Status
from unhang.journal import Query, Store, search
from unhang.telemetry.state import JournalView
from unhang.ui.mentions import CALL_ID, runs_in
from unhang.ui.rows import as_text

MOST_LISTED = 100  # Of unresolved writes, of running calls, and of calls that match the filters.
MOST_CANDIDATES = 2000  # Calls that hold the words, if only in a time or a hash.
MOST_TERMS = 20  # Words of a search, and ids and runs in it.
SHORTEST_ID = 4  # A shorter start would match too many calls to sort.


class Filters(Struct, frozen=True):
    tool: str | None = None
    status: Status | None = None
    find: str | None = None  # Words of a call, a run, the start of an id, or text from an alert.
    having: Literal["would_refuse", "cut_at", "goes_on", "call_key"] | None = None  # A field of the record.


class Search:
    def __init__(self, store: Store, filters: Filters, view: JournalView) -> None:
        self._store, self._filters, self._view = store, filters, view
        self.is_partial = False  # Older calls may match too.

    def calls(self, alerts: Sequence[Entry]) -> list[Record]:
        """Newest first."""
        text = self._filters.find or ""
        if not (text or self._filters.having):
            return self._narrowed(self._indexed())
        found = self._narrowed([*self._named_in(text), *self._holding(text)])
        return found or self._narrowed([call for entry in _quoted(text, alerts) for call in self._about(entry)])

    def _narrowed(self, records: Sequence[Record]) -> list[Record]:
        filters = self._filters
        matching = (
            record
            for record in map(self._view.sees, {record.id: record for record in records}.values())
            if filters.status in (None, record.status) and filters.tool in (None, record.tool)
            if filters.having is None or getattr(record, filters.having)
        )
        return sorted(matching, key=lambda record: -record.started)[:MOST_LISTED]

    def _indexed(self, **conditions: Any) -> list[Record]:
        status, conditions = self._filters.status, {"tool": self._filters.tool, "limit": MOST_LISTED} | conditions
        # A call that crashed is stored as running until someone records that.
        statuses = [Status.UNKNOWN, Status.RUNNING] if status is Status.UNKNOWN else [status]
        return [record for each in statuses for record in self._store.calls(Query(status=each, **conditions))]

    def _named_in(self, text: str) -> Iterator[Record]:
        is_id = text.isascii() and text.isalnum() and len(text) >= SHORTEST_ID
        for prefix in [text.lower()] if is_id else CALL_ID.findall(text)[:MOST_TERMS]:
            yield from self._indexed(id_prefix=prefix)
        for run in [text, *(mention.run for mention in runs_in(text)[:MOST_TERMS])]:
            yield from self._indexed(run=run)

    def _holding(self, text: str) -> list[Record]:
        words, filters = text.split()[:MOST_TERMS], self._filters
        # These stand in the JSON too, and spare us candidates. A crashed call has another status there.
        hints = [filters.having, None if filters.status is Status.UNKNOWN else filters.status]
        if not (texts := [*words, *filter(None, hints)]):
            return []
        candidates = search.calls_holding(self._store, texts, filters.tool, MOST_CANDIDATES)
        self.is_partial = len(candidates) >= MOST_CANDIDATES or search.has_unsearched_calls(self._store)
        return [record for record in candidates if _says(record, words)]

    def _about(self, entry: Entry) -> list[Record]:
        alert = entry.alert
        return list(self._named_in(alert.message)) or (self._indexed(tool=alert.tool) if alert.tool else [])


def _says(record: Record, words: Sequence[str]) -> bool:
    r = record
    parts = r.tool, r.agent, r.run, r.step, r.reason, r.result, r.error, r.diagnosis and r.diagnosis.summary
    said = " ".join(map(as_text, [*filter(None, parts), *r.args, *r.args.values()])).lower()
    return all(word.lower() in said for word in words)


def _quoted(text: str, alerts: Sequence[Entry]) -> list[Entry]:
    """The alerts that the text is a part of. Pasted, it has lost its line breaks."""

    def squeezed(text: str) -> str:
        return "".join(text.split())

    part = squeezed(text)
    return [each for each in alerts if part and part in squeezed(each.alert.title + each.alert.message)][:MOST_TERMS]
