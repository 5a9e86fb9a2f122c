"""One connection, on which nothing waits past its time.

psycopg's cursors wait for ever on a server that has stopped, so we drive its libpq wrapper ourselves.
"""

import os
import select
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
        self.idle_since = time.monotonic()

    def exchange(self, statements: Sequence[Statement], give_up: float) -> list[PGresult]:
        """One round trip, with a result for each statement. None is prepared, which a pooler would not follow."""
        if self._pid != os.getpid():
            raise Lost("the connection belongs to the parent process")
        try:
            for text, values in statements:
                self._libpq.send_query_params(text, [_encode(value) for value in values])
            self._libpq.pipeline_sync()
            while self._libpq.flush():
                self._wait(give_up, to_write=True)
            return self._results(give_up)
        except (psycopg.Error, OSError) as error:
            raise Lost(_gist(error)) from None

    def close(self) -> None:
        if self._pid == os.getpid():
            self._libpq.finish()

    def disown(self) -> None:
        """In a forked child. Its copy of the socket would keep the locks of a dead parent held."""
        with suppress(OSError):
            os.close(self._socket)

    def _results(self, give_up: float) -> list[PGresult]:
        libpq = self._libpq
        results: list[PGresult] = []
        while True:
            while libpq.is_busy():
                self._wait(give_up)
            result = libpq.get_result()
            if result is None:  # Between two statements.
                if libpq.status == pq.ConnStatus.BAD:
                    raise Lost("the server closed the connection")
            elif result.status == pq.ExecStatus.PIPELINE_SYNC:
                return results
            elif result.status == pq.ExecStatus.FATAL_ERROR:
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


def _is_ready(socket: int, timeout: float, to_write: bool) -> bool:
    if not hasattr(select, "poll"):  # Windows. Elsewhere `select` fails on a descriptor past 1023.
        return any(select.select([socket], [socket] if to_write else [], [socket], timeout))
    poller = select.poll()
    poller.register(socket, select.POLLIN | select.POLLOUT if to_write else select.POLLIN)
    return bool(poller.poll(timeout * 1000))


def _encode(value: object) -> bytes | None:
    """PostgreSQL's text cannot hold a NUL. A record's own copy of a name is JSON, and stays exact."""
    return None if value is None else str(value).replace("\0", "\ufffd").encode(errors="replace")


def _error_in(result: PGresult) -> Exception:
    code = (result.error_field(pq.DiagnosticField.SQLSTATE) or b"08").decode()
    message = _gist((result.error_field(pq.DiagnosticField.MESSAGE_PRIMARY) or b"no reason").decode(errors="replace"))
    return Lost(message) if code.startswith(_GONE) else Rejected(message, code)


def _gist(error: object) -> str:
    """libpq says "connection failed: connection to server at … failed: FATAL:  the cause", then gives hints."""
    return " ".join(str(error).partition("\n")[0].rpartition(" failed: ")[2].removeprefix("FATAL:").split())
