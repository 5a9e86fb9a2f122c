"""The interface that every journal gives.

A journal holds calls, and documents: small JSON values under a kind and a key, in which alerts, runs and server
health keep what processes share. Every method raises `JournalError`, and nothing else, when the storage fails or
`timeout` seconds pass.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import TypeVar

from msgspec import DecodeError, Struct, json

from unhang.core.record import Record, Resolution
from unhang.core.status import Status

T = TypeVar("T")

TIMEOUT = 5.0
MOST_OPEN = 1000  # Equal open calls that a repeat is checked against. Older ones are not seen.
MOST_UNSETTLED, UNSETTLED_FOR = 1000, 86400.0


class Document(Struct, frozen=True):
    kind: str
    key: str
    body: str  # JSON.
    updated: float
    expires: float  # It is pruned some time after this moment.
    due: float | None = None  # When it needs attention, if it does.

    def read(self, shape: type[T]) -> T | None:
        """None if the body is damaged, so that one bad document need not blind its reader to the others."""
        try:
            return json.decode(self.body, type=shape)
        except DecodeError:
            return None


class Query(Struct, frozen=True):
    """Which calls to read. They come newest first."""

    status: Status | None = None
    tool: str | None = None
    run: str | None = None
    id_prefix: str | None = None
    scope: str | None = None  # The whole of it, or one of its parts.
    only_open: bool = False
    only_unresolved: bool = False
    limit: int = 100

    def matches(self, record: Record) -> bool:
        return (
            self.status in (None, record.status)
            and self.tool in (None, record.tool)
            and self.run in (None, record.run)
            and record.id.startswith(self.id_prefix or "")
            and (self.scope is None or f"/{self.scope}/" in f"/{record.scope}/")
            and (record.open or not self.only_open)
            and (record.unresolved or not self.only_unresolved)
        )


class Store(ABC):
    """What can be done inside `Journal.transaction` or, without changing anything, inside `Journal.reading`."""

    @abstractmethod
    def call(self, call_id: str) -> Record | None: ...

    def calls_by_id(self, ids: Sequence[str]) -> list[Record]:
        return list(filter(None, map(self.call, ids)))

    @abstractmethod
    def calls(self, query: Query) -> list[Record]: ...

    @abstractmethod
    def tools(self, limit: int) -> list[str]:
        """The first `limit` names, in order, of all tools that have calls."""

    @abstractmethod
    def open_calls(self, identity: str) -> list[Record]:
        """The newest `MOST_OPEN` open calls with this identity."""

    @abstractmethod
    def unsettled(self, tool: str, now: float) -> list[str]:
        """The ids of the tool's latest open calls that nobody waits for, from the last `UNSETTLED_FOR` seconds."""

    def lock(self, name: str) -> None:  # noqa: B027
        """In a transaction, takes one more lock. Most journals have only one, for all names."""

    @abstractmethod
    def save(self, record: Record) -> None:
        """Adds the record, or replaces one whose revision is not higher. `resolution` and `lifted` are kept."""

    @abstractmethod
    def lift(self, call_id: str) -> None:
        """Closes a call for good: it blocks no repeat any more."""

    @abstractmethod
    def set_resolution(self, call_id: str, resolution: Resolution | None) -> None: ...

    @abstractmethod
    def get(self, kind: str, key: str) -> Document | None: ...

    @abstractmethod
    def documents(self, kind: str, *, due_by: float | None = None, limit: int = 1000) -> list[Document]:
        """Last updated first; with `due_by`, only those due by then, the longest due first."""

    @abstractmethod
    def any_due(self, due_by: float) -> bool:
        """Whether any document is due by then."""

    @abstractmethod
    def put(self, document: Document) -> None: ...

    @abstractmethod
    def delete(self, kind: str, key: str) -> None: ...

    @abstractmethod
    def prune(self, *, now: float, started_before: float, limit: int) -> int:
        """Deletes up to `limit` old calls, but no running or unresolved one, and as many expired documents."""


class Journal(ABC):
    """Safe to use from many threads, and after a fork. It connects when first used, and again after a fault."""

    name: str  # For messages, so it holds no password.
    now: Callable[[], float]  # The time that all users of this journal agree on. Never waits.
    instant = False  # It never waits and never fails, so even an event loop may call it.
    guesses_time = False  # Until first contact, so its records need `corrected`.
    known_salt = b""  # Empty until first contact. It changes if another process starts the journal afresh.
    moved_at: float | None = None  # When its file was last found to be moved, deleted or replaced.

    @abstractmethod
    def salt(self, timeout: float = TIMEOUT) -> bytes:
        """What all users of this journal hash identities with. Only the first call may wait."""

    def corrected(self, record: Record) -> Record:
        """The record with true moments, if it began before first contact, when `now` could only guess. Never waits."""
        return record

    @abstractmethod
    def start(self, record: Record, timeout: float = TIMEOUT) -> bool:
        """Commits the record, unless it has an identity, and an equal call is open or its tool has unsettled ones."""

    def start_all(self, records: Sequence[Record], timeout: float = TIMEOUT) -> set[str]:
        """Commits each as `start` does, together where that is cheaper. Returns the ids of those that it took."""
        return {record.id for record in records if self.start(record, timeout)}

    @abstractmethod
    def save(self, records: Sequence[Record], timeout: float = TIMEOUT) -> None:
        """Commits each as `Store.save` does."""

    def put(self, documents: Sequence[Document], timeout: float = TIMEOUT) -> None:
        """Commits each as `Store.put` does."""
        with self.writing(timeout) as store:
            for document in documents:
                store.put(document)

    def writing(self, timeout: float = TIMEOUT) -> AbstractContextManager[Store]:
        """For changes that need not be made together. A journal may commit each by itself."""
        return self.transaction("writing", timeout)

    @abstractmethod
    def transaction(self, lock: str, timeout: float = TIMEOUT) -> AbstractContextManager[Store]:
        """All or nothing, and one at a time among all transactions that name the same lock. Keep it short."""

    @abstractmethod
    def reading(self, timeout: float = TIMEOUT) -> AbstractContextManager[Store]: ...

    @abstractmethod
    def close(self) -> None:
        """Gives back its connections."""
