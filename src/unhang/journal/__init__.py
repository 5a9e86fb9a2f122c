"""Where calls are recorded: SQLite by default, PostgreSQL for many hosts, or memory."""

import os

from unhang.core.problems import ConfigError
from unhang.journal.base import Document, Journal, Query, Store
from unhang.system.clock import Clock
from unhang.system.directories import is_path, state_directory

__all__ = ["Document", "Journal", "Query", "Store", "open_journal"]


def open_journal(location: str | None, *, durable: bool = False, clock: Clock | None = None) -> Journal:
    """Touches no storage yet. None is the file in the user's state directory."""
    clock = clock or Clock()
    location = location or os.path.join(state_directory(), "journal.db")
    if is_path(location):
        from unhang.journal.sqlite import SqliteJournal

        return SqliteJournal(os.path.abspath(os.path.expanduser(location)), clock, durable=durable)
    if location.lower() == "memory":
        from unhang.journal.memory import MemoryJournal

        return MemoryJournal(clock)
    raise ConfigError('The journal is not a file path, a postgresql:// URL or "memory". Give one of those.')
