"""The schema, as the steps that build it. A journal's version is the number of steps that it has had.

A released step never changes. To change the schema, add a step.
"""

from unhang.core.problems import JournalError

SQLITE: list[list[str]] = [
    [
        "CREATE TABLE meta (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
        "INSERT INTO meta VALUES ('salt', hex(randomblob(16)))",
        """CREATE TABLE calls (
            seq INTEGER PRIMARY KEY,
            id TEXT NOT NULL UNIQUE,
            tool TEXT NOT NULL,
            status TEXT NOT NULL,
            run TEXT,
            identity TEXT,
            open INTEGER NOT NULL,
            lifted INTEGER NOT NULL DEFAULT 0,
            resolution TEXT,
            started REAL NOT NULL,
            revision INTEGER NOT NULL,
            body TEXT NOT NULL
        )""",
        "CREATE INDEX calls_open ON calls (identity) WHERE open",
        "CREATE INDEX calls_by_tool ON calls (tool)",
        "CREATE INDEX calls_by_run ON calls (run) WHERE run IS NOT NULL",
        "CREATE INDEX calls_by_status ON calls (status) WHERE status IN ('failed', 'unknown', 'refused')",
        """CREATE TABLE documents (
            kind TEXT NOT NULL,
            key TEXT NOT NULL,
            body TEXT NOT NULL,
            updated REAL NOT NULL,
            expires REAL NOT NULL,
            due REAL,
            PRIMARY KEY (kind, key)
        )""",
        "CREATE INDEX documents_by_update ON documents (kind, updated)",
        "CREATE INDEX documents_by_expiry ON documents (expires)",
        "CREATE INDEX documents_due ON documents (due) WHERE due IS NOT NULL",
    ],
]

# The collation "C" compares bytes, as SQLite does. The range of an id's prefix depends on it.
POSTGRES: list[list[str]] = [
    [
        "CREATE TABLE unhang.meta (name text PRIMARY KEY, value text NOT NULL)",
        "INSERT INTO unhang.meta VALUES ('version', '0'), ('salt', gen_random_uuid()::text)",
        """CREATE TABLE unhang.calls (
            seq bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
            id text COLLATE "C" NOT NULL UNIQUE,
            tool text COLLATE "C" NOT NULL,
            status text COLLATE "C" NOT NULL,
            run text COLLATE "C",
            identity text COLLATE "C",
            open boolean NOT NULL,
            lifted boolean NOT NULL DEFAULT FALSE,
            resolution text,
            started double precision NOT NULL,
            revision integer NOT NULL,
            body text NOT NULL
        )""",
        # Every call leaves a dead entry in the index of open calls, which should stay small however large the table.
        "ALTER TABLE unhang.calls SET (autovacuum_vacuum_scale_factor = 0.02)",
        "CREATE INDEX calls_open ON unhang.calls (identity) WHERE open",
        "CREATE INDEX calls_by_tool ON unhang.calls (tool, seq)",
        "CREATE INDEX calls_by_run ON unhang.calls (run, seq) WHERE run IS NOT NULL",
        "CREATE INDEX calls_by_status ON unhang.calls (status, seq) WHERE status IN ('failed', 'unknown', 'refused')",
        """CREATE TABLE unhang.documents (
            kind text COLLATE "C" NOT NULL,
            key text COLLATE "C" NOT NULL,
            body text NOT NULL,
            updated double precision NOT NULL,
            expires double precision NOT NULL,
            due double precision,
            PRIMARY KEY (kind, key)
        )""",
        "CREATE INDEX documents_by_update ON unhang.documents (kind, updated)",
        "CREATE INDEX documents_by_expiry ON unhang.documents (expires)",
        "CREATE INDEX documents_due ON unhang.documents (due) WHERE due IS NOT NULL",
        # The two writes of every call, its start and its end, cost more to plan than to run. A function keeps its
        # plans and, unlike a prepared statement, works behind a pooler. Each takes a row, and returns the time.
        """CREATE FUNCTION unhang.start_call(
            text, text, text, text, text, boolean, float8, integer, text, patience text, waits text, lock bigint
        ) RETURNS float8 LANGUAGE plpgsql AS $$
        DECLARE unused text := set_config('lock_timeout', patience, true);
        BEGIN
            IF waits IS NOT NULL THEN unused := set_config('synchronous_commit', waits, true); END IF;
            IF lock IS NOT NULL THEN unused := pg_advisory_xact_lock(lock); END IF;
            INSERT INTO unhang.calls (id, tool, status, run, identity, open, started, revision, body)
                SELECT $1, $2, $3, $4, $5, $6, $7, $8, $9
                WHERE NOT EXISTS (SELECT FROM unhang.calls WHERE open AND identity = $5)
                ON CONFLICT (id) DO NOTHING;
            RETURN CASE WHEN FOUND THEN date_part('epoch', clock_timestamp()) END;  -- NULL if it was declined.
        END $$""",
        """CREATE FUNCTION unhang.save_call(
            text, text, text, text, text, boolean, float8, integer, text, patience text, waits text
        ) RETURNS float8 LANGUAGE plpgsql AS $$
        DECLARE unused text := set_config('lock_timeout', patience, true);
        BEGIN
            IF waits IS NOT NULL THEN unused := set_config('synchronous_commit', waits, true); END IF;
            UPDATE unhang.calls SET status = $3, open = $6 AND NOT lifted, revision = $8, body = $9
                WHERE id = $1 AND revision <= $8;
            IF NOT FOUND THEN  -- It is new or stale, or its start is being committed just now.
                INSERT INTO unhang.calls (id, tool, status, run, identity, open, started, revision, body)
                    VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)
                    ON CONFLICT (id) DO UPDATE SET status = $3, open = $6 AND NOT calls.lifted, revision = $8, body = $9
                    WHERE calls.revision <= $8;
            END IF;
            RETURN date_part('epoch', clock_timestamp());
        END $$""",
    ],
]


def newer_version(journal: str, found: int, known: int) -> JournalError:
    return JournalError(
        f"The journal {journal} is from a newer version of unhang (format {found}; this one reads up to {known}), "
        "and was left as it is. Upgrade unhang, or set UNHANG_JOURNAL to another journal."
    )
