"""What only the PostgreSQL journal has to get right. The suites that all journals share run on it too."""

import os
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import psycopg
import pytest
from msgspec.structs import replace

import unhang
from tests.support import journals
from tests.support.cli import json_lines, python
from tests.support.hanging import LONG, SHORT, SOON, Mailer
from tests.support.postgres import PASSWORD, USER, PgBouncer, execute, shared_server
from tests.support.waiting import eventually
from unhang.core.problems import JournalError
from unhang.core.record import Record
from unhang.core.status import Status
from unhang.journal import Document, Query, open_journal
from unhang.journal.postgres import pool
from unhang.system.owner import this_process

OURS = "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'unhang'"


@pytest.fixture
def url(request):
    return journals.new_location(request, "postgres")


@pytest.fixture
def connect():
    with ExitStack() as stack:
        yield lambda url, **options: stack.enter_context(closing(open_journal(url, **options)))


def record(call_id, **fields):
    defaults = {"tool": "mail", "status": Status.RUNNING, "started": 1.0, "owner": this_process(), "open": True}
    return Record(id=call_id, **defaults | fields)


def set_default(url, setting):
    execute(url, f"ALTER DATABASE {url.rpartition('/')[2]} SET {setting}")


def at_once(count, function):
    together = threading.Barrier(count)
    with ThreadPoolExecutor(count) as threads:
        return list(threads.map(lambda number: (together.wait(60), function(number))[1], range(count)))


@pytest.mark.parametrize("isolation", ["read committed", "serializable"])
def test_many_that_start_at_once_build_one_schema_and_start_one_of_equal_calls(url, connect, isolation):
    set_default(url, f"default_transaction_isolation = '{isolation}'")
    many = [connect(url) for _ in range(8)]
    assert len(set(at_once(8, lambda number: many[number].salt(60)))) == 1
    for turn in range(15):
        started = at_once(8, lambda n, turn=turn: many[n].start(record(f"{turn}-{n}", identity=str(turn)), 60))
        assert started.count(True) == 1


def test_a_start_cannot_slip_between_a_lift_and_the_call_that_replaces_it(url, connect):
    first, second = connect(url), connect(url)
    first.start(record("earlier", identity="x"))
    with ThreadPoolExecutor() as threads:
        with first.transaction("x", 60) as store:
            store.lift("earlier")
            slipping = threads.submit(second.start, record("slipping", identity="x"), 60)
            eventually(lambda: execute(url, f"{OURS} AND wait_event = 'advisory'"))
            store.save(record("replacement", identity="x"))
        assert not slipping.result()


def test_a_transaction_that_fails_leaves_nothing_even_if_its_error_is_caught(url, connect):
    journal = connect(url)

    def fail_halfway():
        with journal.transaction("x") as store:
            store.save(record("a"))
            with pytest.raises(JournalError, match="cannot be used"):
                store.execute("SELECT 1 / 0")

    with pytest.raises(JournalError):
        fail_halfway()
    with journal.transaction("x") as store:
        assert store.call("a") is None


def test_the_users_own_tables_are_left_alone(url):
    execute(url, "CREATE TABLE calls (x int); CREATE TABLE meta (x int); CREATE TABLE documents (x int)")
    with unhang.Guard({}, url) as guard:
        assert guard.call("mail", lambda: 1).value == 1
    assert [call["status"] for call in json_lines("calls", "--journal", url)] == ["ok"]
    assert execute(url, "TABLE calls UNION TABLE meta UNION TABLE documents") == []


def test_a_newer_schema_is_named_and_left_alone(url, connect):
    connect(url).salt()
    execute(url, "UPDATE unhang.meta SET value = '99' WHERE name = 'version'")
    with pytest.raises(JournalError, match=r"newer version of unhang \(format 99"):
        connect(url).start(record("a"))
    assert execute(
        url, "SELECT value, (SELECT count(*) FROM unhang.calls) FROM unhang.meta WHERE name = 'version'"
    ) == [("99", 0)]


@pytest.mark.parametrize("table", ["calls (x int)", "meta (name text, value text)", "meta (x int)"])
def test_a_schema_that_is_not_ours_is_named_and_left_alone(url, connect, table):
    execute(url, f"CREATE SCHEMA unhang; CREATE TABLE unhang.{table}")
    with pytest.raises(JournalError, match="is not a journal"):
        connect(url).salt()
    assert execute(url, "SELECT count(*) FROM pg_tables WHERE schemaname = 'unhang'") == [(1,)]


def test_a_database_that_cannot_hold_every_text_is_refused(connect):
    with pytest.raises(JournalError, match=r"LATIN1\. Use a database with UTF8"):
        connect(shared_server().new_database("ENCODING 'LATIN1' TEMPLATE template0")).salt()


def test_a_user_needs_only_a_schema_of_its_own_and_is_told_so(url, connect):
    execute(url, f"CREATE ROLE humble LOGIN PASSWORD '{PASSWORD}' CONNECTION LIMIT 2")
    journal = connect(url.replace(USER, "humble"))
    with pytest.raises(JournalError, match='Let its user create the schema "unhang"'):
        journal.salt()
    execute(url, "CREATE SCHEMA unhang AUTHORIZATION humble")
    # It may have fewer connections than the pool would open, so those are shared.
    assert all(at_once(8, lambda n: all(journal.start(record(f"{n}-{turn}"), 60) for turn in range(20))))


def test_a_name_with_a_nul_is_kept_and_found(url, connect):
    journal, odd = connect(url), record("a", tool="a\0b 😀 $1 \\", run="\0")
    journal.save([odd])
    with journal.reading() as store:
        assert store.calls(Query(tool=odd.tool, run=odd.run)) == [odd]


def test_a_large_batch_goes_through(url, connect):
    journal = connect(url)
    journal.put([Document("big", str(number), "x" * 100_000, 0.0, 0.0) for number in range(100)], 60)
    assert execute(url, "SELECT sum(length(body)) FROM unhang.documents") == [(10**7,)]


@pytest.mark.parametrize(
    ("default", "durable", "expected"),
    [
        ("on", False, {"write": "on", "read": "off", "repeat": "on"}),
        ("off", False, {"write": "off", "read": "off", "repeat": "off"}),
        ("off", True, {"write": "on", "read": "on", "repeat": "on"}),
        ("remote_apply", True, {"write": "remote_apply", "read": "remote_apply", "repeat": "remote_apply"}),
    ],
)
def test_which_commits_wait_for_the_disk(url, connect, default, durable, expected):
    set_default(url, f"synchronous_commit = {default}")
    journal = connect(url, durable=durable)
    journal.salt()
    execute(url, "ALTER TABLE unhang.calls ADD waited text DEFAULT current_setting('synchronous_commit')")
    journal.start(record("read"))
    journal.start(record("write", identity="x"))
    with journal.transaction("x") as store:
        store.save(record("repeat", identity="x"))
    assert dict(execute(url, "SELECT id, waited FROM unhang.calls")) == expected


def test_connections_are_few_and_spare_ones_are_closed(url, connect, monkeypatch):
    journal = connect(url)
    with ExitStack() as stack:
        for number in range(pool.MOST_CONNECTIONS):
            stack.enter_context(journal.transaction(str(number), 60))
        with pytest.raises(JournalError, match="did not answer in time"):
            journal.start(record("a"), SHORT)
        assert len(execute(url, OURS)) == pool.MOST_CONNECTIONS
    monkeypatch.setattr(pool, "SPARE_FOR", 0)
    eventually(lambda: journal.save([]) or len(execute(url, OURS)) == 1)
    journal.close()
    eventually(lambda: not execute(url, OURS))


def test_a_wait_for_a_lock_ends_on_the_server_too(url, connect):
    journal = connect(url)
    journal.salt()
    with psycopg.connect(url) as administrator:
        administrator.execute("LOCK unhang.calls")
        for write in (lambda: journal.start(record("a"), SHORT), lambda: journal.save([record("a")], SHORT)):
            with pytest.raises(JournalError):
                write()
        with pytest.raises(JournalError), journal.reading(SHORT) as store:
            store.call("a")
        eventually(lambda: not execute(url, f"{OURS} AND state = 'active'"))


def test_a_schema_that_stays_locked_is_given_up_on_and_tried_again(url, connect, monkeypatch):
    connect(url).salt()
    journal = connect(url)
    with psycopg.connect(url) as administrator, monkeypatch.context() as patch:
        administrator.execute("LOCK unhang.meta")
        patch.setattr("unhang.journal.postgres.PREPARE_WITHIN", SHORT)
        with pytest.raises(JournalError):
            journal.salt(600)
    assert journal.salt(60)


def test_a_process_that_freezes_in_a_transaction_loses_its_lock(url, connect):
    program = """
        import os, signal, sys
        from unhang.journal import open_journal
        journal = open_journal(sys.argv[1])
        journal.salt(60)
        with journal.transaction("alerts", 1):
            os.kill(os.getpid(), signal.SIGSTOP)
    """
    frozen = subprocess.Popen(python(program, url))
    try:
        assert os.WIFSTOPPED(os.waitpid(frozen.pid, os.WUNTRACED)[1])
        with connect(url).transaction("alerts", 60) as store:
            assert not store.any_due(0)
    finally:
        frozen.kill()
        frozen.wait()


def test_a_forked_child_neither_uses_nor_closes_nor_holds_open_its_parents_connections(url):
    program = """
        import os, sys
        from unhang.journal import open_journal
        journal = open_journal(sys.argv[1])
        def backend():
            with journal.reading(60) as store:
                return store.execute("SELECT pg_backend_pid()")[0][0]
        parents = backend()
        if not os.fork():
            print(backend() != parents)
            journal.close()
            sys.exit()
        os.wait()
        print(backend() == parents, flush=True)
        with journal.transaction("held", 600):
            if os.fork():
                os.kill(os.getpid(), 9)
            sys.stdin.read()
            os._exit(0)
    """
    with subprocess.Popen(python(program, url), stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as parent:
        assert [parent.stdout.readline(), parent.stdout.readline()] == ["True\n", "True\n"]
        assert parent.wait(60) == -signal.SIGKILL
        eventually(lambda: not execute(url, OURS))  # While the second child lives.


def test_a_host_with_a_wrong_clock_writes_the_databases_time(url):
    """A process cannot have a date of its own without more tools, so its `time.time` is set wrong."""
    program = """
        import sys, threading, time
        true_time, time.time = time.time, lambda: true_time() + float(sys.argv[2])
        import unhang
        with unhang.Guard({}, sys.argv[1]) as guard, guard.agent("bot"):
            guard.call("quick", lambda: 1, budget=30)
            guard.call("hangs", lambda: threading.Event().wait(), budget=1, effect="read")
    """
    for error in (-86400, 86400):
        subprocess.run(python(program, url, error), check=True, timeout=60)
    moments = execute(
        url, "SELECT key, value::float8 FROM unhang.calls, json_each_text(body::json) WHERE value ~ '^\\d{10}\\.'"
    )
    assert {name for name, _ in moments} == {"started", "deadline", "stops_by", "left", "ended"}
    moments += execute(url, "SELECT kind, updated FROM unhang.documents")
    assert all(abs(moment - time.time()) < 300 for _, moment in moments)


@pytest.mark.parametrize("error", [-1000, 1000])
def test_a_record_that_began_before_first_contact_is_put_right_once(url, connect, monkeypatch, error):
    true_time = time.time
    monkeypatch.setattr(time, "time", lambda: true_time() + error)
    journal = connect(url)
    guess = journal.now()
    early = record("early", started=guess, deadline=guess + 15)
    journal.start(early)
    with journal.transaction("x") as store:
        store.save(replace(early, id="repeat"))
        for stored in map(store.call, ["early", "repeat"]):
            assert (stored.started, stored.deadline) == pytest.approx((guess - error, guess - error + 15), abs=SOON)
            assert journal.corrected(stored) == stored
    monkeypatch.setattr(time, "time", lambda: 0.0)
    assert journal.now() == pytest.approx(true_time(), abs=SOON)


def test_the_time_is_caught_up_after_the_host_has_slept(url, connect, monkeypatch):
    journal, monotonic = connect(url), time.monotonic
    journal.salt()
    with monkeypatch.context() as patch:
        patch.setattr(time, "monotonic", lambda: monotonic() - 1000)  # It stands still in a suspended machine.
        journal.start(record("a"))
        assert journal.now() == pytest.approx(time.time(), abs=SOON)


def test_the_writes_of_a_call_are_prepared_only_on_a_direct_connection(url, connect):
    def prepared(url):
        with connect(url).reading(60) as store:
            return store.execute("SELECT count(*) FROM pg_prepared_statements")

    with PgBouncer(shared_server()) as pooler:
        assert (prepared(url), prepared(pooler.before(url))) == ([(3,)], [(0,)])


def test_all_of_it_works_through_pgbouncer_and_leaves_nothing_in_a_session(url):
    mailer = Mailer()
    with PgBouncer(shared_server()) as pooler, ExitStack() as stack:
        pooled = pooler.before(url)
        guards = [stack.enter_context(unhang.Guard({}, pooled)) for _ in range(6)]
        stack.callback(mailer.let_go.set)

        def work(number):
            for turn in range(20):
                assert guards[number].call("add", lambda n: n, {"n": turn}, budget=LONG).value == turn
                with guards[number].engine.journal.transaction("count", 60) as store:
                    old = store.get("count", "n")
                    store.put(Document("count", "n", str(int(old.body) + 1 if old else 1), 0.0, 1e12))

        at_once(6, work)
        assert execute(url, "SELECT body FROM unhang.documents WHERE kind = 'count'") == [("120",)]
        assert guards[0].call("mail", mailer.send, budget=2).reason == "deadline"
        eventually(lambda: execute(url, "SELECT id FROM unhang.calls WHERE status = 'unknown'"))
        assert [guard.call("mail", mailer.send).reason for guard in guards[1:]] == ["unsafe_repeat"] * 5
        left = """SELECT name FROM pg_settings WHERE name ~ '_timeout|_commit' AND source = 'session'
            UNION SELECT name FROM pg_prepared_statements"""
        assert [execute(pooled, left) for _ in range(6)] == [[]] * 6
    assert len(mailer.sent) == 1
