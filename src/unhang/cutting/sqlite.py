"""A tool that is inside SQLite: its query is interrupted."""

import sys
from typing import Any

from unhang.cutting.look import Look
from unhang.cutting.objects import named_in_call
from unhang.cutting.sharing import Survey


def find(look: Look) -> "Query | None":
    """Only the connection that the call is made on counts, not one that it passes along."""
    if "sqlite3" in sys.modules and look.syscall.name != "futex":  # there it waits for another thread
        for held in named_in_call(look.frames[-1]):
            if connection := _connection_of(held):
                return Query(look, connection)
            if held is None or callable(held) or type(held) is property:
                break
    return None


class Query:
    is_query = is_quick = True

    def __init__(self, look: Look, connection: Any) -> None:
        self._connection = connection
        self.mark: object = look.place, id(connection)

    def users(self, survey: Survey) -> set[int]:
        return survey.calling(self._is_it)

    def _is_it(self, held: object) -> bool:
        return _connection_of(held) is self._connection

    def cut(self, again: bool) -> str:
        self._connection.interrupt()
        return "interrupted its SQLite query"


def _connection_of(held: Any) -> Any:
    sqlite3 = sys.modules["sqlite3"]
    if issubclass(type(held), sqlite3.Cursor):
        return held.connection
    return held if issubclass(type(held), sqlite3.Connection) else None
