"""What PostgreSQL needs beside the shared SQL. Every setting and lock ends with its transaction, as a pooler needs."""

import hashlib
import itertools
import re
import time
from functools import lru_cache

from unhang.journal.base import UNSETTLED_FOR
from unhang.journal.postgres.connection import Statement
from unhang.journal.sql import UNSETTLED, UNSETTLED_INDEX

# Whatever the database's default: each statement must see what the last holder of its lock wrote.
BEGIN: Statement = (b"BEGIN ISOLATION LEVEL READ COMMITTED", ())
COMMIT: Statement = (b"COMMIT", ())
# Fails on a server that has turned read-only, while the transaction can still be begun again on another.
MAY_WRITE: Statement = (b"UPDATE unhang.calls SET open = open WHERE false", ())
TIME: Statement = (b"SELECT date_part('epoch', clock_timestamp())", ())
SESSION: Statement = (
    TIME[0] + b", current_setting('default_transaction_isolation'), current_setting('synchronous_commit'),"
    b" pg_backend_pid()",
    (),
)
START_CALL = f"""SELECT CASE WHEN $5::text IS NULL OR NOT EXISTS (
    SELECT FROM unhang.calls WHERE {UNSETTLED} AND tool = $2::text AND started > $7::float8 - {UNSETTLED_FOR}
) THEN unhang.start_call($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12) END""".encode()
# That statement asks for its table before its function can set a limit on the wait, so this goes first.
LIMIT_WAIT = TIME[0] + b", set_config('lock_timeout', $1, true)"
ADD_INDEX = f"CREATE INDEX IF NOT EXISTS {UNSETTLED_INDEX}".replace("ON calls", "ON unhang.calls").encode()
SAVE_CALL = b"SELECT unhang.save_call($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)"

_SETTINGS = b"""SELECT date_part('epoch', clock_timestamp()),
    set_config('statement_timeout', $1, true),
    set_config('idle_in_transaction_session_timeout', $2, true),
    set_config('synchronous_commit', coalesce($3, current_setting('synchronous_commit')), true)"""


def settings(give_up: float, waits: str | None = None) -> Statement:
    """Reads the server's clock, and tells it when we give up, so that it frees our locks if we have frozen."""
    return _SETTINGS, (patience(give_up), 2 * patience(give_up) + 1000, waits)


def patience(give_up: float) -> int:
    """Milliseconds for the server: a little less than we have, so that it can tell us why. Never 0, which is off."""
    return int(max(give_up - time.monotonic(), 0.0) * 900) + 1


def lock(name: str) -> Statement:
    return b"SELECT pg_advisory_xact_lock($1)", (lock_number(name),)


def lock_number(name: str) -> int:
    digest = hashlib.blake2b(name.encode(errors="replace"), digest_size=8, person=b"unhang").digest()
    return int.from_bytes(digest, signed=True)


@lru_cache(maxsize=256)
def translated(statement: str) -> bytes:
    """A shared statement, with numbered values and with our schema named: `calls` may be a table of the user's."""
    numbers = itertools.count(1)
    numbered = re.sub(r"\?", lambda _: f"${next(numbers)}", statement)
    return re.sub(r"\b(FROM|INTO|UPDATE) (calls|documents)\b", r"\1 unhang.\2", numbered).encode()
