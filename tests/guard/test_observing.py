"""With `mode = "observe"` a program behaves as it does with no guard, and the guard says what it would have done."""

import asyncio
import contextvars
import sqlite3
import threading
from contextlib import closing

import pytest

import unhang
from tests.support.hanging import SHORT, Events
from tests.support.waiting import eventually

user = contextvars.ContextVar("user", default=None)


@pytest.fixture
def guard(make_guard, location):
    return make_guard(location, defaults={"mode": "observe"})


def time_out():
    raise TimeoutError


def test_a_tool_runs_on_its_callers_thread_past_its_budget_and_is_reported(guard, events):
    def slow():
        events.first("unknown")
        return threading.current_thread(), unhang.current().remaining(), unhang.current().cancelled

    outcome = guard.call("slow", slow, budget=SHORT, grace=0, isolation="process")
    assert (outcome.value, outcome.late) == ((threading.current_thread(), float("inf"), False), False)
    [call] = guard.calls()
    assert (call.status, call.late, call.unresolved, call.diagnosis is not None) == ("ok", True, False, True)


async def test_an_async_tool_runs_on_its_callers_task_and_a_cancel_reaches_it(guard):
    started = asyncio.Event()

    async def hang():
        started.set()
        await asyncio.Event().wait()

    async def which_task():
        await asyncio.sleep(0.01)
        return asyncio.current_task(), unhang.current().id

    outcome = await guard.acall("task", which_task)
    assert (outcome.value, unhang.current().id) == ((asyncio.current_task(), outcome.id), None)
    caller = asyncio.create_task(guard.acall("hang", hang))
    await started.wait()
    caller.cancel()
    with pytest.raises(asyncio.CancelledError):
        await caller
    assert guard.calls(tool="hang")[0].reason == "cancelled"


def test_nothing_is_refused_or_retried_and_the_journal_says_what_would_have_been(guard, events):
    outcomes = [guard.call("pay", time_out) for _ in range(2)]
    outcomes += [guard.call("look", time_out, effect="read", breaker=1, retries=3) for _ in range(2)]
    outcomes += [guard.call("mail", int, call_id="1") for _ in range(2)]
    assert "refused" not in [outcome.status for outcome in outcomes]
    expected = [None, "unsafe_repeat", None, "breaker_open", None, "already_done"]
    assert [call.would_refuse for call in reversed(guard.calls())] == expected
    assert "would have been refused (unsafe_repeat)" in events.first("would_refuse").message


def test_a_write_runs_while_the_journal_is_locked_or_its_scope_function_raises(make_guard, tmp_path):
    guard = make_guard(tmp_path / "calls.db", defaults={"mode": "observe"})
    assert guard.call("pay", int, scope=lambda args: args["tenant"]).status == "ok"
    with closing(sqlite3.connect(tmp_path / "calls.db", isolation_level=None, timeout=30)) as other:
        other.execute("BEGIN IMMEDIATE")
        assert guard.call("pay", int).status == "ok"


@pytest.mark.parametrize("mode", ["enforce", "observe"])
async def test_a_context_variable_that_a_tool_sets_in_time_is_seen_by_its_caller(make_guard, mode):
    async def log_in():
        user.set("bob")

    guard = make_guard(defaults={"mode": mode})
    guard.call("plain", lambda: user.set("ada"))
    assert user.get() == "ada"
    await guard.acall("async", log_in)
    assert (user.get(), unhang.current().id) == ("bob", None)


def test_one_that_it_sets_too_late_is_not(make_guard, mailer):
    events = Events(guard := make_guard())
    guard.subscribe(lambda event: event.kind == "joined" and mailer.let_go.set())
    for budget in (SHORT, 30):
        guard.call("slow", lambda: (user.set("ada"), mailer.send()), budget=budget)
    assert (events.first("late").status, user.get()) == ("ok", None)


def test_the_limit_of_a_run_does_not_give_it_up(guard):
    guard.engine.on_alert = (alerts := []).append
    with guard.agent("bot", limit=SHORT, on_limit="cancel"):
        assert guard.call("slow", lambda: eventually(lambda: len(alerts))).status == "ok"
