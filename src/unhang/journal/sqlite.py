"""The journal as one SQLite file, shared by all processes of a user."""

import os
import shutil
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any
from weakref import WeakSet

from unhang.core.problems import JournalError
from unhang.core.record import Record
from unhang.core.redaction import printable
from unhang.journal import sql
from unhang.journal.base import TIMEOUT, UNSETTLED_FOR, Journal, Store
from unhang.journal.migrations import SQLITE, newer_version
from unhang.journal.sqlite_file import SqliteFile
from unhang.system.clock import Clock
from unhang.system.forks import reset_after_fork

APPLICATION_ID = 0x756E6867  # "unhg"
_FIRST_NAP, _LONGEST_NAP = 0.0002, 0.005
# A commit writes whole pages, and a checkpoint waits for the disk. Small pages make the first cheap, the second rare.
_PAGE = 1024
_LARGEST_LOG = 16 * 1024 * 1024
# A call that stands in its way makes the id NULL, and so the row is ignored. INSERT … SELECT would build a table first.
# No placeholder has a number, since Python 3.12.0 to 3.12.3 warn of those.
_NEW_ROW = f"""(
    CASE WHEN NOT EXISTS (SELECT 1 FROM calls WHERE open AND identity = ?)
    AND NOT EXISTS (SELECT 1 FROM calls WHERE {sql.UNSETTLED} AND tool = ? AND started > ?) THEN ? END,
    ?, ?, ?, ?, ?, ?, ?, ?
)"""
_START = f"INSERT OR IGNORE INTO calls ({sql.COLUMNS}) VALUES {_NEW_ROW}"
_MOST_ROWS = 64  # In one statement, since SQLite before 3.32 takes only 999 values.
# What `sql.SAVE` does to a row that is there, without first building a new one.
_UPDATE = "UPDATE calls SET status = ?, open = ? AND NOT lifted, revision = ?, body = ? WHERE id = ? AND revision <= ?"
_DAMAGED = "is damaged or is not a journal, and was left as it is. Move it away to start a new one."
_TROUBLES = {
    sqlite3.SQLITE_BUSY: "is locked by another process. End that process, or wait for it.",
    sqlite3.SQLITE_FULL: "is on a full disk. Free some space.",
    sqlite3.SQLITE_CORRUPT: _DAMAGED,
    sqlite3.SQLITE_NOTADB: _DAMAGED,
}


class _Store(sql.SqlStore):
    def __init__(self, name: str, run: Callable[[str, Sequence[Any]], sqlite3.Cursor]) -> None:
        self.name, self._run = name, run

    def execute(self, statement: str, values: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
        return self._run(statement, values).fetchall()

    def change(self, statement: str, values: Sequence[Any] = ()) -> int:
        return self._run(statement, values).rowcount


class SqliteJournal(Journal):
    """One connection, which one thread uses at a time."""

    def __init__(self, path: str, clock: Clock, *, durable: bool = False) -> None:
        self.name = path
        self.now = clock.now
        self._file = SqliteFile(path)
        self._salt = b""
        self._durable = durable
        self._lock = threading.Lock()
        self._connection: sqlite3.Connection | None = None
        self._give_up = 0.0  # For the thread that holds the lock.
        _journals.add(self)
        reset_after_fork(self)

    def after_fork(self) -> None:
        """For gevent's patch, which wants a lock of its own kind. Across a real fork the lock is held."""
        if not self._lock.locked():
            self._lock = threading.Lock()

    @property
    def known_salt(self) -> bytes:  # type: ignore[override]
        """A file that has taken the place of ours may have another."""
        return b"" if self._file.has_moved() else self._salt

    def salt(self, timeout: float = TIMEOUT) -> bytes:
        if not self.known_salt:
            try:
                with self.reading(timeout):
                    pass
            except JournalError:
                if not self._salt:  # With the old one, this process still knows its own calls.
                    raise
        return self._salt

    def start(self, record: Record, timeout: float = TIMEOUT) -> bool:
        return self._commit_one(_START, _start_values, record, timeout)

    def save(self, records: Sequence[Record], timeout: float = TIMEOUT) -> None:
        give_up = time.monotonic() + timeout
        if len(records) == 1 and self._commit_one(_UPDATE, _update_values, records[0], timeout):
            return
        timeout = give_up - time.monotonic()
        with self.writing(timeout) if records else self.transaction("probe", timeout):
            for chunk in _chunks(records):
                self._run_for_each(sql.SAVE, sql.ROW, [sql.to_row(record) for record in chunk])

    def start_all(self, records: Sequence[Record], timeout: float = TIMEOUT) -> set[str]:
        started: set[str] = set()
        with self.writing(timeout):
            for chunk in _chunks(records):
                ids = [record.id for record in chunk]
                if self._run_for_each(_START, _NEW_ROW, [_start_values(record) for record in chunk]) < len(chunk):
                    found = self._run(f"SELECT id FROM calls WHERE id IN ({', '.join('?' * len(ids))})", ids)
                    ids = [call_id for (call_id,) in found]
                started.update(ids)
        return started

    def _run_for_each(self, statement: str, row: str, rows: Sequence[Sequence[Any]]) -> int:
        """As one statement: each gives up the GIL, and a busy event loop takes 5 ms to give it back."""
        statement = statement.replace(row, ", ".join([row] * len(rows)))
        return self._run(statement, [value for values in rows for value in values]).rowcount

    def writing(self, timeout: float = TIMEOUT) -> AbstractContextManager[Store]:
        """A lone statement commits without the GIL. A transaction would keep the file locked while a tool holds it."""
        return self.reading(timeout)

    @contextmanager
    def transaction(self, lock: str, timeout: float = TIMEOUT) -> Iterator[Store]:
        with self.reading(timeout) as store, self._exclusively():
            yield store

    @contextmanager
    def reading(self, timeout: float = TIMEOUT) -> Iterator[Store]:
        self._acquire(timeout)
        try:
            if self._connection and self._file.has_moved():
                self._leave_moved_file()
            self._connected()
            yield _Store(self.name, self._run)
        except (sqlite3.Error, UnicodeError) as error:
            raise self._explain(error) from None
        finally:
            self._lock.release()

    def close(self) -> None:
        if self._lock.acquire(timeout=1):
            self._disconnect()
            self._lock.release()

    def _commit_one(
        self, statement: str, values: Callable[[Record], Sequence[Any]], record: Record, timeout: float
    ) -> bool:
        """Whether it changed a row. Every call comes through here twice, so it does without the context managers."""
        self._acquire(timeout)
        try:
            # One look for each call. Fetching the salt for an identity was one, and a closed record blocks nothing.
            must_look = not record.identity if statement is _START else record.open
            if must_look and self._connection and self._file.has_moved():
                self._leave_moved_file()
            return self._run(statement, values(record)).rowcount == 1
        except (sqlite3.Error, UnicodeError) as error:
            raise self._explain(error) from None
        finally:
            self._lock.release()

    def _acquire(self, timeout: float) -> None:
        give_up = time.monotonic() + timeout
        if not self._lock.acquire(True, max(timeout, 0)):
            raise JournalError(f"The journal {self.name} is locked or does not answer. Check its disk and its users.")
        self._give_up = give_up

    def _run(self, statement: str, values: Sequence[Any] = ()) -> sqlite3.Cursor:
        """Waits for other processes itself: SQLite's own wait is coarse, and is skipped while WAL is switched on."""
        connection, nap = self._connection or self._connected(), _FIRST_NAP
        while True:
            try:
                return connection.execute(statement, values)
            except sqlite3.OperationalError as error:
                if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() >= self._give_up:
                    raise
            time.sleep(nap)
            nap = min(nap * 2, _LONGEST_NAP)

    @contextmanager
    def _exclusively(self) -> Iterator[None]:
        self._run("BEGIN IMMEDIATE")
        try:
            yield
            self._run("COMMIT")
        except BaseException:
            with suppress(sqlite3.Error):
                self._connected().rollback()
            raise

    def _connected(self) -> sqlite3.Connection:
        if self._connection is None:
            self._file.create(self._give_up)
            self._connection = sqlite3.connect(self.name, timeout=0, isolation_level=None, check_same_thread=False)
            try:
                self._prepare()
                self._file.note_companions()
            except BaseException:
                self._disconnect()
                raise
        return self._connection

    def _leave_moved_file(self) -> None:
        from unhang.system.workers import log, workers  # Not at the top, where every hook would pay for `logging`.

        self.moved_at = self.now()
        self._checkpoint()  # So that it is whole without its log.
        self._file.remove_old_companions(self._give_up)
        self._disconnect()
        message = (
            "The journal %s was moved or deleted. It is opened anew, and the calls that were in it block no repeat."
        )
        workers.submit(lambda: log.warning(message, printable(self.name)))  # A handler may be slow, and a call waits.

    def _checkpoint(self) -> None:
        """Moves the log into the file, and gives its space back."""
        with suppress(sqlite3.Error):
            if self._connection:
                self._connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()

    def _fit_log_to_disk(self) -> None:
        """A checkpoint needs room to copy the log, so a log that had filled the disk could never be emptied."""
        try:
            room = min(_LARGEST_LOG, shutil.disk_usage(self.name).free // 4)
        except OSError:
            room = _LARGEST_LOG
        self._run(f"PRAGMA wal_autocheckpoint = {max(room // 2 // _PAGE, 1)}")
        self._run(f"PRAGMA journal_size_limit = {room}")

    def _prepare(self) -> None:
        version = self._version()  # Before anything is written: the file may not be ours to change.
        self._run(f"PRAGMA page_size = {_PAGE}")
        self._run("PRAGMA journal_mode = WAL")
        self._run(f"PRAGMA synchronous = {'FULL' if self._durable else 'NORMAL'}")
        self._run(f"PRAGMA fullfsync = {int(self._durable)}")  # Or macOS leaves the commit in the drive's cache.
        self._fit_log_to_disk()
        if version < len(SQLITE):
            with self._exclusively():
                version = self._version()  # Another process may have got there first.
                for migration in SQLITE[version:]:
                    for statement in migration:
                        self._run(statement)
                if version == 0 and self._salt:  # The file was removed, and our calls are hashed with its salt.
                    self._run("UPDATE meta SET value = ? WHERE name = 'salt'", [self._salt.decode()])
                self._run(f"PRAGMA application_id = {APPLICATION_ID}")
                self._run(f"PRAGMA user_version = {len(SQLITE)}")
        with suppress(sqlite3.OperationalError):  # It is read-only or locked, and the next process tries again.
            self._connected().execute(f"CREATE INDEX IF NOT EXISTS {sql.UNSETTLED_INDEX}")
        row = self._run("SELECT value FROM meta WHERE name = 'salt'").fetchone()
        if row is None:
            raise JournalError(f"The journal {self.name} {_DAMAGED}")
        self._salt = row[0].encode()

    def _version(self) -> int:
        [(application, version, tables)] = self._run(
            """SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)
            FROM pragma_application_id, pragma_user_version"""
        ).fetchall()
        if application != APPLICATION_ID and (application or version or tables):
            raise JournalError(f"The journal {self.name} {_DAMAGED}")
        if version > len(SQLITE):
            raise newer_version(self.name, version, len(SQLITE))
        return int(version)

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            with suppress(sqlite3.Error):
                connection.close()

    def _explain(self, error: Exception) -> JournalError:
        if _code(error) == sqlite3.SQLITE_FULL and self._connection:
            self._checkpoint()
            with suppress(sqlite3.Error):
                self._fit_log_to_disk()
        trouble = _TROUBLES.get(_code(error), f"cannot be used ({error}). Check its path, permissions and disk.")
        return JournalError(f"The journal {self.name} {trouble}")


def _chunks(records: Sequence[Record]) -> Iterator[Sequence[Record]]:
    """Each has a power of two. sqlite3 keeps a statement for each size, with the values that it last had."""
    while records:
        size = min(2 ** (len(records).bit_length() - 1), _MOST_ROWS)
        yield records[:size]
        records = records[size:]


def _start_values(record: Record) -> Sequence[Any]:
    identity, tool = (record.identity, record.tool) if record.identity else (None, None)
    return identity, tool, record.started - UNSETTLED_FOR, *sql.to_row(record)


def _update_values(record: Record) -> Sequence[Any]:
    call_id, _, status, _, _, is_open, _, revision, body = sql.to_row(record)
    return status, is_open, revision, body, call_id, revision


def _code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


_journals: WeakSet[SqliteJournal] = WeakSet()
_held_for_fork: list[SqliteJournal] = []


def _before_fork() -> None:
    """A child that inherits a connection believes that it holds locks which it does not, and can corrupt the file."""
    for journal in list(_journals):
        if journal._lock.acquire(timeout=TIMEOUT):
            journal._disconnect()
            _held_for_fork.append(journal)


def _after_fork() -> None:
    while _held_for_fork:
        _held_for_fork.pop()._lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
