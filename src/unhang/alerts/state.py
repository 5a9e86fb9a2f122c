"""The journal's documents, with a copy in memory to go on with while the journal is down."""

import hashlib
import sys
import threading
import time
from collections.abc import Callable
from typing import TypeVar

import msgspec

from unhang.core.problems import JournalError
from unhang.journal import Document, Journal, Store

T = TypeVar("T")
Address = tuple[str, str]  # A document's kind and key.

JOURNAL_WAIT = 1.5  # Short enough to leave time for sending, out of the 3 s that an exit waits.
LEAVE_ALONE = 5.0  # After the journal has failed.
MOST_COPIES = 5000  # Documents in the copy. The oldest go first.
MOST_SCHEDULED = 1000  # Read at one time. No less than twice `outbox.MOST_WAITING`, or trimming would miss some.


def key_of(*parts: str) -> str:
    """A short key for any text, which does not give the text away."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]


class Documents:
    """The documents as one transaction sees them. With no `store`, the journal is down."""

    def __init__(self, now: float, store: Store | None, copies: dict[Address, Document | None]) -> None:
        self.now = now
        self.seen: dict[Address, Document | None] = {}
        self.changed: set[Address] = set()
        self._store = store
        self._copies = copies

    def get(self, kind: str, key: str, shape: type[T]) -> T | None:
        if (kind, key) not in self.seen:
            self.seen[kind, key] = self._store.get(kind, key) if self._store else self._copies.get((kind, key))
        document = self.seen[kind, key]
        return document.read(shape) if document and document.expires > self.now else None

    def scheduled(self, kind: str) -> list[Document]:
        """All of a kind that are due or will be, the soonest first."""
        copies = [
            one for one in (self._copies | self.seen).values() if one and one.kind == kind and one.due is not None
        ]
        if self._store is None:
            return sorted(copies, key=lambda document: document.due or 0.0)
        found = self._store.documents(kind, due_by=sys.float_info.max, limit=MOST_SCHEDULED)
        # What another process has dealt with must not be done again from our copy, should the journal go down.
        for key in {copy.key for copy in copies} - {document.key for document in found}:
            self.seen[kind, key] = self._store.get(kind, key)
        return found

    def put(self, kind: str, key: str, value: object, *, expires: float, due: float | None = None) -> None:
        self.change((kind, key), Document(kind, key, msgspec.json.encode(value).decode(), self.now, expires, due))

    def delete(self, kind: str, key: str) -> None:
        self.change((kind, key), None)

    def change(self, address: Address, document: Document | None) -> None:
        self.seen[address] = document
        self.changed.add(address)
        if self._store and document:
            self._store.put(document)
        elif self._store:
            self._store.delete(*address)


class SharedState:
    def __init__(self, journal: Journal) -> None:
        self.unsaved: set[Address] = set()  # Changed while the journal was down.
        self._journal = journal
        self._lock = threading.Lock()
        self._copies: dict[Address, Document | None] = {}
        self._down_until = 0.0

    def transact(self, work: Callable[[Documents], T]) -> T:
        """Runs `work` on the journal, or again on the copy if that fails. So it must change nothing else."""
        with self._lock:
            if time.monotonic() >= self._down_until:
                try:
                    return self._in_journal(work)
                except JournalError:
                    self._down_until = time.monotonic() + LEAVE_ALONE
            documents = Documents(self._journal.now(), None, self._copies)
            result = work(documents)
            self.unsaved |= documents.changed
            self._remember(documents)
            return result

    def _in_journal(self, work: Callable[[Documents], T]) -> T:
        with self._journal.transaction("alerts", JOURNAL_WAIT) as store:
            documents = Documents(self._journal.now(), store, self._copies)
            for address in self.unsaved:
                documents.change(address, self._copies[address])
            result = work(documents)
        self.unsaved = set()
        self._remember(documents)
        return result

    def _remember(self, documents: Documents) -> None:
        for address, document in documents.seen.items():
            self._copies.pop(address, None)
            if document or address in self.unsaved:
                self._copies[address] = document
        while len(self._copies) > MOST_COPIES:
            oldest = next(iter(self._copies))
            del self._copies[oldest]
            self.unsaved.discard(oldest)
