"""Where calls are recorded: SQLite by default, PostgreSQL for many hosts, or memory."""

import os
import re

from unhang.core.problems import ConfigError, missing_extra
from unhang.journal.base import Document, Journal, Query, Store
from unhang.system.clock import Clock
from unhang.system.directories import is_path, state_directory

__all__ = ["Document", "Journal", "Query", "Store", "open_journal"]

_POSTGRES = r"(?i)\s*postgres(ql)?(\+\w+)?://"  # SQLAlchemy's URLs name a driver.
# Taken for a path, either of these would put a password in the name of a file.
_MEANT_FOR_POSTGRES = r"(?i)(^|/)postgres(ql)?:|\s(password|dbname|host|user)="


def open_journal(location: str | None, *, durable: bool = False, clock: Clock | None = None) -> Journal:
    """Touches no storage yet. None is the file in the user's state directory."""
    clock = clock or Clock()
    location = location or os.path.join(state_directory(), "journal.db")
    if re.match(_POSTGRES, location):
        return _open_postgres(location, clock, durable)
    if is_path(location) and not re.search(_MEANT_FOR_POSTGRES, location):
        from unhang.journal.sqlite import SqliteJournal

        return SqliteJournal(os.path.abspath(os.path.expanduser(location)), clock, durable=durable)
    if location.lower() == "memory":
        from unhang.journal.memory import MemoryJournal

        return MemoryJournal(clock)
    raise ConfigError('The journal is not a file path, a postgresql:// URL or "memory". Give one of those.')


def _open_postgres(url: str, clock: Clock, durable: bool) -> Journal:
    try:
        from unhang.journal.postgres import PostgresJournal
    except ImportError:
        raise missing_extra("A PostgreSQL journal", "postgres") from None
    return PostgresJournal(url, clock, durable=durable)
