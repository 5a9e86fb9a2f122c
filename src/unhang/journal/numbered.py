"""The calls of a shared journal by their numbers, for a reader that must see each of them once."""

from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from unhang.core.record import Record
from unhang.journal.base import Journal
from unhang.journal.sql import SqlStore, decode


class Numbered(NamedTuple):
    number: int
    id: str
    record: Record | None  # None if it is damaged, which must not stop its reader for good.


class NumberedCalls:
    """Numbers rise as calls are added. SQLite gives them out again once every call has been pruned."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal

    def last_number(self) -> int:
        [(number,)] = self._execute("SELECT coalesce(max(seq), 0) FROM calls")
        return int(number)

    def find(self, call_id: str) -> Numbered | None:
        return next(iter(self._where("id = ?", call_id)), None)

    def between(self, after: int, through: int, limit: int) -> list[Numbered]:
        return self._where("seq > ? AND seq <= ? ORDER BY seq LIMIT ?", after, through, limit)

    def _where(self, condition: str, *values: object) -> list[Numbered]:
        rows = self._execute(f"SELECT seq, id, body FROM calls WHERE {condition}", *values)
        return [Numbered(number, call_id, _sound(body)) for number, call_id, body in rows]

    def _execute(self, statement: str, *values: object) -> list[tuple[Any, ...]]:
        with self._journal.reading() as store:
            assert isinstance(store, SqlStore)  # Every journal that processes can share speaks SQL.
            return store.execute(statement, values)


def _sound(body: str) -> Record | None:
    with suppress(msgspec.MsgspecError):
        return decode(body)
    return None
