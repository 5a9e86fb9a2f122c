"""The limits of the guard and of the journal that docs/limits.md states, and that no other test reaches."""

import os
import signal
import sqlite3
import subprocess
import threading
from contextlib import closing

import pytest

import unhang
from tests.support.cli import python
from tests.support.hanging import LONG, SHORT, Events
from tests.support.waiting import eventually
from unhang.core.record import Record
from unhang.core.status import Status
from unhang.guard import driver, questions
from unhang.journal import Document, Query, memory, open_journal
from unhang.runners.pinned import PinnedThread


@pytest.fixture
def let_go():
    event = threading.Event()
    yield event
    event.set()


@pytest.fixture
def guard():
    guard = unhang.Guard({"defaults": {"budget": LONG}}, "memory")
    yield guard
    guard.close(wait=0)


def time_out():
    raise TimeoutError


def record(number, **fields):
    return Record(**{"id": f"{number:x}", "tool": "mail", "status": Status.OK, "started": 1.0, "owner": ""} | fields)


def test_a_tools_name_and_scope_are_stored_cut_but_compared_whole(guard):
    events = Events(guard)
    assert guard.call("t" * 300 + "a", time_out, scope="s" * 300).reason == "tool_timeout"
    assert guard.call("t" * 300 + "b", time_out, scope="s" * 300).reason == "tool_timeout"
    with guard.engine.journal.reading() as store:
        assert {(len(call.tool), len(call.scope)) for call in store.calls(Query())} == {(200, 200)}
    assert len(events.first("unknown").tool) == 200


@pytest.mark.parametrize(("depth", "second"), [(90, "tool_timeout"), (110, "unsafe_repeat")])
def test_arguments_that_differ_only_below_100_levels_are_the_same_call(guard, depth, second):
    def send(value):
        for _ in range(depth):
            value = [value]
        return guard.call("send", lambda value: time_out(), {"value": value}).reason

    assert (send("a"), send("b")) == ("tool_timeout", second)


def test_a_stuck_subscriber_loses_the_oldest_of_10_000_events(guard, let_go):
    heard = []
    guard.subscribe(lambda event: (heard.append(event.id), let_go.wait(60)))
    guard.engine.listeners.publish("started", record(0))
    eventually(lambda: heard)
    for number in range(1, 10_006):
        guard.engine.listeners.publish("started", record(number))
    let_go.set()
    eventually(lambda: heard[-1] == record(10_005).id, 60)
    assert (heard[1], len(heard)) == (record(6).id, 10_001)


def test_only_the_last_1000_cancel_callbacks_are_kept(guard):
    called, registered = [], threading.Event()

    def tool():
        for number in range(1001):
            unhang.current().on_cancel(lambda number=number: called.append(number))
        registered.set()
        eventually(lambda: len(called) >= 1000)

    with guard.agent("bot") as run:
        threading.Thread(target=lambda: registered.wait(LONG) and run.cancel()).start()
        assert guard.call("tool", tool, effect="read").reason == "cancelled"
    eventually(lambda: len(called) >= 1000)
    assert sorted(called) == list(range(1, 1001))


def test_a_late_result_that_was_crowded_out_still_stops_its_repeat(guard, let_go, monkeypatch):
    monkeypatch.setattr(driver, "MOST_KEPT", 1)
    events, sent = Events(guard), []

    def send(to):
        sent.append(to)
        let_go.wait(60)
        return to

    assert [guard.call("send", send, {"to": to}, budget=SHORT).status for to in "ab"] == ["unknown"] * 2
    let_go.set()
    eventually(lambda: sum(event.kind == "late" for event in events) == 2)
    repeats = [guard.call("send", send, {"to": to}) for to in "ab"]
    assert ({outcome.reason or outcome.status for outcome in repeats}, sent) == ({"already_done", "ok"}, ["a", "b"])


def test_verify_is_given_up_however_long_the_budget(guard, let_go, monkeypatch):
    monkeypatch.setattr(questions, "LONGEST_VERIFY", SHORT)
    policy = {"budget": "1h", "verify": lambda args: let_go.wait(600)}
    assert [guard.call("send", time_out, **policy).reason for _ in range(2)] == ["tool_timeout", "unsafe_repeat"]


def test_the_oldest_of_10_000_breakers_is_forgotten(guard):
    def call(scope):
        return guard.call("look", time_out, effect="read", breaker=1, scope=scope).reason

    assert (call("first"), call("first")) == ("tool_timeout", "breaker_open")
    breaker = guard.engine.policies.resolve("look", {"breaker": 1}).breaker
    for number in range(9999):
        guard.engine.driver.limits.count(("look", str(number), ""), breaker, Status.UNKNOWN, None, 0.0)
    assert (call("first"), call("last"), call("first")) == ("breaker_open", "tool_timeout", "tool_timeout")


def test_the_257th_scope_gets_no_pinned_thread():
    program = """
        import unhang
        guard = unhang.Guard(journal="memory")
        outcomes = [guard.call("tool", int, isolation="pinned", scope=str(number), budget=60) for number in range(257)]
        print({str(outcome.status) for outcome in outcomes[:-1]}, outcomes[-1].reason)
    """
    done = subprocess.run(python(program), capture_output=True, text=True, timeout=100)  # The threads are for life.
    assert done.stdout == "{'ok'} overloaded\n", done.stderr


def test_1000_calls_may_wait_for_a_pinned_thread(let_go):
    thread, busy = PinnedThread(), threading.Event()

    def occupy():
        busy.set()
        let_go.wait(60)

    thread.submit(occupy, lambda: True)
    assert busy.wait(LONG)
    for _ in range(1000):
        thread.submit(lambda: None, lambda: True)
    with pytest.raises(RuntimeError, match="1000 calls are waiting"):
        thread.submit(lambda: None, lambda: True)


def test_a_memory_journal_forgets_old_calls_and_documents_but_not_an_unresolved_write(monkeypatch):
    journal = open_journal("memory")
    unresolved = {"status": Status.UNKNOWN, "open": True, "identity": "same"}
    journal.save([record(0, **unresolved), *(record(number) for number in range(1, 2002))])
    journal.put([Document("kind", str(number), "{}", number, 1e12) for number in range(10_001)])
    with journal.reading() as store:
        assert [bool(store.call(record(number).id)) for number in range(3)] == [True, False, True]
        assert [bool(store.get("kind", key)) for key in "01"] == [False, True]
    monkeypatch.setattr(memory, "MOST_OPEN_CALLS", 1)
    journal.save([record(9999, **unresolved)])
    with journal.reading() as store:
        assert [call.id for call in store.open_calls("same")] == [record(9999).id]


def test_a_locked_journal_is_owed_10_000_records_and_as_many_again_of_writes(tmp_path):
    path = str(tmp_path / "calls.db")
    with closing(unhang.Guard(journal=path)) as guard:
        recorder = guard.engine.recorder
        guard.engine.journal.salt()
        now = guard.engine.journal.now()
        with closing(sqlite3.connect(path, isolation_level=None, timeout=LONG)) as other:
            other.execute("BEGIN IMMEDIATE")
            for number in range(30_000):
                recorder.save_later(record(number, started=now, identity="write" if number >= 15_000 else ""))
            other.execute("ROLLBACK")
            recorder.flush(60)
            counted = other.execute("SELECT count(*), count(nullif(identity, '')) FROM calls").fetchone()
    assert counted == (20_000, 10_000)


def test_a_process_frozen_inside_a_transaction_stops_other_writes_until_it_dies(tmp_path):
    program = """
        import os, signal, sys
        from unhang.journal import open_journal
        with open_journal(sys.argv[1]).transaction("any", 60):
            os.kill(os.getpid(), signal.SIGSTOP)
    """
    with closing(unhang.Guard(journal=tmp_path / "calls.db")) as guard:
        guard.engine.journal.salt()
        with subprocess.Popen(python(program, tmp_path / "calls.db")) as frozen:
            try:
                assert os.WSTOPSIG(os.waitpid(frozen.pid, os.WUNTRACED)[1]) == signal.SIGSTOP
                assert guard.call("look", int, effect="read", budget=LONG).status == "ok"
                assert guard.call("send", int, budget=LONG).reason == "journal_down"
            finally:
                frozen.kill()
        eventually(lambda: guard.call("send", int, budget=LONG).status == "ok")
