"""One connection, on which nothing waits past its time.

psycopg's cursors wait for ever on a server that has stopped, so we drive its libpq wrapper ourselves.
"""

import os
import select
import socket
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import psycopg
from psycopg import pq
from psycopg.adapt import Transformer
from psycopg.pq.abc import PGresult

Statement = tuple[bytes, Sequence[Any]]  # With $1, $2 and so on for its values.

# Keepalives hold an idle connection open through a firewall, and find a dead one before a call needs it.
_DEFAULTS = {
    "connect_timeout": "5",
    "fallback_application_name": "unhang",
    "keepalives_idle": "30",
    "keepalives_interval": "5",
    "keepalives_count": "3",
}
_BROKEN = (psycopg.Error, OSError)
_BAD, _LAST, _ERROR = pq.ConnStatus.BAD, pq.ExecStatus.PIPELINE_SYNC, pq.ExecStatus.FATAL_ERROR
_GONE = ("08", "57P")  # SQLSTATE: the connection broke, or the server is shutting down.


class Unanswered(Exception):
    """The time is up. What was sent may yet be carried out."""


class Lost(Exception):
    """The connection could not be made, or broke."""


class Rejected(Exception):
    """The server answered with an error."""

    def __init__(self, message: str, code: str) -> None:
        super().__init__(message)
        self.code = code


class _Driver(psycopg.Connection[Any]):
    def __del__(self, *_: object) -> None:
        """No warning: a guard need not be closed, and a forked child must not close what it inherited."""


class Connection:
    """For one thread at a time. After any error it is fit only to be closed."""

    def __init__(self, parameters: dict[str, str]) -> None:
        """Blocks for as long as the resolver likes."""
        options: dict[str, Any] = _DEFAULTS | parameters | {"client_encoding": "UTF8"}
        try:
            self._driver = _Driver.connect(**options)
            self._libpq = self._driver.pgconn
            self._libpq.enter_pipeline_mode()
        except (psycopg.Error, UnicodeError) as error:
            raise Lost(_gist(error)) from None
        self._socket, self._pid = self._libpq.socket, os.getpid()
        self._prepared: dict[bytes, bytes] = {}
        self.idle_since = time.monotonic()

    def leads_to(self, server_pid: int) -> bool:
        """Whether that server process greeted us. A pooler greets with a made-up id, and then takes turns on many."""
        return self._libpq.backend_pid == server_pid

    def addresses(self) -> tuple[Any, Any]:
        """Of our end, and of the server's."""
        try:
            # With that flag Python leaves the mode alone that libpq has set.
            kind = socket.SOCK_STREAM | getattr(socket, "SOCK_NONBLOCK", 0)
            with socket.socket(type=kind, fileno=socket.dup(self._socket)) as copy:
                return copy.getsockname(), copy.getpeername()
        except OSError as error:
            raise Lost(_gist(error)) from None

    def prepare(self, texts: Sequence[bytes], give_up: float) -> None:
        """Has the server parse these once. Only for a connection that keeps its server process."""
        names = {text: b"unhang_%d" % number for number, text in enumerate(texts)}
        try:
            for text, name in names.items():
                self._libpq.send_prepare(name, text)
            self._results(give_up)
        except _BROKEN as error:
            raise Lost(_gist(error)) from None
        self._prepared = names

    def exchange(self, statements: Sequence[Statement], give_up: float) -> list[PGresult]:
        """One round trip, with a result for each statement."""
        if self._pid != os.getpid():
            raise Lost("the connection belongs to the parent process")
        try:
            for text, values in statements:
                if name := self._prepared.get(text):
                    self._libpq.send_query_prepared(name, _encoded(values))
                else:
                    self._libpq.send_query_params(text, _encoded(values))
            return self._results(give_up)
        except _BROKEN as error:
            raise Lost(_gist(error)) from None

    def close(self) -> None:
        if self._pid == os.getpid():
            self._libpq.finish()

    def disown(self) -> None:
        """In a forked child. Its copy of the socket would keep the locks of a dead parent held."""
        with suppress(OSError):
            os.close(self._socket)

    def _results(self, give_up: float) -> list[PGresult]:
        """Sends what is queued, and waits for all of its results."""
        libpq = self._libpq
        libpq.pipeline_sync()
        while libpq.flush():
            self._wait(give_up, to_write=True)
        results: list[PGresult] = []
        while True:
            while libpq.is_busy():
                self._wait(give_up)
            result = libpq.get_result()
            if result is None:  # Between two statements.
                if libpq.status == _BAD:
                    raise Lost("the server closed the connection")
            elif result.status == _LAST:
                return results
            elif result.status == _ERROR:
                raise _error_in(result)
            else:
                results.append(result)

    def _wait(self, give_up: float, *, to_write: bool = False) -> None:
        remaining = give_up - time.monotonic()
        # Even when the time is up, an answer that has come is taken: a tool may have kept the GIL from us.
        if not _is_ready(self._socket, max(remaining, 0.0), to_write):
            raise Unanswered
        self._libpq.consume_input()


def rows_of(result: PGresult) -> list[tuple[Any, ...]]:
    transformer = Transformer()
    transformer.set_pgresult(result)
    return transformer.load_rows(0, result.ntuples, tuple)


def _is_ready(fd: int, timeout: float, to_write: bool) -> bool:
    if not hasattr(select, "poll"):  # Windows. Elsewhere `select` fails on a descriptor past 1023.
        return any(select.select([fd], [fd] if to_write else [], [fd], timeout))
    poller = select.poll()
    poller.register(fd, select.POLLIN | select.POLLOUT if to_write else select.POLLIN)
    return bool(poller.poll(timeout * 1000))


def _encoded(values: Sequence[object]) -> list[bytes | None]:
    """PostgreSQL's text cannot hold a NUL. A record's own copy of a name is JSON, and stays exact."""
    return [None if each is None else str(each).replace("\0", "\ufffd").encode(errors="replace") for each in values]


def _error_in(result: PGresult) -> Exception:
    code = (result.error_field(pq.DiagnosticField.SQLSTATE) or b"08").decode()
    message = _gist((result.error_field(pq.DiagnosticField.MESSAGE_PRIMARY) or b"no reason").decode(errors="replace"))
    return Lost(message) if code.startswith(_GONE) else Rejected(message, code)


def _gist(error: object) -> str:
    """libpq says "connection failed: connection to server at … failed: FATAL:  the cause", then gives hints."""
    return " ".join(str(error).partition("\n")[0].rpartition(" failed: ")[2].removeprefix("FATAL:").split())
