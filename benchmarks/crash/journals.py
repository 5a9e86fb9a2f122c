"""The journal from outside: what an operator does with it, and how each kind is made to fail."""

import asyncio
import resource
import sqlite3
import time
from collections import defaultdict
from contextlib import closing, suppress
from pathlib import Path

import msgspec

from benchmarks.crash.history import GIVE_UP
from unhang.journal import open_journal, review

PATIENCE = 60.0
PAGE = 5000


class _Arguments(msgspec.Struct):
    operation: int
    call: int


class _Record(msgspec.Struct):
    status: str
    args: _Arguments


_decode = msgspec.json.Decoder(_Record).decode


class Journal:
    def __init__(self, location):
        self.location = location
        self._reader, self._resolver = open_journal(location), open_journal(location)  # The second waits on locks.
        self._reader.salt(PATIENCE)
        self._one_reader = asyncio.Lock()
        self._open_calls, self._read_at, self._last_heard = {}, 0.0, set()

    def location_for(self, node_name):
        return self.location

    async def resolve(self, call_id, *, done):
        """As `unhang resolve` does."""
        return await asyncio.to_thread(review.resolve, self._resolver, call_id, done=done)

    async def open_calls(self, operation, *, after_death_of):
        """All the clients of a dead process ask together. One read serves those who asked before it began."""
        asked = time.monotonic()
        async with self._one_reader:
            while after_death_of not in self._last_heard:
                if await asyncio.to_thread(self._still_hears, after_death_of):
                    await asyncio.sleep(0.05)
                else:
                    self._last_heard.add(after_death_of)
                    self._read_at = 0.0
            if self._read_at <= asked:
                self._read_at, self._open_calls = time.monotonic(), await asyncio.to_thread(self._read_open)
            return self._open_calls[operation]

    def records(self):
        """Every record, as its operation, the number of its call and its status."""
        last = 0
        while rows := self._read(f"SELECT seq, body FROM calls WHERE seq > ? ORDER BY seq LIMIT {PAGE}", last):
            for record in (_decode(body) for _, body in rows):
                yield record.args.operation, record.args.call, record.status
            last = rows[-1][0]

    def close(self):
        self._reader.close()
        self._resolver.close()

    def _read_open(self):
        calls, since = defaultdict(set), time.time() - 2 * GIVE_UP  # No client is at work on an older one.
        for (body,) in self._read("SELECT body FROM calls WHERE open AND started > ?", since):
            arguments = _decode(body).args
            calls[arguments.operation].add(arguments.call)
        return calls

    def _read(self, query, *values):
        with self._reader.reading(PATIENCE) as store:
            return store.execute(query, values)

    def _still_hears(self, node_name):
        return False


class Sqlite(Journal):
    is_remote = False

    def lock(self, seconds):
        with closing(sqlite3.connect(self.location, timeout=PATIENCE, isolation_level=None)) as connection:
            connection.execute("BEGIN IMMEDIATE")
            time.sleep(seconds)

    def fill(self, nodes, seconds):
        """The kernel fails each write that they make to a file. Unlike a small disk, this needs no privilege."""
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        _limit_files(nodes, (0, limits[1]))
        time.sleep(seconds)
        _limit_files(nodes, limits)

    async def is_held_by(self, node):
        await asyncio.sleep(0.001)
        locks = (line.split() for line in Path("/proc/locks").read_text().splitlines())
        return any(lock[3:5] == ["WRITE", str(node.process.pid)] for lock in locks)


def _limit_files(nodes, limits):
    for node in nodes:
        if not node.killed:
            with suppress(ProcessLookupError):
                resource.prlimit(node.process.pid, resource.RLIMIT_FSIZE, limits)


class Postgres(Journal):
    is_remote = True

    def __init__(self, url):
        super().__init__(url)
        self._watcher = self._connect()
        self._watcher.execute(
            """CREATE SEQUENCE disk_is_full MINVALUE 0;
            SELECT setval('disk_is_full', 0);
            CREATE FUNCTION check_disk() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                IF (SELECT last_value FROM public.disk_is_full) = 1 THEN RAISE disk_full; END IF;
                RETURN NULL;
            END $$;
            CREATE TRIGGER check_disk BEFORE INSERT OR UPDATE ON unhang.calls EXECUTE FUNCTION check_disk()"""
        )

    def location_for(self, node_name):
        return f"{self.location}?application_name={node_name}"

    def lock(self, seconds):
        with self._connect() as connection, connection.transaction():
            connection.execute("LOCK TABLE unhang.calls IN EXCLUSIVE MODE")
            time.sleep(seconds)

    def fill(self, nodes, seconds):
        """Each write gets the error of a full disk. A disk that was really full would stop the whole server."""
        self._watcher.execute("SELECT setval('disk_is_full', 1)")
        time.sleep(seconds)
        self._watcher.execute("SELECT setval('disk_is_full', 0)")

    def disconnect(self, node):
        self._sessions(node.name, "pg_terminate_backend(pid)")

    async def is_held_by(self, node):
        return any(await asyncio.to_thread(self._sessions, node.name, "state = 'idle in transaction'"))

    def close(self):
        super().close()
        self._watcher.close()

    def _still_hears(self, node_name):
        """A statement may be carried out after its sender has died."""
        return bool(self._sessions(node_name, "pid"))

    def _sessions(self, node_name, column):
        query = f"SELECT {column} FROM pg_stat_activity WHERE datname = current_database() AND application_name = %s"
        return [value for (value,) in self._watcher.execute(query, [node_name])]

    def _connect(self):
        import psycopg

        return psycopg.connect(self.location, autocommit=True)
