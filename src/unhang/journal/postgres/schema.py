"""Brings a database's `unhang` schema up to date, while any number of other processes try the same."""

from typing import Any

from unhang.core.problems import JournalError
from unhang.journal.migrations import POSTGRES, newer_version
from unhang.journal.postgres import statements
from unhang.journal.postgres.connection import Connection, Statement, rows_of

# Unlike `to_regclass`, a query of the catalog is sure to see what another process made while we waited for the lock.
_SURVEY = b"""SELECT current_setting('server_encoding'),
    EXISTS (SELECT FROM pg_namespace WHERE nspname = 'unhang'),
    ARRAY (SELECT tablename::text FROM pg_tables WHERE schemaname = 'unhang')"""
_LACKS_INDEX = b"""SELECT to_regclass('unhang.calls_unsettled') IS NULL AND pg_has_role(relowner, 'USAGE')
    AND has_schema_privilege('unhang', 'CREATE') AND current_setting('transaction_read_only') = 'off'
    FROM pg_class WHERE oid = to_regclass('unhang.calls')"""
_ENCODINGS = ("UTF8", "SQL_ASCII")  # These take any text.


class Schema:
    def __init__(self, name: str, connection: Connection, give_up: float) -> None:
        self._name, self._connection, self._give_up = name, connection, give_up

    def prepare(self, known_salt: bytes) -> bytes:
        """Returns the salt. A schema that is up to date is only read, so that takes no right to create anything."""
        self._run(statements.BEGIN, statements.settings(self._give_up))
        missing, meta = self._missing_steps()
        if missing:
            self._run(statements.lock("migration"))
            missing, meta = self._missing_steps()  # Another process may have got there first.
            record_version = b"UPDATE unhang.meta SET value = $1 WHERE name = 'version'", [len(POSTGRES)]
            self._run(*((step.encode(), ()) for step in missing), record_version)
            if known_salt and "salt" not in meta:  # The schema was dropped, and our calls are hashed with its salt.
                self._run((b"UPDATE unhang.meta SET value = $1 WHERE name = 'salt'", [known_salt.decode()]))
            meta = self._meta()
        if self._run((_LACKS_INDEX, ())) == [(True,)]:
            self._run(statements.lock("migration"), (statements.ADD_INDEX, ()))
        self._run(statements.COMMIT)
        return meta["salt"].encode()

    def _missing_steps(self) -> tuple[list[str], dict[str, str]]:
        [(encoding, has_schema, tables)] = self._run((_SURVEY, ()))
        if encoding not in _ENCODINGS:
            raise JournalError(f"The journal {self._name} has the encoding {encoding}. Use a database with UTF8.")
        if tables and "meta" not in tables:
            raise self._not_ours()
        meta = self._meta() if tables else {"version": "0"}
        version = int(meta["version"])
        if version > len(POSTGRES):
            raise newer_version(self._name, version, len(POSTGRES))
        # Even with IF NOT EXISTS, this needs a right that the owner of a ready-made schema may lack.
        first = [] if has_schema else ["CREATE SCHEMA unhang"]
        return first + [step for migration in POSTGRES[version:] for step in migration], meta

    def _meta(self) -> dict[str, str]:
        # By way of JSON, which takes a table with any columns.
        meta = dict(self._run((b"SELECT to_json(meta) ->> 'name', to_json(meta) ->> 'value' FROM unhang.meta", ())))
        if not (meta.get("salt") and (meta.get("version") or "").isdecimal()):
            raise self._not_ours()
        return meta

    def _run(self, *batch: Statement) -> list[tuple[Any, ...]]:
        return rows_of(self._connection.exchange(batch, self._give_up)[-1])

    def _not_ours(self) -> JournalError:
        return JournalError(
            f'The journal {self._name} has a schema "unhang" that is damaged or is not a journal, and was left as it '
            "is. Rename that schema to start a new one."
        )
