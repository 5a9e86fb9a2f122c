"""A call always comes back."""

import asyncio
import os
import signal
import sqlite3
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import unhang
from tests.support.cli import json_lines, python
from tests.support.hanging import LONG, SHORT, SOON, SilentServer
from tests.support.waiting import aeventually, eventually


def assert_deadline(outcome):
    assert (outcome.status, outcome.reason) == ("unknown", "deadline")
    assert SHORT <= outcome.elapsed < SOON


def spin():
    while not unhang.current().cancelled:
        pass


@pytest.mark.parametrize("way", ["sleep", "socket", "lock", "spin"])
def test_a_hung_tool_is_unknown_at_the_deadline(guard, way):
    held = threading.Lock()
    with SilentServer() as server, held:
        tools = {"sleep": lambda: time.sleep(30), "socket": server.ask, "lock": held.acquire, "spin": spin}
        outcome = guard.call("tool", tools[way], budget=SHORT, grace=0)
    assert_deadline(outcome)
    assert not outcome.safe_to_retry
    assert "may have been carried out" in outcome.for_model()


@pytest.mark.parametrize("way", ["swallows", "cleans up slowly"])
async def test_an_async_tool_cannot_hold_its_caller_by_resisting_the_cancel(make_guard, location, way):
    cancelled, test_is_over = asyncio.Event(), asyncio.Event()

    async def resist():
        try:
            await asyncio.sleep(60)
        except asyncio.CancelledError:
            cancelled.set()
            await test_is_over.wait()
            if way != "swallows":
                raise

    assert_deadline(await make_guard(location).acall("tool", resist, budget=SHORT, effect="read"))
    await asyncio.wait_for(cancelled.wait(), SOON)
    test_is_over.set()


async def test_a_thread_holds_the_deadline_of_an_async_tool_that_blocks(guard, mailer):
    async def blocks():
        mailer.send()

    assert_deadline(await guard.acall("tool", blocks, budget=SHORT, isolation="thread"))


async def test_a_blocked_event_loop_is_reported_while_it_is_blocked(guard):
    reported = threading.Event()
    seen = []
    guard.subscribe(lambda event: event.kind == "unknown" and (seen.append(event), reported.set()))

    async def blocks():
        return reported.wait(30)

    outcome = await guard.acall("tool", blocks, budget=1.5)
    assert (outcome.status, outcome.value, outcome.late) == ("ok", True, True)
    assert "test_deadlines.py" in seen[0].message
    assert "in blocks" in outcome.diagnosis.where


def test_a_healthy_call_runs_behind_twenty_hung_ones(guard, mailer):
    with ThreadPoolExecutor(20) as pool:
        hung = pool.map(lambda n: guard.call("mail", mailer.send, {"to": str(n)}, budget=1), range(20))
        assert {outcome.status for outcome in hung} == {"unknown"}
    assert guard.call("mail", lambda: 7, budget=LONG).value == 7


def test_pinned_tools_share_a_thread_bound_connection(guard):
    connection = guard.call("connect", lambda: sqlite3.connect(":memory:"), isolation="pinned").unwrap()

    def query():
        return connection.execute("select 7").fetchone()

    def nested():
        return guard.call("query", query, isolation="pinned").unwrap()

    assert guard.call("query", query, isolation="pinned").value == (7,)
    assert guard.call("nested", nested, isolation="pinned").value == (7,)
    assert isinstance(guard.call("query", query).error, sqlite3.ProgrammingError)


def test_a_call_that_was_reported_as_not_started_never_starts(guard, mailer):
    pinned = {"isolation": "pinned", "scope": "queue"}
    ran = []
    guard.call("mail", mailer.send, budget=SHORT, **pinned)
    queued = guard.call("next", lambda: ran.append(1), budget=SHORT, **pinned)
    assert (queued.status, queued.reason, queued.safe_to_retry) == ("refused", "no_time_left", True)
    mailer.let_go.set()
    assert guard.call("last", lambda: 1, **pinned).status == "ok"
    assert ran == []


def test_a_program_exits_while_a_tool_hangs(shared_location):
    program = """
        import sys, threading, time, unhang
        guard = unhang.Guard(journal=sys.argv[1])
        guard.call("overdue", lambda: time.sleep(600), budget=2)
        started = threading.Event()
        waits = lambda: guard.call("waited_for", lambda: (started.set(), time.sleep(600)), budget=600)
        threading.Thread(target=waits, daemon=True).start()
        started.wait()
    """
    subprocess.run(python(program, shared_location), check=True, timeout=60)
    calls = json_lines("calls", "--journal", shared_location)
    assert [(call["status"], call["reason"]) for call in calls] == [("unknown", "deadline"), ("unknown", "cancelled")]


@pytest.mark.parametrize("jump", [-86400, 86400])
def test_a_jump_of_the_wall_clock_moves_no_deadline(monkeypatch, mailer, jump):
    real = time.time

    def jumps():
        monkeypatch.setattr(time, "time", lambda: real() + jump)
        mailer.send()

    assert_deadline(unhang.Guard({}, "memory").call("tool", jumps, budget=SHORT))


def test_a_budget_that_is_off_only_observes(make_guard):
    guard = make_guard(defaults={"budget": "10ms"})
    outcome = guard.call("tool", lambda: (time.sleep(0.2), unhang.current().remaining())[1], budget="off")
    assert outcome.value == float("inf")


def test_progress_stops_counting_at_max_budget_and_leaves_its_partial_result(guard):
    def works():
        while not unhang.current().cancelled:
            unhang.current().progress("page 3", partial=[1, 2])
            time.sleep(0.01)

    outcome = guard.call("tool", works, budget=1, max_budget=1.5, effect="read")
    assert (outcome.reason, outcome.partial) == ("deadline", [1, 2])
    assert 1.5 <= outcome.elapsed < SOON
    assert "page 3" in outcome.for_model()


def test_an_approval_that_comes_after_the_limit_does_nothing(guard):
    approved, ended, sent = threading.Event(), threading.Event(), []

    def asks():
        try:
            with unhang.current().paused(limit=SHORT):
                approved.wait(30)
            sent.append(1)
        finally:
            ended.set()

    assert_deadline(guard.call("tool", asks, budget=LONG))
    approved.set()
    assert ended.wait(SOON)
    assert sent == []


def test_a_nested_call_never_outlives_its_parent(guard, mailer):
    inner = []

    def outer():
        inner.append(guard.call("inner", mailer.send, budget=LONG))
        inner.append(guard.call("after", mailer.send, budget=LONG))

    guard.call("outer", outer, budget=1, grace=0)
    eventually(lambda: len(inner) == 2, SOON)
    assert [outcome.reason for outcome in inner] == ["deadline", "no_time_left"]
    assert len(mailer.sent) == 1


def test_a_cancel_callback_that_hangs_or_raises_harms_nothing(guard, mailer):
    told = threading.Event()

    def hangs():
        for callback in (mailer.send, lambda: 1 / 0, told.set):
            unhang.current().on_cancel(callback)
        told.wait(30)

    assert_deadline(guard.call("read", hangs, budget=SHORT, effect="read"))
    assert told.wait(SOON)


@pytest.mark.parametrize("kind", ["plain", "async"])
async def test_cancelling_the_callers_task_reaches_the_tool(guard, events, kind):
    started, told = threading.Event(), threading.Event()

    def plain():
        unhang.current().on_cancel(told.set)
        started.set()
        told.wait(30)
        raise ValueError("provoked by the cancel")

    async def coroutine():
        started.set()
        try:
            await asyncio.sleep(30)
        finally:
            told.set()

    tool = plain if kind == "plain" else coroutine
    task = asyncio.create_task(guard.acall("write", tool, budget=60))
    await aeventually(started.is_set)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    await aeventually(told.is_set)
    assert events.first("unknown").reason == "cancelled"
    assert (await guard.acall("write", tool)).reason == "unsafe_repeat"


def test_ctrl_c_returns_at_once_and_reaches_the_tool(shared_location):
    program = """
        import signal, sys, time, unhang
        signal.signal(signal.SIGINT, signal.default_int_handler)
        def tool():
            unhang.current().on_cancel(lambda: print("told", flush=True))
            print("started", flush=True)
            time.sleep(600)
        unhang.Guard(journal=sys.argv[1]).call("tool", tool, budget=600)
    """
    with subprocess.Popen(python(program, shared_location), stdout=subprocess.PIPE, text=True) as child:
        try:
            assert child.stdout.readline() == "started\n"
            child.send_signal(signal.SIGINT)
            assert child.communicate(timeout=30)[0] == "told\n"
        finally:
            child.kill()
    assert json_lines("calls", "--journal", shared_location)[0]["reason"] == "cancelled"


def test_cancelling_an_agent_ends_its_calls_nested_ones_too(guard, mailer):
    inner = []
    with guard.agent("bot") as agent:
        threading.Thread(target=lambda: (eventually(lambda: mailer.sent), agent.cancel())).start()
        outcome = guard.call("outer", lambda: inner.append(guard.call("mail", mailer.send, budget=60)), budget=60)
        assert guard.call("next", mailer.send).status == "refused"
    assert outcome.reason == eventually(lambda: inner)[0].reason == "cancelled"
    assert len(mailer.sent) == 1


def test_close_lets_an_overdue_write_finish(make_guard, shared_location, mailer):
    guard = make_guard(shared_location)
    guard.call("mail", mailer.send, budget=SHORT)
    threading.Timer(0.3, mailer.let_go.set).start()
    guard.close(wait=LONG)
    [call] = json_lines("calls", "--journal", shared_location)
    assert (call["status"], call["late"]) == ("ok", True)


async def test_aclose_lets_an_overdue_async_write_finish(guard):
    finished = []

    async def write():
        await asyncio.sleep(SHORT * 2)
        finished.append(1)

    await guard.acall("write", write, budget=SHORT)
    await guard.aclose(wait=LONG)
    assert finished == [1]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_the_guard_works_on_both_sides_of_a_fork(make_guard, location, mailer):
    guard = make_guard(location)
    guard.call("mail", mailer.send, budget=SHORT)
    if (pid := os.fork()) == 0:
        try:
            hung = asyncio.run(guard.acall("hangs", asyncio.sleep, {"delay": 60}, budget=2))
            repeat = guard.call("mail", mailer.send)
            statuses = [guard.call("quick", lambda: 1).status, hung.reason, repeat.reason]
            os._exit(0 if statuses == ["ok", "deadline", "unsafe_repeat"] else 1)
        finally:
            os._exit(2)
    assert os.waitpid(pid, 0)[1] == 0
    mailer.let_go.set()
    assert guard.call("mail", mailer.send).status == "ok"
    assert len(mailer.sent) == 1


async def test_an_effect_function_that_hangs_holds_up_no_event_loop(guard):
    let_go = threading.Event()

    def effect(arguments):
        let_go.wait(LONG)
        return "read"

    outcome = await guard.acall("naps", asyncio.sleep, {"delay": 0}, effect=effect, budget=SHORT)
    let_go.set()
    assert (outcome.reason, outcome.elapsed < SOON) == ("no_time_left", True)


def test_with_no_thread_to_be_had_a_call_is_refused(guard, monkeypatch):
    from unhang.system.workers import workers

    def no_thread(self):
        raise RuntimeError("can't start new thread")

    guard.call("warm", lambda: 1)
    monkeypatch.setattr(workers, "_idle", {})
    monkeypatch.setattr(threading.Thread, "start", no_thread)  # A real limit on threads does not bind root.
    assert guard.call("tool", lambda: 1).reason == "overloaded"


def test_a_cancel_just_before_the_tool_starts_is_a_refusal(guard):
    ran = []
    guard.engine.observers += (lambda call: call.cancel(),)
    assert guard.call("tool", lambda: ran.append(1)).status == "refused"
    guard.close()
    assert ran == []


async def test_a_call_that_a_blocked_loop_kept_from_starting_does_not_blame_the_journal(guard):
    asyncio.get_running_loop().call_soon(time.sleep, 2 * SHORT)
    outcome = await guard.acall("tool", asyncio.sleep, {"delay": 0}, budget=SHORT)
    assert (outcome.status, outcome.reason) == ("refused", "no_time_left")
