"""The guard cuts by its policy, believes nothing that a cut tool says, and tells what it cut."""

import socket
import subprocess
import sys
import threading

import httpx
import pytest

import unhang
from tests.support import cli
from tests.support.waiting import eventually

QUICK = {"budget": 1, "grace": 0, "cut": 0.1}


@pytest.fixture
def guard(tmp_path):
    guard = unhang.Guard({}, tmp_path / "calls.db")
    yield guard
    guard.close(wait=0)


def once(guard, outcome, check):
    def stored():
        with guard.engine.journal.reading() as store:
            record = store.call(outcome.id)
        return record and check(record) and record

    return eventually(stored)


def test_a_pool_that_hangs_have_emptied_comes_back_and_show_says_what_was_cut(guard, server, tmp_path):
    with httpx.Client(limits=httpx.Limits(max_connections=1), timeout=None, trust_env=False) as client:

        def get(path):
            return client.get(server.url + path).text

        hung = guard.call("get", get, {"path": "/hang"}, effect="read", **QUICK)
        assert guard.call("get", get, {"path": "/fine"}, effect="read", budget=30).value == "ok"
    record = once(guard, hung, lambda record: record.ended)
    text = f"shut down its connection to 127.0.0.1:{server.port}"
    assert (record.status, record.cut) == ("unknown", text)
    assert record.started + QUICK["budget"] < record.cut_at <= record.ended
    [shown] = cli.json_lines("show", hung.id, "--journal", tmp_path / "calls.db")
    assert (shown["cut"], shown["cut_at"]) == (text, record.cut_at)
    assert f"{text}, at " in cli.unhang("show", hung.id, "--journal", tmp_path / "calls.db").stdout


def test_a_cut_write_stays_unknown_although_it_returns_and_its_repeat_is_not_sent(guard, server):
    def pay():
        with socket.create_connection(server.address) as connection:
            connection.sendall(b"hang")
            return connection.recv(100).decode() or "paid"

    first = guard.call("pay", pay, **QUICK)
    record = once(guard, first, lambda record: record.ended)
    assert (record.status, record.unresolved, bool(record.cut_at)) == ("unknown", True, True)
    assert guard.call("pay", pay, **QUICK).reason == "unsafe_repeat"
    assert len(server.hung) == 1


def test_what_cannot_be_cut_is_said_and_its_late_result_is_believed(guard):
    release = threading.Event()
    first = guard.call("wait", release.wait, **QUICK)
    record = once(guard, first, lambda record: record.cut)
    assert (record.cut, record.cut_at) == ("not cut: it waits on no socket, child process or query of its own", None)
    release.set()
    assert once(guard, first, lambda record: record.ended).status == "ok"


@pytest.mark.parametrize("isolation", ["thread", "pinned"])
async def test_an_async_tool_that_blocks_is_cut(isolation, guard, server):
    async def careless():
        with socket.create_connection(server.address) as connection:
            connection.recv(1)

    outcome = await guard.acall("careless", careless, effect="read", isolation=isolation, **QUICK)
    assert once(guard, outcome, lambda record: record.ended).cut_at


def test_a_stalled_stream_gives_its_connection_back(guard, serve):
    server = serve(lambda _: b"HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\nfirst")
    with httpx.Client(timeout=None, trust_env=False) as client, client.stream("GET", server.url) as response:
        pieces = guard.stream("tokens", response.iter_bytes(), budget=1, cut=0.1)
        assert next(pieces) == b"first"
        with pytest.raises(unhang.OutcomeUnknown) as stall:
            next(pieces)
        assert once(guard, stall.value.outcome, lambda record: record.ended).cut_at


def test_a_short_run_of_the_race_benchmark_finds_nothing():
    for client in ("urllib3", "httpx"):
        done = subprocess.run([sys.executable, "-m", "benchmarks.cutting.races", "150", client], capture_output=True)
        assert done.returncode == 0, done
