"""Guarded calls that are made inside a guarded call."""

import asyncio
import contextvars
import functools
import multiprocessing
import sqlite3
import sys
import threading

import pytest

import unhang
from tests.support.hanging import LONG, SHORT, SOON, Events
from tests.support.waiting import eventually


def traced(fn):
    """As a tracing or logging library wraps a tool."""

    @functools.wraps(fn)
    def wrapper(*args, **kwargs):
        return fn(*args, **kwargs)

    return wrapper


@pytest.mark.parametrize("isolation", ["thread", "process"])
def test_a_call_is_no_repeat_of_the_equal_call_that_it_is_made_in(make_guard, tmp_path, isolation):
    guard = make_guard(tmp_path / "calls.db")

    def send(to):
        return guard.call("send", lambda to: f"sent to {to}", {"to": to}, budget=5).unwrap()

    def time_out(to):
        raise TimeoutError

    guard.resolve(guard.call("send", time_out, {"to": "ann"}).id, done=False)
    assert guard.call("send", send, {"to": "ann"}, isolation=isolation, budget=LONG).value == "sent to ann"


@pytest.mark.parametrize("isolation", ["thread", "process"])
@pytest.mark.parametrize("form", ["partial", "object", "wrapper"])
def test_a_decorated_tool_is_guarded_once_however_it_is_reached(make_guard, tmp_path, form, isolation):
    guard = make_guard(tmp_path / "calls.db")

    @guard.tool(budget=LONG, effect="read", isolation=isolation)
    def query(database=None):
        return unhang.current().id

    forms = {"partial": functools.partial(query, "main"), "object": type("Query", (), {"__call__": query})()}
    events, outcome = Events(guard), guard.call("query", forms.get(form, traced(query)))
    assert outcome.value == outcome.id
    assert (events.first("ok").budget, events.first("ok").effect) == (LONG, "read")


def test_a_decorated_write_is_not_repeated_through_a_partial_with_another_name(guard):
    sent = []

    @guard.tool
    def mail(to):
        sent.append(to)
        raise TimeoutError

    with pytest.raises(TimeoutError):
        mail("ann")
    guard.call("notify", functools.partial(mail, "ann"))
    assert sent == ["ann"]


@pytest.mark.parametrize("isolation", ["thread", "process"])
def test_a_secret_stays_hidden_in_the_calls_that_it_is_passed_on_to(make_guard, tmp_path, isolation):
    guard = make_guard(tmp_path / "calls.db")

    def unlock(pin):
        return guard.call("type", lambda text: text, {"text": f"enter {pin}"}).status

    assert guard.call("unlock", unlock, {"pin": "zebra-4471"}, secret_args=["pin"], isolation=isolation).value == "ok"
    guard.close()
    stored = b"".join(file.read_bytes() for file in tmp_path.glob("calls.db*"))
    assert b"enter [redacted]" in stored
    assert b"zebra" not in stored


@pytest.mark.parametrize("isolation", ["thread", "process"])
def test_a_secret_stays_hidden_in_the_calls_that_its_error_passes_through(guard, isolation):
    @guard.tool
    def log_in(password):
        raise ValueError(f"rejected {password}")

    outcome = guard.call(
        "outer", lambda: guard.run_tool("middle", lambda: log_in("horse-battery")), isolation=isolation
    )
    assert outcome.detail == "ValueError: rejected [redacted]"


@pytest.mark.parametrize("wrap", [lambda error: ExceptionGroup("tasks", [error]), lambda _: RuntimeError("no note")])
def test_a_write_that_our_deadline_cut_in_half_has_not_failed(guard, wrap):
    paid, overdue = [], threading.Event()

    def pay():
        paid.append(1)
        overdue.wait(LONG)
        try:
            guard.run_tool("note", int)
        except unhang.CallRefused as error:
            raise wrap(error) from error

    assert guard.call("pay", pay, budget=SHORT, grace=0).reason == "deadline"
    overdue.set()
    eventually(lambda: not guard.engine.driver.running)
    assert (guard.call("pay", pay).reason, paid) == ("unsafe_repeat", [1])


def test_a_sub_agent_in_a_worker_keeps_the_outer_run_and_scope(guard):
    def delegate():
        with guard.agent("helper") as helper:
            return helper.labels

    with guard.agent("desk", run="ticket-42", scope="tenant-7"):
        here, there = (guard.call("ask", delegate, isolation=where).unwrap() for where in ("thread", "process"))
    assert here == there


def test_a_pinned_async_tool_can_await_another(guard):
    connection = guard.call("connect", lambda: sqlite3.connect(":memory:"), isolation="pinned").unwrap()

    async def query():
        return connection.execute("SELECT 7").fetchone()

    async def report():
        return [(await guard.acall("query", fn, isolation="pinned")).unwrap() for fn in (query, lambda: query())]

    assert guard.call("report", report, isolation="pinned").unwrap() == [(7,), (7,)]
    guard.call("close", connection.close, isolation="pinned").unwrap()


def test_a_pinned_async_tool_that_blocks_on_another_is_told_to_await_it(guard):
    async def report():
        return guard.call("query", asyncio.sleep, {"delay": 0}, isolation="pinned")

    inner = guard.call("report", report, isolation="pinned").unwrap()
    assert (inner.status, "acall" in inner.detail, guard.engine.driver.running) == ("failed", True, {})


def test_a_nested_pinned_call_does_not_wait_for_a_retry_that_cannot_run(guard):
    def nested():
        return guard.call("query", lambda: 1 / 0, isolation="pinned", effect="read", retries=2, budget=LONG).status

    assert guard.call("report", nested, isolation="pinned", budget=SOON).value == "failed"


def test_a_retry_does_not_repeat_a_nested_write_that_was_already_done(guard):
    sent = []

    @guard.tool(verify=lambda _: bool(sent))
    def send():
        sent.append(1)
        raise TimeoutError

    guard.call("notify", lambda: send(), effect="idempotent", retries=2, budget=LONG)
    assert sent == [1]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_process_that_a_tool_forks_is_no_part_of_its_call(make_guard, tmp_path):
    """As with a pool that a tool starts on first use, and that serves the calls after it."""
    guard, forking = make_guard(tmp_path / "calls.db"), multiprocessing.get_context("fork")
    answered = forking.Event()

    def job():
        answered.wait(LONG)
        eventually(lambda: unhang.current().remaining() == 0)
        status = guard.call("job", int).status
        unhang.current().progress()
        guard.close()
        sys.exit(status != "ok")

    child = forking.Process(target=job)
    outcome = guard.call("start", child.start, budget=2, max_budget=LONG)
    answered.set()
    child.join(LONG)
    with guard.engine.journal.reading(SOON) as store:
        assert (child.exitcode, store.call(outcome.id).status) == (0, "ok")


def test_what_a_tool_leaves_running_in_its_worker_can_still_make_calls(guard):
    def start():
        sys.background = contextvars.copy_context()  # As a task or a thread of its own has.

    def later():
        return vars(sys).pop("background").run(guard.call, "job", int).status

    assert [guard.call("tool", fn, isolation="process").unwrap() for fn in (start, later)] == [None, "ok"]


@pytest.mark.parametrize(("checks", "status"), [(False, "unknown"), (True, "failed")])
def test_a_tool_that_gives_up_over_a_nested_write_has_not_failed_unless_that_was_settled(guard, checks, status):
    def credit():
        raise TimeoutError

    def transfer():
        guard.call("credit", credit)
        if checks:
            guard.call("credit", credit, verify=lambda _: True)
        raise ValueError("gave up")

    assert guard.call("transfer", transfer).status == status
