"""A query that waits for a lock on a real PostgreSQL: it is named, and cancelled so that it does not land later."""

import os
import socket
import struct
import subprocess
import sys
import time
from contextlib import closing, suppress

import psycopg
import psycopg2
import psycopg2.pool
import pytest
import sqlalchemy

import unhang
from tests.cutting.rig import Running
from tests.support import cli
from tests.support.postgres import PASSWORD, USER, PgBouncer, Postgres, execute
from tests.support.waiting import eventually
from unhang.config.model import DatabaseSettings
from unhang.cutting import Cut, libpq
from unhang.diagnosis import Probe, databases

UPDATE = "UPDATE account SET balance = balance - 5, note = 'card 4111' WHERE id = 1"
TO_ACT = 0.5  # A server that has not acted on a cancel by the next look has its connection shut down.


@pytest.fixture(scope="module")
def postgres(certificates):
    with Postgres(fsync="off") as server:
        server.use_tls(certificates)
        server.settings["unix_socket_directories"] = server.directory
        server.stop()
        server.start()
        yield server


@pytest.fixture
def holder(postgres):
    """A session that has the row, and is idle in its transaction."""
    execute(postgres.url(), "DROP TABLE IF EXISTS account; CREATE TABLE account AS SELECT 1 id, 100 balance, '' note")
    with closing(psycopg.connect(postgres.url())) as holder:
        holder.execute("SELECT * FROM account FOR UPDATE")
        yield holder


def waiting(postgres):
    return execute(postgres.url(), "SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock'")[0][0]


def started(postgres, tool, **options):
    before, running = waiting(postgres), Running(tool, **options)
    eventually(lambda: waiting(postgres) > before)
    return running


def never_lands(postgres, holder):
    eventually(lambda: not waiting(postgres))
    holder.commit()
    return execute(postgres.url(), "SELECT balance FROM account FOR UPDATE") == [(100,)]


def with_psycopg(url):
    connection = psycopg.connect(url, autocommit=True)
    return lambda text: connection.execute(text).rowcount, connection.close


def with_psycopg2_pool(url):
    pool = psycopg2.pool.ThreadedConnectionPool(1, 1, url)

    def run(text):
        connection = pool.getconn()
        try:
            connection.cursor().execute(text)
            connection.commit()
            return 1
        finally:
            pool.putconn(connection)

    return run, pool.closeall


def with_sqlalchemy(url):
    engine = sqlalchemy.create_engine(url.replace("://", "+psycopg2://"), pool_size=1, max_overflow=0)

    def run(text):
        with engine.begin() as connection:
            return connection.exec_driver_sql(text).rowcount

    return run, engine.dispose


@pytest.mark.parametrize("link", ["sslmode=disable", "sslmode=require", "unix"])
@pytest.mark.parametrize("driver", [with_psycopg, with_psycopg2_pool, with_sqlalchemy])
def test_the_query_is_cancelled_its_retry_sends_nothing_and_the_connection_works_on(driver, link, postgres, holder):
    local = f"postgresql://{USER}:{PASSWORD}@/postgres?host={postgres.directory}&port={postgres.port}"
    run, close = driver(local if link == "unix" else f"{postgres.url()}?{link}")

    def pay():
        for _ in range(3):
            with suppress(Exception):
                run(UPDATE)

    tool = started(postgres, pay, then=lambda: run("SELECT 1")).stop(quiet=TO_ACT).ended()
    assert [text.startswith("cancelled its query on ") for text in tool.cuts] == [True]
    assert (type(tool.ending), tool.next_result) == (Cut, 1)
    assert never_lands(postgres, holder)
    close()


def test_psycopg_without_its_c_extension_is_cancelled_too(postgres, holder):
    source = f"""if True:
        import psycopg
        from tests.cutting.rig import Running
        connection = psycopg.connect({postgres.url()!r})
        print(psycopg.pq.__impl__, Running(lambda: connection.execute({UPDATE!r})).stop().ended().cuts[0])
    """
    libraries = postgres.environment["LD_LIBRARY_PATH"]
    environment = os.environ | {"PSYCOPG_IMPL": "python", "LD_LIBRARY_PATH": libraries}
    done = subprocess.run([sys.executable, "-c", source], env=environment, capture_output=True, text=True)
    assert done.stdout.startswith("python cancelled its query"), done


@pytest.mark.parametrize("connect", [psycopg.connect, psycopg2.connect])
def test_a_connection_that_two_threads_share_is_cut_only_when_both_are_to_be(connect, postgres, holder):
    with closing(connect(postgres.url())) as connection:
        connection.autocommit = True
        tool = started(postgres, lambda: connection.cursor().execute(UPDATE))
        other = Running(lambda: connection.cursor().execute("SELECT 1"))
        other.await_lock()
        try:
            assert tool.stop(quiet=TO_ACT).is_spared("another thread uses")
        finally:
            other.stop(quiet=20)  # Its own query, once it gets its turn, must not be taken for a hung one.
        assert tool.ended().cuts
        assert not isinstance(other.ended().ending, BaseException)


def test_a_cancel_cannot_reach_the_next_query_on_the_connection(postgres, holder, monkeypatch):
    cancel = libpq.Driver.cancel

    def late_cancel(driver):
        holder.commit()
        time.sleep(0.3)
        return cancel(driver)

    monkeypatch.setattr(libpq.Driver, "cancel", late_cancel)
    run, close = with_psycopg(postgres.url())
    tool = started(postgres, lambda: run(UPDATE), then=lambda: run("SELECT pg_sleep(0.6)")).stop().ended()
    assert (len(tool.cuts), tool.next_result) == (1, 1)
    close()


@pytest.mark.parametrize("driver", [with_psycopg, with_sqlalchemy])
def test_with_a_frozen_server_the_socket_is_shut_down(driver, postgres, holder, monkeypatch):
    monkeypatch.setattr(libpq, "CANCEL_WITHIN", 0.2)
    run, close = driver(postgres.url())
    tool = started(postgres, lambda: run(UPDATE))
    with postgres.frozen():
        assert tool.stop().ended().cuts == [f"shut down its connection to 127.0.0.1:{postgres.port}"]
    assert never_lands(postgres, holder)
    close()


def with_no_driver(port, text):
    """The protocol by hand, which stands for a driver that unhang does not know."""

    def message(kind, body):
        return kind + struct.pack("!I", len(body) + 4) + body

    with socket.create_connection(("127.0.0.1", port)) as end:
        end.sendall(message(b"", b"\0\3\0\0user\0%s\0database\0postgres\0\0" % USER.encode()))
        end.recv(100)
        end.sendall(message(b"p", PASSWORD.encode() + b"\0") + message(b"Q", text.encode() + b"\0"))
        while end.recv(4096):
            pass


def known(url):
    return {"shop": DatabaseSettings(url)}


def test_whatever_the_driver_a_known_database_is_asked_to_cancel(postgres, holder):
    tool, other = (started(postgres, lambda: with_no_driver(postgres.port, UPDATE)) for _ in range(2))
    [text] = tool.stop(databases=known(postgres.url())).ended().cuts
    assert text.startswith("cancelled its query (server pid ")
    eventually(lambda: waiting(postgres) == 1)
    assert other.runs
    other.stop(databases=known(postgres.url())).ended()
    assert never_lands(postgres, holder)


def diagnosed(tool, url, until):
    probe = Probe(tool.target, known(url))

    def has_it():
        probe.sample()
        time.sleep(0.1)
        return until(probe.diagnosis())

    eventually(has_it)
    return probe.diagnosis()


@pytest.mark.parametrize("driver", [with_psycopg, with_sqlalchemy])
def test_the_diagnosis_names_the_query_the_lock_and_who_is_at_the_head_of_the_queue(driver, postgres, holder):
    first = started(postgres, lambda: execute(postgres.url(), UPDATE))
    run, close = driver(postgres.url())
    tool = started(postgres, lambda: run(UPDATE))
    diagnosis = diagnosed(tool, postgres.url(), lambda each: each.query)
    assert diagnosis.verdict == "blocked"
    assert diagnosis.summary.startswith(
        f"blocked on socket 127.0.0.1:{postgres.port}: UPDATE account waits for a row lock "
        f"held by pid {holder.info.backend_pid}, idle in transaction for "
    )
    assert diagnosis.query == "UPDATE account SET balance = balance - ?, note = ? WHERE id = ?"
    assert "card" not in repr(diagnosis)
    holder.commit()
    first.ended(), tool.ended(), close()


def test_a_slow_query_is_named_too(postgres):
    tool = Running(lambda: execute(postgres.url(), "SELECT pg_sleep(100) FROM pg_am"))
    diagnosis = diagnosed(tool, postgres.url(), lambda each: "PgSleep" in each.summary)
    assert "SELECT … FROM pg_am has run for " in diagnosis.summary
    tool.stop().ended()


def test_a_database_that_cannot_be_asked_costs_only_the_query_and_shows_no_password(postgres, holder):
    tool = started(postgres, lambda: execute(postgres.url(), UPDATE))
    diagnosis = diagnosed(tool, postgres.url().replace(PASSWORD, "wrong-horse"), lambda each: each.notes)
    assert "The database shop could not be asked (password authentication failed" in diagnosis.notes[0]
    assert "horse" not in repr(diagnosis)
    assert diagnosis.waiting_on == f"socket 127.0.0.1:{postgres.port}"
    tool.stop().ended()


def test_a_database_that_answers_on_a_new_connection_is_not_said_to_be_out_of_reach(postgres):
    url = f"{postgres.url()}?application_name=asker"
    end_ours = "SELECT pg_terminate_backend(pid, 20000) FROM pg_stat_activity WHERE application_name = 'asker'"

    def ask_about_no_session():
        return databases._ask(known(url), f"127.0.0.1:{postgres.port}", 1, databases._ACTIVITY)

    assert ask_about_no_session() is None
    assert execute(postgres.url(), end_ours) == [(True,)]
    assert ask_about_no_session() is None


def test_behind_a_pooler_the_driver_cancels(postgres, holder):
    with PgBouncer(postgres) as pooler:
        tool = started(postgres, lambda: execute(pooler.url(), UPDATE))
        assert tool.stop(databases=known(pooler.url())).ended().cuts[0].startswith("cancelled its query on")
        assert never_lands(postgres, holder)


def test_a_guarded_update_is_named_in_its_outcome_and_cancelled(postgres, holder, tmp_path):
    config = {"databases": {"shop": {"url": postgres.url()}}, "defaults": {"budget": 4, "grace": 0, "cut": 0.1}}
    with unhang.Guard(config, tmp_path / "calls.db") as guard:
        outcome = guard.call("debit", lambda: execute(postgres.url(), UPDATE))
        assert f"UPDATE account waits for a row lock held by pid {holder.info.backend_pid}" in outcome.for_model()
        assert never_lands(postgres, holder)
        assert eventually(lambda: guard.calls(unresolved=True)[0].cut_at)
    shown = cli.unhang("show", outcome.id, "--journal", tmp_path / "calls.db").stdout
    assert ("note = ? WHERE id = ?" in shown, "cancelled its query" in shown, "card" in shown) == (True, True, False)
