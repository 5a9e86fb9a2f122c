"""Asks a PostgreSQL server, over a connection of our own, about the session at the other end of a stuck socket."""

import functools
import socket
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from msgspec.structs import replace

from unhang.config.model import DatabaseSettings
from unhang.core.diagnosis import Diagnosis, Verdict
from unhang.core.durations import format_duration
from unhang.core.problems import UnhangError, missing_extra
from unhang.diagnosis import sql_text
from unhang.diagnosis.text import address, clean

if TYPE_CHECKING:
    from unhang.journal.postgres.pool import Pool

ASK_WITHIN = 2.0  # Seconds. After that the diagnosis goes without the database's answer.
DEFAULT_PORT = "5432"

# $1 is the stuck socket's own port, and $2 is ours. If the server does not see ours, a proxy stands between, and a
# session with that port is somebody else's.
_SESSION = "client_port = $1 AND client_addr = inet_client_addr() AND inet_client_port() = $2 AND state = 'active'"
_ACTIVITY = f"""
    SELECT stuck.query, date_part('epoch', clock_timestamp() - stuck.query_start), stuck.wait_event_type,
        stuck.wait_event, blocker.pid, holder.state, date_part('epoch', clock_timestamp() - holder.state_change)
    FROM (SELECT * FROM pg_stat_activity WHERE {_SESSION}) AS stuck
    LEFT JOIN LATERAL (
        WITH RECURSIVE chain (pid) AS (
            SELECT unnest(pg_blocking_pids(stuck.pid)) UNION SELECT unnest(pg_blocking_pids(pid)) FROM chain
        )
        SELECT pid FROM chain ORDER BY cardinality(pg_blocking_pids(pid)) LIMIT 1
    ) AS blocker ON true
    LEFT JOIN pg_stat_activity AS holder ON holder.pid = blocker.pid"""
# Behind an address that hosts share, a port may be kept for us and changed for the tool. A cancel takes no such risk.
_CANCEL = f"""
    SELECT CASE WHEN pg_cancel_backend(pid) THEN pid END
    FROM pg_stat_activity WHERE {_SESSION} AND client_addr = $3::inet"""
_LOCKS = {
    "transactionid": "a row lock",
    "tuple": "a row lock",
    "relation": "a table lock",
    "advisory": "an advisory lock",
}


class Activity(NamedTuple):
    """What a server said about the connection to `peer` from `own_port`, or why it could not be asked."""

    peer: str
    own_port: int
    sentence: str = ""  # "UPDATE account waits for a row lock held by pid 4711, idle in transaction for 12 min"
    query: str | None = None
    trouble: str = ""

    def added_to(self, diagnosis: Diagnosis) -> Diagnosis:
        if _connection_in(diagnosis) != (self.peer, self.own_port):
            return diagnosis
        if self.trouble:
            return replace(diagnosis, notes=(*diagnosis.notes, self.trouble))
        if diagnosis.verdict is Verdict.TRANSFERRING:
            return replace(diagnosis, query=self.query)
        # A driver that wakes now and then to look for Ctrl-C seems to poll. The server knows better.
        line = f", at {diagnosis.where}" if diagnosis.where else ""
        summary = f"blocked on {diagnosis.waiting_on}: {self.sentence}{line}"
        return replace(diagnosis, verdict=Verdict.BLOCKED, summary=summary, query=self.query)


def activity(known: Mapping[str, DatabaseSettings], diagnosis: Diagnosis) -> Activity | None:
    """None unless the diagnosis blames a connection to one of these databases, on which a query runs."""
    if (connection := _connection_in(diagnosis)) is None:
        return None
    try:
        row = _ask(known, *connection, _ACTIVITY)
    except UnhangError as error:
        return Activity(*connection, trouble=str(error))
    if row is None:
        return None
    query = sql_text.without_values(row[0])
    return Activity(*connection, f"{sql_text.gist(query)} {_doing(*row[1:])}", query)


def _connection_in(diagnosis: Diagnosis) -> tuple[str, int] | None:
    blamed = (diagnosis.waiting_on or "").split()[:2]
    waits = (each.wait for sample in reversed(diagnosis.samples) for each in sample.threads if each.wait)
    return next(((w.detail, w.own_port) for w in waits if w.own_port and blamed == ["socket", w.detail]), None)


def _doing(ran_for: float, kind: str, event: str, holder: int | None, state: str | None, since: float) -> str:
    if kind != "Lock":
        return f"has run for {_rounded(ran_for)}" + (f", waiting on {clean(event)}" if event else "")
    held = {None: "", 0: " held by a prepared transaction"}.get(holder, f" held by pid {holder}")
    return f"waits for {_LOCKS.get(event, 'a lock')}{held}" + (f", {state} for {_rounded(since)}" if state else "")


def cancel(known: Mapping[str, DatabaseSettings], end: socket.SocketType) -> int | None:
    """Cancels the query that this socket waits for. Returns the pid of its server process, if there was one."""
    if known and end.family != socket.AF_UNIX:
        with suppress(UnhangError, OSError):
            host, port, *_ = end.getsockname()
            row = _ask(known, address(end.getpeername()), port, _CANCEL, host)
            return row[0] if row else None
    return None


def _on_port_of(known: Mapping[str, DatabaseSettings], peer: str) -> list[str]:
    """The names of the databases that listen on the port of `peer`."""
    port = peer.rpartition(":")[2]
    return [name for name, each in known.items() if each.url and port in _ports(each.url)]


@functools.lru_cache(maxsize=64)
def _ports(url: str) -> list[str]:
    from unhang.journal.postgres.url import parse_url

    return [port or DEFAULT_PORT for port in parse_url(url, "A database's").get("port", "").split(",")]


@functools.lru_cache(maxsize=64)
def _pool(url: str) -> "Pool":
    from unhang.journal.postgres.connection import Connection
    from unhang.journal.postgres.pool import Pool
    from unhang.journal.postgres.url import parse_url

    return Pool(functools.partial(Connection, parse_url(url, "A database's")), most=1)


def _ask(known: Mapping[str, DatabaseSettings], peer: str, port: int, statement: str, *more: str) -> Any:
    """The first row from the database that is at `peer`, if any is."""
    try:
        from unhang.journal.postgres.connection import Lost, Rejected, Unanswered
    except ImportError:
        raise missing_extra("Asking a database about a query", "postgres") from None

    trouble = None
    for name in _on_port_of(known, peer):
        ask = functools.partial(_rows, _pool(known[name].url), peer, statement, port, more)
        try:
            try:
                rows = ask()
            except Lost:  # A connection that died while it was idle shows only now.
                rows = ask()
            if rows:
                return rows[0]
        except (Lost, Rejected, Unanswered) as fault:
            cause = clean(str(fault)) or "no answer in time"
            trouble = UnhangError(f"The database {clean(name)} could not be asked ({cause}). Check its url.")
    if trouble:
        raise trouble
    return None


def _rows(pool: "Pool", peer: str, statement: str, port: int, more: tuple[str, ...]) -> list[tuple[Any, ...]]:
    from unhang.journal.postgres.connection import rows_of

    give_up = time.monotonic() + ASK_WITHIN
    connection = pool.take(give_up)
    try:
        ours, theirs = connection.addresses()
        is_there = address(theirs) == peer
        results = connection.exchange([(statement.encode(), (port, ours[1], *more))], give_up) if is_there else []
    except BaseException:
        pool.discard(connection)
        raise
    pool.give_back(connection)
    return rows_of(results[0]) if results else []


def _rounded(seconds: float) -> str:
    return format_duration(round(seconds / 60) * 60 if seconds >= 120 else round(max(seconds, 0), 1))
