"""A journal that lives and dies with its process."""

import os
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from itertools import islice

from msgspec.structs import replace

from unhang.core.record import Record, Resolution
from unhang.core.status import RUNNING, Status
from unhang.journal.base import MOST_OPEN, MOST_UNSETTLED, TIMEOUT, UNSETTLED_FOR, Document, Journal, Query, Store
from unhang.system.clock import Clock
from unhang.system.forks import reset_after_fork

MOST_CLOSED_CALLS = 2000
MOST_OPEN_CALLS = 100_000
MOST_DOCUMENTS = 10_000  # Of each kind.


class MemoryStore(Store):
    def __init__(self) -> None:
        self._calls: dict[str, Record] = {}
        self._closed: deque[str] = deque()
        self.open_by_identity: dict[str, dict[str, None]] = {}
        self.unsettled_by_tool: dict[str, dict[str, None]] = {}
        self._documents: dict[str, dict[str, Document]] = {}

    def call(self, call_id: str) -> Record | None:
        return self._calls.get(call_id)

    def calls(self, query: Query) -> list[Record]:
        return list(islice(filter(query.matches, reversed(self._calls.values())), query.limit))

    def tools(self, limit: int) -> list[str]:
        return sorted({record.tool for record in self._calls.values()})[:limit]

    def open_calls(self, identity: str) -> list[Record]:
        newest_first = reversed(self.open_by_identity.get(identity, {}))
        return [self._calls[call_id] for call_id in islice(newest_first, MOST_OPEN)]

    def unsettled(self, tool: str, now: float) -> list[str]:
        latest = islice(reversed(self.unsettled_by_tool.get(tool, {})), MOST_UNSETTLED)
        return [call_id for call_id in latest if self._calls[call_id].started > now - UNSETTLED_FOR]

    def save(self, record: Record) -> None:
        old = self._calls.get(record.id)
        if old is not None:
            if old.revision > record.revision:
                return
            if old.lifted or old.resolution:
                still_open = record.open and not old.lifted
                record = replace(record, resolution=old.resolution, lifted=old.lifted, open=still_open)
        self._calls[record.id] = record
        if not record.open:
            if old is None or old.open:
                self._close(record)
        elif record.identity:
            self.open_by_identity.setdefault(record.identity, {})[record.id] = None
            if record.status is not RUNNING:
                self.unsettled_by_tool.setdefault(record.tool, {})[record.id] = None
            if len(self._calls) > MOST_OPEN_CALLS + MOST_CLOSED_CALLS:
                self._drop(next(iter(self._calls.values())))

    def _close(self, record: Record) -> None:
        self._unindex(record)
        self._closed.append(record.id)
        if len(self._closed) > MOST_CLOSED_CALLS:
            oldest = self._calls.get(self._closed.popleft())
            if oldest is not None and not oldest.open:
                del self._calls[oldest.id]

    def _unindex(self, record: Record) -> None:
        _discard(self.open_by_identity, record.identity, record.id)
        if self.unsettled_by_tool:
            _discard(self.unsettled_by_tool, record.tool, record.id)

    def _drop(self, record: Record) -> None:
        self._unindex(record)
        del self._calls[record.id]

    def lift(self, call_id: str) -> None:
        if (record := self._calls.get(call_id)) is not None:
            self._calls[call_id] = replace(record, lifted=True, open=False)
            if record.open:
                self._close(record)

    def set_resolution(self, call_id: str, resolution: Resolution | None) -> None:
        if (record := self._calls.get(call_id)) is not None:
            self._calls[call_id] = replace(record, resolution=resolution)

    def get(self, kind: str, key: str) -> Document | None:
        return self._documents.get(kind, {}).get(key)

    def documents(self, kind: str, *, due_by: float | None = None, limit: int = 1000) -> list[Document]:
        found = self._documents.get(kind, {}).values()
        if due_by is None:
            return sorted(found, key=lambda document: document.updated)[::-1][:limit]
        due = [document for document in found if document.due is not None and document.due <= due_by]
        return sorted(due, key=lambda document: document.due or 0.0)[:limit]

    def any_due(self, due_by: float) -> bool:
        return any(self.documents(kind, due_by=due_by, limit=1) for kind in self._documents)

    def put(self, document: Document) -> None:
        of_kind = self._documents.setdefault(document.kind, {})
        of_kind.pop(document.key, None)
        of_kind[document.key] = document
        if len(of_kind) > MOST_DOCUMENTS:
            del of_kind[next(iter(of_kind))]

    def delete(self, kind: str, key: str) -> None:
        self._documents.get(kind, {}).pop(key, None)

    def prune(self, *, now: float, started_before: float, limit: int) -> int:
        old = [call for call in self._calls.values() if call.started < started_before and _is_settled(call)][:limit]
        for call in old:
            self._drop(call)
        expired = [item for of_kind in self._documents.values() for item in of_kind.values() if item.expires < now]
        for document in expired[:limit]:
            self.delete(document.kind, document.key)
        return len(old) + len(expired[:limit])


def _discard(index: dict[str, dict[str, None]], key: str, call_id: str) -> None:
    if (ids := index.get(key)) is not None:
        ids.pop(call_id, None)
        if not ids:
            del index[key]


def _is_settled(record: Record) -> bool:
    return record.status is not Status.RUNNING and not record.unresolved


class MemoryJournal(Journal):
    """Its transactions do not roll back: nothing in them can fail halfway."""

    name = "memory"
    instant = True

    def __init__(self, clock: Clock) -> None:
        self.now = clock.now
        self.known_salt = os.urandom(16)
        self._store = MemoryStore()
        self.after_fork()
        reset_after_fork(self)

    def after_fork(self) -> None:
        self._lock = threading.RLock()

    def salt(self, timeout: float = TIMEOUT) -> bytes:
        return self.known_salt

    def start(self, record: Record, timeout: float = TIMEOUT) -> bool:
        with self._lock:
            store = self._store
            if record.identity and (
                record.identity in store.open_by_identity or record.tool in store.unsettled_by_tool
            ):
                return False
            store.save(record)
            return True

    def save(self, records: Sequence[Record], timeout: float = TIMEOUT) -> None:
        with self._lock:
            for record in records:
                self._store.save(record)

    def transaction(self, lock: str, timeout: float = TIMEOUT) -> AbstractContextManager[Store]:
        return self.reading()

    @contextmanager
    def reading(self, timeout: float = TIMEOUT) -> Iterator[Store]:
        with self._lock:
            yield self._store

    def close(self) -> None:
        """There is nothing to give back, and what it holds stays readable."""
