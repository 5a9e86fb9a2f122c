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


def newer_version(journal: str, found: int, known: int) -> JournalError:
    return JournalError(
        f"The journal {journal} is from a newer version of unhang (format {found}; this one reads up to {known}), "
        "and was left as it is. Upgrade unhang, or set UNHANG_JOURNAL to another journal."
    )
