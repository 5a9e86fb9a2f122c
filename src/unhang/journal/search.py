"""What no index finds: text inside calls and documents. Each search reads many rows, so it is for a person's sake."""

import re
from collections.abc import Sequence

from msgspec import json

from unhang.core.record import Record
from unhang.journal.base import Document, Store
from unhang.journal.sql import SqlStore

LATEST_SEARCHED = 100_000

_HOLDS = "lower(body) LIKE lower(?) ESCAPE '!'"


def calls_holding(store: Store, texts: Sequence[str], tool: str | None, limit: int) -> list[Record]:
    """Of the open calls and of the latest, up to `limit` each whose JSON holds every text, in either case."""
    tests, values = [_HOLDS] * len(texts), [_pattern(text) for text in texts]
    if tool:
        tests, values = ["tool = ?", *tests], [tool, *values]
    sql, holds = _sql(store), " AND ".join(tests)
    latest = f"seq > (SELECT max(seq) FROM calls) - {LATEST_SEARCHED} AND {holds} ORDER BY seq DESC LIMIT ?"
    still_open = f"open AND {holds} ORDER BY seq + 0 DESC LIMIT ?"
    return [record for condition in (latest, still_open) for record in sql.records(condition, [*values, limit])]


def has_unsearched_calls(store: Store) -> bool:
    [(span,)] = _sql(store).execute("SELECT (SELECT max(seq) FROM calls) - (SELECT min(seq) FROM calls)")
    return bool(span and span >= LATEST_SEARCHED)


def documents_holding(store: Store, kind: str, text: str, limit: int) -> list[Document]:
    """Last updated first."""
    condition = "kind = ? AND body LIKE ? ESCAPE '!' ORDER BY updated DESC LIMIT ?"
    return _sql(store).documents_where(condition, [kind, _pattern(text), limit])


def count_unresolved(store: Store) -> int:
    statement = "SELECT count(*) FROM calls WHERE open AND status = 'unknown' AND resolution IS NULL"
    return int(_sql(store).execute(statement)[0][0])


def _pattern(text: str) -> str:
    return "%" + re.sub("[%_!]", r"!\g<0>", json.encode(text).decode()[1:-1]) + "%"


def _sql(store: Store) -> SqlStore:
    assert isinstance(store, SqlStore)  # Every journal that processes can share speaks SQL.
    return store
