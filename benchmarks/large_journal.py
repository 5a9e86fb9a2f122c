"""What a million rows do to the cost of a call, and to the page and the commands that read the journal.

Usage: python benchmarks/large_journal.py [sqlite] [postgres]
It starts a server of its own, with default settings, from what .ci/setup/postgres.sh unpacks.
"""

import itertools
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path

import unhang
from unhang.core.status import Status
from unhang.journal import open_journal
from unhang.ui.finding import Filters
from unhang.ui.views import overview

sys.path.append(str(Path(__file__).parents[1]))
from tests.support.postgres import Postgres, execute

ROWS, TOOLS = 1_000_000, 30
ROUNDS, CALLS, READS = 30, 100, 3

# A week of calls in runs of 50. One in 50 failed, one in 200 timed out, and one in 5,000 is an unresolved write.
# The first 100 are of a tool that was never called again, which is the hardest one to find.
FILL = """
    WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {rows}),
    made AS MATERIALIZED (
        SELECT {random_id} AS id, CASE WHEN n <= 100 THEN 'retired' ELSE 'tool_' || (n % {tools}) END AS tool,
            CASE WHEN n % 200 = 0 THEN 'unknown' WHEN n % 50 = 1 THEN 'failed' ELSE 'ok' END AS status,
            'ticket-' || (n / 50) AS run, n % 5000 = 0 AS open, {week_ago} + n * 0.6 AS started, n
        FROM numbers
    )
    INSERT INTO {calls} (id, tool, status, run, identity, open, started, revision, body)
    SELECT id, tool, status, run, id || id, open, started, 1,
        '{{"id":"' || id || '","tool":"' || tool || '","status":"' || status || '","started":' || started
        || CASE WHEN status = 'unknown' THEN ',"reason":"deadline","elapsed":15' ELSE ',"elapsed":0.' || (n % 997) END
        || ',"owner":"worker-7|3f0c9d52-77a1|4026531836|4242|123456","agent":"support-bot","run":"' || run
        || '","args":{{"to":"customer@example.com","subject":"Your order has been sent","order":' || n
        || '}},"result":"The message was accepted for delivery.","budget":15,"ended":' || (started + 1)
        || ',"revision":1,"identity":"' || id || id || '","run_key":"' || id || '"}}'
    FROM made
"""


def fill_statement(calls, random_id):
    return FILL.format(rows=ROWS, tools=TOOLS, week_ago=int(time.time()) - 7 * 86400, calls=calls, random_id=random_id)


def created(location):
    with closing(open_journal(location)) as journal:
        journal.salt(60)
    return location


@contextmanager
def sqlite():
    with tempfile.TemporaryDirectory() as directory:
        empty, large = (created(f"{directory}/{name}.db") for name in ("empty", "large"))
        with closing(sqlite3.connect(large, isolation_level=None)) as connection:
            connection.execute("PRAGMA cache_size = -1000000")
            connection.execute(fill_statement("calls", "lower(hex(randomblob(8)))"))
        yield empty, large, Path(large).stat().st_size


@contextmanager
def postgres():
    with Postgres() as server:
        empty, large = created(server.new_database()), created(server.new_database())
        execute(large, fill_statement("unhang.calls", "left(md5(n::text), 16)"))
        execute(large, "VACUUM ANALYZE")  # As autovacuum would have in that week.
        execute(large, "CHECKPOINT")
        yield empty, large, execute(large, "SELECT pg_total_relation_size('unhang.calls')")[0][0]


def seconds_for(action, times=1):
    started = time.perf_counter()
    for _ in range(times):
        action()
    return (time.perf_counter() - started) / times


def row(name, on_empty, on_large, rounds, times=1):
    """Rounds are interleaved; the ratio is the median of theirs."""
    pairs = [(seconds_for(on_empty, times), seconds_for(on_large, times)) for _ in range(rounds + 1)][1:]
    empty, large = (statistics.median(column) * 1000 for column in zip(*pairs, strict=True))
    ratio, digits = statistics.median(b / a for a, b in pairs), 2 if times > 1 else 0
    print(f"| {name} | {empty:.{digits}f} ms | {large:.{digits}f} ms | {ratio:.2f}× |", flush=True)


def measure(locations):
    numbers = itertools.count()

    def command(*arguments):
        line = [sys.executable, "-m", "unhang", *arguments, "--journal"]
        return [lambda at=at: subprocess.run([*line, at], check=True, capture_output=True) for at in locations]

    def page(**filters):
        return [lambda guard=guard: overview(guard.engine.journal, Filters(**filters)) for guard in guards]

    with unhang.Guard({}, locations[0]) as small, unhang.Guard({}, locations[1]) as large:
        guards = small, large
        row("the page's data", *page(), READS)
        row("the same, for a tool last called a week ago", *page(tool="retired"), READS)
        row("the same, for a tool's refusals (none)", *page(tool="tool_1", status=Status.REFUSED), READS)
        row("the same, for one run's successes", *page(find="ticket-7", status=Status.OK), READS)
        row("the same, for a short id", *page(find="abcd"), READS)
        row("the same, for a word of an argument", *page(find="999001"), READS)
        for arguments in ("calls", "calls --status unknown", "calls --tool retired", "budgets"):
            row(f"`unhang {arguments}`, with Python's start", *command(*arguments.split()), READS)
        writes = [lambda g=g: g.call("noop", lambda n: None, {"n": next(numbers)}).unwrap() for g in guards]
        row("a no-op write", *writes, ROUNDS, CALLS)
        with large.engine.journal.writing(60) as store:
            store.change("UPDATE calls SET open = TRUE WHERE status = 'unknown' AND seq % 1000 < 400")  # 2,000 of them.
        row("the page's data, with ten times the unresolved writes", *page(), READS)


JOURNALS = {"sqlite": sqlite, "postgres": postgres}

if __name__ == "__main__":
    for kind in sys.argv[1:] or JOURNALS:
        with JOURNALS[kind]() as (*locations, size):
            print(f"| {kind} | empty | {ROWS:,} rows ({size / 2**20:,.0f} MiB) | ratio |\n|---|---|---|---|")
            measure(locations)
        print()
