"""What PostgreSQL needs beside the shared SQL. Every setting and lock ends with its transaction, as a pooler needs."""

import hashlib
import itertools
import re
import time
from functools import lru_cache

from unhang.journal.postgres.connection import Statement

# Whatever the database's default: each statement must see what the last holder of its lock wrote.
BEGIN: Statement = (b"BEGIN ISOLATION LEVEL READ COMMITTED", ())
COMMIT: Statement = (b"COMMIT", ())

_SETTINGS = b"""SELECT date_part('epoch', clock_timestamp()),
    set_config('statement_timeout', $1, true), set_config('idle_in_transaction_session_timeout', $2, true)"""
_DURABLY = b", set_config('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on'), true)"


def settings(give_up: float, *, durable: bool) -> Statement:
    """Reads the server's clock, and tells it when we give up.

    It then stops waiting for a lock just before we stop waiting for it, and frees our locks if we have frozen.
    """
    milliseconds = max(give_up - time.monotonic(), 0.0) * 1000
    return _SETTINGS + _DURABLY if durable else _SETTINGS, (int(milliseconds * 0.9) + 1, int(milliseconds) + 1000)


def lock(name: str) -> Statement:
    digest = hashlib.blake2b(name.encode(errors="replace"), digest_size=8, person=b"unhang").digest()
    return b"SELECT pg_advisory_xact_lock($1)", (int.from_bytes(digest, signed=True),)


@lru_cache(maxsize=256)
def translated(statement: str) -> bytes:
    """A shared statement, with numbered values and with our schema named: `calls` may be a table of the user's."""
    numbers = itertools.count(1)
    numbered = re.sub(r"\?", lambda _: f"${next(numbers)}", statement)
    return re.sub(r"\b(FROM|INTO|UPDATE) (calls|documents)\b", r"\1 unhang.\2", numbered).encode()
