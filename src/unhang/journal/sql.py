"""The statements that SQLite and PostgreSQL share.

A call is a row: the record as JSON, beside the few columns that are searched or that others than its owner change.
"""

from abc import abstractmethod
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import msgspec
from msgspec.structs import astuple, replace

from unhang.core.problems import JournalError
from unhang.core.record import Record, Resolution
from unhang.core.status import Status
from unhang.journal.base import MOST_OPEN, MOST_UNSETTLED, UNSETTLED_FOR, Document, Query, Store

COLUMNS = "id, tool, status, run, identity, open, started, revision, body"
ROW = "(?, ?, ?, ?, ?, ?, ?, ?, ?)"
SAVE = f"""
    INSERT INTO calls ({COLUMNS}) VALUES {ROW}
    ON CONFLICT (id) DO UPDATE SET
        status = excluded.status, open = excluded.open AND NOT calls.lifted,
        revision = excluded.revision, body = excluded.body
    WHERE calls.revision <= excluded.revision
"""
PUT = """
    INSERT INTO documents (kind, key, body, updated, expires, due) VALUES (?, ?, ?, ?, ?, ?)
    ON CONFLICT (kind, key) DO UPDATE SET
        body = excluded.body, updated = excluded.updated, expires = excluded.expires, due = excluded.due
"""
# It hops through the index from one name to the next, where DISTINCT would read every call.
_TOOLS = """
    WITH RECURSIVE names (name) AS (
        SELECT min(tool) FROM calls
        UNION ALL
        SELECT (SELECT min(tool) FROM calls WHERE tool > name) FROM names WHERE name IS NOT NULL
    )
    SELECT name FROM names WHERE name IS NOT NULL LIMIT ?
"""
RARE_STATUS = "status IN ('failed', 'unknown', 'refused')"
# Few calls are ever so, and the index costs the others nothing. It is no part of the format: older releases keep it up
# to date unawares, and we can do without it.
UNSETTLED = "open AND status <> 'running'"
UNSETTLED_INDEX = f"calls_unsettled ON calls (tool, started) WHERE {UNSETTLED}"
_IDS_AT_ONCE = 100
_SELECT_CALLS = "SELECT body, open, lifted, resolution FROM calls"
_SELECT_DOCUMENTS = "SELECT kind, key, body, updated, expires, due FROM documents"

_encode = msgspec.json.Encoder().encode
decode = msgspec.json.Decoder(Record).decode


def to_row(record: Record) -> tuple[Any, ...]:
    """Its values for `COLUMNS`."""
    r = record
    return r.id, r.tool, str(r.status), r.run, r.identity or None, r.open, r.started, r.revision, _encode(r).decode()


class SqlStore(Store):
    name: str

    @abstractmethod
    def execute(self, statement: str, values: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
        """Runs a statement with `?` for each value, and returns its rows."""

    @abstractmethod
    def change(self, statement: str, values: Sequence[Any] = ()) -> int:
        """Runs a statement, and returns how many rows it changed."""

    def records(self, condition: str, values: Sequence[Any]) -> list[Record]:
        rows = self.execute(f"{_SELECT_CALLS} WHERE {condition}", values)
        try:
            return [
                replace(decode(body), open=bool(is_open), lifted=bool(lifted), resolution=resolution)
                for body, is_open, lifted, resolution in rows
            ]
        except (msgspec.MsgspecError, TypeError):
            raise JournalError(f"The journal {self.name} holds a damaged call. Restore it from a backup.") from None

    def call(self, call_id: str) -> Record | None:
        return next(iter(self.records("id = ?", [call_id])), None)

    def calls_by_id(self, ids: Sequence[str]) -> list[Record]:
        """Nulls fill the last chunk up, so that one prepared statement serves all."""
        condition = f"id IN ({', '.join('?' * _IDS_AT_ONCE)})"
        chunks = zip_longest(*[iter(ids)] * _IDS_AT_ONCE)
        return [record for chunk in chunks for record in self.records(condition, chunk)]

    def calls(self, query: Query) -> list[Record]:
        status = query.status and query.status.value
        tests = {"status = ?": status, "tool = ?": query.tool, "run = ?": query.run}
        if query.id_prefix:  # A range, unlike LIKE, uses the index and gives no character a meaning.
            tests |= {"id >= ?": query.id_prefix, "id < ?": query.id_prefix + "z"}
        if query.scope not in (None, "default"):  # It has no column. This finds a few too many, to be left out below.
            tests["replace(body, ?, '') <> body"] = _encode(query.scope).decode()[1:-1]
        if query.only_unresolved:
            tests["resolution IS NULL AND status = ?"] = "unknown"
        given = {test: value for test, value in tests.items() if value is not None}
        only_open = query.only_open or query.only_unresolved or query.status is Status.RUNNING
        rare = query.status not in (None, Status.OK)  # These have an index, which a query must name to use.
        condition = " AND ".join(["open" if only_open else RARE_STATUS if rare else "TRUE", *given])
        # Open calls are few. The `+` makes the planner sort them, where it might walk all calls in order instead.
        order = "seq + 0" if only_open or query.id_prefix else "seq"
        limit = query.limit if query.scope is None else query.limit + MOST_OPEN
        records = self.records(f"{condition} ORDER BY {order} DESC LIMIT ?", [*given.values(), limit])
        return records if query.scope is None else list(filter(query.matches, records))[: query.limit]

    def tools(self, limit: int) -> list[str]:
        return [name for (name,) in self.execute(_TOOLS, [limit])]

    def open_calls(self, identity: str) -> list[Record]:
        return self.records("open AND identity = ? ORDER BY seq + 0 DESC LIMIT ?", [identity, MOST_OPEN])

    def unsettled(self, tool: str, now: float) -> list[str]:
        statement = f"SELECT id FROM calls WHERE {UNSETTLED} AND tool = ? AND started > ? ORDER BY started DESC LIMIT ?"
        return [call_id for (call_id,) in self.execute(statement, [tool, now - UNSETTLED_FOR, MOST_UNSETTLED])]

    def save(self, record: Record) -> None:
        self.change(SAVE, to_row(record))

    def lift(self, call_id: str) -> None:
        self.change("UPDATE calls SET lifted = TRUE, open = FALSE WHERE id = ?", [call_id])

    def set_resolution(self, call_id: str, resolution: Resolution | None) -> None:
        self.change("UPDATE calls SET resolution = ? WHERE id = ?", [resolution, call_id])

    def documents_where(self, condition: str, values: Sequence[Any]) -> list[Document]:
        return [Document(*row) for row in self.execute(f"{_SELECT_DOCUMENTS} WHERE {condition}", values)]

    def get(self, kind: str, key: str) -> Document | None:
        return next(iter(self.documents_where("kind = ? AND key = ?", [kind, key])), None)

    def documents(self, kind: str, *, due_by: float | None = None, limit: int = 1000) -> list[Document]:
        if due_by is None:
            return self.documents_where("kind = ? ORDER BY updated DESC LIMIT ?", [kind, limit])
        return self.documents_where("kind = ? AND due <= ? ORDER BY due LIMIT ?", [kind, due_by, limit])

    def any_due(self, due_by: float) -> bool:
        return bool(self.execute("SELECT 1 FROM documents WHERE due <= ? LIMIT 1", [due_by]))

    def put(self, document: Document) -> None:
        self.change(PUT, astuple(document))

    def delete(self, kind: str, key: str) -> None:
        self.change("DELETE FROM documents WHERE kind = ? AND key = ?", [kind, key])

    def prune(self, *, now: float, started_before: float, limit: int) -> int:
        # Calls are numbered in the order in which they started, so only the first few can be old.
        calls = self.change(
            """DELETE FROM calls WHERE started < ? AND seq IN (
                SELECT seq FROM calls
                WHERE status <> 'running' AND NOT (open AND status = 'unknown' AND resolution IS NULL)
                ORDER BY seq LIMIT ?
            )""",
            [started_before, limit],
        )
        documents = self.change(
            """DELETE FROM documents WHERE expires < ? AND (kind, key) IN (
                SELECT kind, key FROM documents WHERE expires < ? LIMIT ?
            )""",
            [now, now, limit],
        )
        return calls + documents
