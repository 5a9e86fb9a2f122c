"""A database that is away delays no deadline, and hears of everything when it is back."""

import asyncio
import socket
import threading
import time
from contextlib import closing, contextmanager, suppress

import pytest

import unhang
from tests.support.certificates import make_certificates
from tests.support.hanging import LONG, SHORT, SOON, Mailer
from tests.support.postgres import PgBouncer, Postgres, execute, shared_server
from tests.support.waiting import eventually
from unhang.core.problems import JournalError
from unhang.core.record import Record
from unhang.core.status import Status
from unhang.journal import Document, open_journal

RECORD = Record(id="a", tool="mail", status=Status.RUNNING, started=1.0, owner="host|||1|1", identity="x", open=True)


class Link:
    """A network path to the server that can lose every packet, and that counts round trips."""

    def __init__(self, server):
        self._server, self._listener = server, socket.create_server(("127.0.0.1", 0))
        self._sockets, self._lost, self._is_cut = [self._listener], set(), False
        self.requests, self.delay = 0, 0.0
        threading.Thread(target=self._accept, daemon=True).start()

    def before(self, url):
        return url.replace(f":{self._server.port}/", f":{self._listener.getsockname()[1]}/")

    @contextmanager
    def cut(self):
        """What was connected before the end of this block stays silent for good."""
        self._is_cut = True
        try:
            yield
        finally:
            self._lost.update(self._sockets)
            self._is_cut = False

    def close(self):
        for each in self._sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                near, far = self._listener.accept()[0], socket.create_connection(("127.0.0.1", self._server.port))
                self._sockets += [near, far]
                for ends in ((near, far, 1), (far, near, 0)):
                    threading.Thread(target=self._pass_on, args=ends, daemon=True).start()

    def _pass_on(self, source, sink, is_request):
        with suppress(OSError):
            while data := source.recv(1 << 20):
                self.requests += is_request
                time.sleep(self.delay)
                if not (self._is_cut or source in self._lost):
                    sink.sendall(data)


@pytest.fixture(scope="module")
def server():
    with Postgres(fsync="off") as server:
        yield server


@pytest.fixture
def link(server):
    with closing(Link(server)) as link:
        yield link


@contextmanager
def down(server, stop):
    stop()
    try:
        yield
    finally:
        server.start()


@pytest.fixture(params=["stopped", "crashed", "frozen", "cut off", "frozen behind PgBouncer"])
def outage(request, server, link, monkeypatch):
    """The database's own URL, the one to use, and the block in which it is away."""
    url = server.new_database()
    if request.param == "frozen behind PgBouncer":
        with PgBouncer(server) as pooler:
            yield url, pooler.before(url), server.frozen()
    elif request.param == "cut off":
        monkeypatch.setattr("unhang.journal.postgres.PREPARE_WITHIN", 3)  # A connection may be half made at the cut.
        yield url, link.before(url) + "?connect_timeout=2", link.cut()
    else:
        ways = {"stopped": down(server, server.stop), "crashed": down(server, server.crash), "frozen": server.frozen()}
        yield url, url, ways[request.param]


def stored(url):
    return dict(execute(url, "SELECT tool, status FROM unhang.calls"))


async def test_an_outage_delays_no_deadline_blocks_no_loop_and_loses_no_outcome(outage, monkeypatch):
    own_url, url, away = outage
    mailer, ran, guard = Mailer(), [], unhang.Guard({}, url)
    on_the_loop, loop_thread, take = [], threading.get_ident(), guard.engine.journal._pool.take

    def watched(give_up):
        on_the_loop.append(threading.get_ident() == loop_thread)
        return take(give_up)

    monkeypatch.setattr(guard.engine.journal._pool, "take", watched)
    under_way = asyncio.create_task(guard.acall("under way", mailer.send, budget=100))
    await asyncio.to_thread(eventually, lambda: mailer.sent)
    with away:
        mailer.let_go.set()
        async with asyncio.timeout(2 * SOON):
            outcomes = [
                await under_way,
                await guard.acall("write", lambda: ran.append(1), budget=SHORT),
                await guard.acall("read", lambda: asyncio.sleep(0), effect="read", budget=LONG),
                await guard.acall("hangs", lambda: asyncio.sleep(600), effect="read", budget=2),
            ]
    assert [outcome.reason or outcome.status for outcome in outcomes] == ["ok", "journal_down", "ok", "deadline"]
    expected = {"under way": "ok", "write": "refused", "read": "ok", "hangs": "unknown"}
    await asyncio.to_thread(eventually, lambda: stored(own_url) == expected, 60)
    assert (await guard.acall("write", lambda: ran.append(2), budget=LONG)).status == "ok"
    assert (ran, any(on_the_loop)) == ([2], False)
    await guard.aclose()


def every_wait(journal):
    def in_block(block):
        with block as store:
            store.call("a")

    return [
        lambda: journal.start(RECORD, SHORT),
        lambda: journal.save([RECORD], SHORT),
        lambda: journal.put([Document("big", "a", "x" * 30_000_000, 0.0, 0.0)], SHORT),  # More than a socket holds.
        lambda: in_block(journal.reading(SHORT)),
        lambda: in_block(journal.transaction("x", SHORT)),
    ]


def assert_gives_up(wait):
    started = time.monotonic()
    with pytest.raises(JournalError, match="did not answer in time"):
        wait()
    assert time.monotonic() - started < SOON


def test_every_method_gives_up_on_a_frozen_server(server):
    url = server.new_database() + "?connect_timeout=100"
    for number in range(len(every_wait(None))):
        with closing(open_journal(url)) as journal:
            journal.salt(60)
            with server.frozen():
                assert_gives_up(every_wait(journal)[number])
    with closing(open_journal(url)) as never_connected, server.frozen():
        assert_gives_up(lambda: never_connected.salt(SHORT))


def test_a_resolver_that_hangs_holds_one_thread_and_no_caller(server, monkeypatch):
    """A name server cannot be made to hang from a test, so `getaddrinfo` is."""
    url, answer, asked, resolve = server.new_database(), threading.Event(), [], socket.getaddrinfo

    def hanging(_, *args, **kwargs):
        asked.append(1)
        answer.wait(100)
        return resolve("127.0.0.1", *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", hanging)
    with closing(open_journal(url.replace("127.0.0.1", "localhost"))) as journal:
        for wait in every_wait(journal):
            assert_gives_up(wait)
        assert len(asked) == 1
        answer.set()
        assert journal.start(RECORD, 60)


def test_the_first_write_after_a_restart_runs(server):
    with unhang.Guard({}, server.new_database()) as guard:
        journal = guard.engine.journal
        with journal.transaction("one", 60), journal.transaction("another", 60):
            pass
        server.stop()
        server.start()
        assert guard.call("write", lambda: 1, budget=LONG).value == 1


@pytest.mark.parametrize("first_use", ["start", "transaction"])
def test_no_write_is_refused_when_the_primary_turns_read_only_and_keeps_its_connections(first_use):
    with Postgres(fsync="off") as old:
        new = shared_server()
        url = new.new_database()
        execute(old.url(), f"CREATE DATABASE {url.rpartition('/')[2]}")
        both = url.replace("@", f"@127.0.0.1:{old.port},") + "?target_session_attrs=read-write"
        with closing(open_journal(both)) as journal:
            with journal.transaction("one", 60), journal.transaction("another", 60):
                pass
            execute(old.url(), "ALTER SYSTEM SET default_transaction_read_only = on")
            execute(old.url(), "SELECT pg_reload_conf()")
            eventually(lambda: execute(old.url(), "SHOW transaction_read_only") == [("on",)])
            if first_use == "start":
                journal.start(RECORD, 60)
            else:
                with journal.transaction("x", 60) as store:
                    store.save(RECORD)
    assert stored(url) == {"mail": "running"}


def test_a_tls_fault_is_not_blamed_on_a_stopped_server(tmp_path):
    def complaint(url):
        with closing(open_journal(url)) as journal, pytest.raises(JournalError) as caught:
            journal.salt(60)
        return str(caught.value)

    ours = make_certificates(tmp_path)
    (tmp_path / "other").mkdir()
    with Postgres(fsync="off") as server:
        said = [complaint(server.url() + "?sslmode=require")]
        server.use_tls(ours)
        with down(server, server.stop):
            assert "its server is running" in complaint(server.url() + "?sslmode=require")
        verified = server.url() + "?sslmode=verify-full&sslrootcert="
        said += [complaint(verified + root) for root in (make_certificates(tmp_path / "other").ca, f"{tmp_path}/none")]
        said.append(complaint(verified + f"{ours.ca}&host=localhost&hostaddr=127.0.0.1"))
        with closing(open_journal(verified + ours.ca)) as journal:
            assert journal.start(RECORD, 60)
    assert [text for text in said if "Check the server's TLS setup" not in text] == []


def test_a_start_and_a_save_are_one_round_trip_each(server, link):
    with closing(open_journal(link.before(server.new_database()))) as journal:
        journal.salt(60)
        link.requests = 0
        journal.start(RECORD)
        journal.save([RECORD])
        journal.now()
        assert link.requests == 2


def test_a_connection_that_takes_longer_than_any_caller_waits_is_made_all_the_same(server, link):
    def has_salt():
        with suppress(JournalError):
            return journal.salt(0.01)

    link.delay = 0.05
    with closing(open_journal(link.before(server.new_database()))) as journal:
        assert eventually(has_salt)


def test_what_a_host_with_a_wrong_clock_did_before_it_reached_the_database_has_true_times(server, monkeypatch):
    url, true_time, mailer = server.new_database(), time.time, Mailer()
    monkeypatch.setattr(time, "time", lambda: true_time() + 86400)
    with down(server, server.stop):
        guard = unhang.Guard({}, url)
        guard.call("before", lambda: 1, effect="read", budget=LONG)
        threading.Thread(target=lambda: guard.call("across", mailer.send, effect="read", budget=100)).start()
        eventually(lambda: mailer.sent)
    guard.engine.journal.salt(60)
    mailer.let_go.set()
    eventually(lambda: stored(url) == {"before": "ok", "across": "ok"})
    guard.close()
    moments = execute(url, "SELECT started, (body::json ->> 'ended')::float8 FROM unhang.calls")
    assert all(abs(moment - true_time()) < 300 for pair in moments for moment in pair)
