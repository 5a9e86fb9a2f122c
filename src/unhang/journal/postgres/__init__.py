"""The journal in a PostgreSQL database, shared by many hosts."""

import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from msgspec.structs import astuple
from psycopg.pq.abc import PGresult

from unhang.core.problems import JournalError
from unhang.core.record import Record
from unhang.journal import sql
from unhang.journal.base import TIMEOUT, Document, Journal, Store
from unhang.journal.postgres import statements
from unhang.journal.postgres.clock import DatabaseClock
from unhang.journal.postgres.connection import Connection, Lost, Rejected, Statement, Unanswered, rows_of
from unhang.journal.postgres.pool import Pool
from unhang.journal.postgres.schema import Schema
from unhang.journal.postgres.statements import BEGIN, COMMIT, LIMIT_WAIT, SAVE_CALL, START_CALL, translated
from unhang.journal.postgres.url import parse_url, public_name
from unhang.system.clock import Clock

PREPARE_WITHIN = 30.0  # For a new connection to check the schema, or to build it. No caller waits that long.

_FAULTS = (Lost, Rejected, Unanswered)
_LOCKED = "It is locked or overloaded: look at pg_stat_activity."
_READ_ONLY = "25006"
_REMEDIES = {  # By SQLSTATE.
    _READ_ONLY: "Give the URL of the primary server.",
    "42501": 'Let its user create the schema "unhang", or use the tables in it.',
    "53100": "Free some space on its server.",
    "55P03": _LOCKED,
    "57014": _LOCKED,
}
# Not "SSL" alone: a connection that merely broke is reported as "SSL SYSCALL error".
_ABOUT_TLS = re.compile(r"certificate|sslmode|private key|support SSL|SSL error: (?!unexpected eof)|encryption")
_TLS_REMEDY = "Check the server's TLS setup against sslmode, sslrootcert and the host's name in its URL."


class _Store(sql.SqlStore):
    def __init__(self, journal: Journal, run: Callable[[Statement], PGresult]) -> None:
        self.name, self._journal, self._run = journal.name, journal, run

    def execute(self, statement: str, values: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
        return rows_of(self._run((translated(statement), values)))

    def change(self, statement: str, values: Sequence[Any] = ()) -> int:
        return self._run((translated(statement), values)).command_tuples or 0

    def lock(self, name: str) -> None:
        self._run(statements.lock(name))

    def save(self, record: Record) -> None:
        super().save(self._journal.corrected(record))


class PostgresJournal(Journal):
    guesses_time = True

    def __init__(self, url: str, clock: Clock, *, durable: bool = False) -> None:
        self._parameters = parse_url(url)
        self.name = public_name(self._parameters)
        self._clock = DatabaseClock(clock)
        self.now = self._clock.now
        self._durable = durable
        self._pool = Pool(self._connect)
        self._reads_committed = False  # Whether a transaction does so without being told.
        self._waits: str | None = None  # Our `synchronous_commit`. None is the database's own.

    def salt(self, timeout: float = TIMEOUT) -> bytes:
        self._make_contact(timeout)
        return self.known_salt

    def corrected(self, record: Record) -> Record:
        return self._clock.corrected(record)

    def start(self, record: Record, timeout: float = TIMEOUT) -> bool:
        return bool(self.start_all([record], timeout))

    def start_all(self, records: Sequence[Record], timeout: float = TIMEOUT) -> set[str]:
        give_up = self._make_contact(timeout)
        # Each takes the lock that its repeat is ruled on under, or two starts would not see each other. Every process
        # takes them in the same order, so two batches cannot deadlock.
        records = sorted(records, key=lambda r: r.identity)
        how = statements.patience(give_up), self._waits_for(records)
        starts: list[Statement] = [
            (START_CALL, (*self._row(r), *how, statements.lock_number(r.identity) if r.identity else None))
            for r in records
        ]
        results = self._call_functions([(LIMIT_WAIT, how[:1]), *starts], give_up)[1:]
        return {r.id for r, result in zip(records, results, strict=True) if result.get_value(0, 0) is not None}

    def save(self, records: Sequence[Record], timeout: float = TIMEOUT) -> None:
        give_up = self._make_contact(timeout)
        how = statements.patience(give_up), self._waits_for(records)
        saves: list[Statement] = [(SAVE_CALL, (*self._row(record), *how)) for record in records]
        self._call_functions(saves or [statements.TIME], give_up)

    def put(self, documents: Sequence[Document], timeout: float = TIMEOUT) -> None:
        self._commit([(translated(sql.PUT), astuple(each)) for each in documents], self._make_contact(timeout))

    def writing(self, timeout: float = TIMEOUT) -> AbstractContextManager[Store]:
        return self.reading(timeout)

    @contextmanager
    def reading(self, timeout: float = TIMEOUT) -> Iterator[Store]:
        """Each statement is a transaction of its own, so a slow reader holds no connection."""
        give_up = self._make_contact(timeout)
        yield _Store(self, lambda statement: self._commit([statement], give_up)[0])

    @contextmanager
    def transaction(self, lock: str, timeout: float = TIMEOUT) -> Iterator[Store]:
        give_up = self._make_contact(timeout)
        opening = [BEGIN, statements.settings(give_up, self._waits), statements.MAY_WRITE, statements.lock(lock)]
        connection, _ = self._begin(opening, give_up)

        def run(statement: Statement) -> PGresult:
            try:
                return connection.exchange([statement], give_up)[0]
            except _FAULTS as fault:
                self._pool.discard(connection)  # So that a caller who catches this cannot go on to commit.
                raise self._explain(fault) from None

        try:
            yield _Store(self, run)
            run(COMMIT)
        except BaseException:
            self._pool.discard(connection)  # Which rolls back, without waiting for an answer.
            raise
        self._pool.give_back(connection)

    def close(self) -> None:
        self._pool.close()

    def _row(self, record: Record) -> tuple[Any, ...]:
        try:
            return sql.to_row(self._clock.corrected(record))
        except UnicodeError:
            raise JournalError(f"The journal {self.name} cannot hold a text that is not Unicode.") from None

    def _waits_for(self, records: Sequence[Record]) -> str | None:
        """A call with no identity is always safe to repeat, so losing its record in a crash can double nothing."""
        return self._waits if self._durable or any(record.identity for record in records) else "off"

    def _make_contact(self, timeout: float) -> float:
        """Sees to it that the salt and the database's time are known. Returns the moment at which to give up."""
        give_up = time.monotonic() + timeout
        if not self.known_salt:
            self._pool.give_back(self._take(give_up))
        return give_up

    def _take(self, give_up: float) -> Connection:
        try:
            return self._pool.take(give_up)
        except _FAULTS as fault:
            raise self._explain(fault) from None

    def _call_functions(self, calls: Sequence[Statement], give_up: float) -> list[PGresult]:
        """Every call comes through here twice, so it sends no statement that it can do without."""
        if not self._reads_committed:
            return self._commit(calls, give_up)
        connection, results = self._begin(calls, give_up)
        self._pool.give_back(connection)
        return results

    def _commit(self, batch: Sequence[Statement], give_up: float) -> list[PGresult]:
        """One transaction in one round trip."""
        connection, results = self._begin([BEGIN, statements.settings(give_up, self._waits), *batch, COMMIT], give_up)
        self._pool.give_back(connection)
        return results[2:-1]

    def _begin(
        self, batch: Sequence[Statement], give_up: float, retry: bool = True
    ) -> tuple[Connection, list[PGresult]]:
        """A connection that died in the pool shows only now, so we try once more. No statement minds running twice."""
        connection = self._take(give_up)
        try:
            return connection, self._send(connection, batch, give_up)
        except BaseException as fault:
            self._pool.discard(connection)
            if not isinstance(fault, _FAULTS):
                raise
            # libpq looks for a primary only as it connects, so after a switchover it has to connect again.
            has_moved = isinstance(fault, Lost) or (isinstance(fault, Rejected) and fault.code == _READ_ONLY)
            if has_moved or isinstance(fault, Unanswered):
                self._pool.discard_idle()  # They lead to the same server.
            if not (retry and has_moved):
                raise self._explain(fault) from None
        return self._begin(batch, give_up, retry=False)

    def _send(self, connection: Connection, batch: Sequence[Statement], give_up: float) -> list[PGresult]:
        """The first statement, or the one after BEGIN, tells the time."""
        sent = time.monotonic()
        results = connection.exchange(batch, give_up)
        if reading := results[batch[0] is BEGIN].get_value(0, 0):
            self._clock.observe(float(reading), sent, time.monotonic())
        return results

    def _connect(self) -> Connection:
        connection = Connection(self._parameters)
        try:
            give_up = time.monotonic() + PREPARE_WITHIN
            salt = Schema(self.name, connection, give_up).prepare(self.known_salt)
            [(_, isolation, waits, pid)] = rows_of(self._send(connection, [statements.SESSION], give_up)[0])
            if connection.leads_to(pid):
                # Parsing waits for a table that is locked.
                connection.exchange([BEGIN, statements.settings(time.monotonic() + TIMEOUT)], give_up)
                connection.prepare([LIMIT_WAIT, START_CALL, SAVE_CALL], give_up)
                connection.exchange([COMMIT], give_up)
        except BaseException:
            connection.close()
            raise
        self._reads_committed = isolation == "read committed"
        self._waits = "on" if self._durable and waits == "off" else None
        self.known_salt = salt  # Last: it is the sign that the rest is known.
        return connection

    def _explain(self, fault: Exception) -> JournalError:
        if isinstance(fault, Rejected):
            trouble = f"cannot be used ({fault}). {_REMEDIES.get(fault.code, 'See the log of its server.')}"
        elif isinstance(fault, Lost):
            remedy = _TLS_REMEDY if _ABOUT_TLS.search(str(fault)) else "Check its URL, and that its server is running."
            trouble = f"cannot be reached ({fault}). {remedy}"
        else:
            trouble = "did not answer in time. Check its server, and the network to it."
        return JournalError(f"The journal {self.name} {trouble}")
