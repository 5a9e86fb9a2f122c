"""The assertions pass for a harness that keeps its promises, and never for want of anything to check."""

import asyncio
import contextlib
import contextvars
import sys
import threading

import pytest
from mcp import Client, StdioServerParameters

from tests.support.receiver import Receiver
from tests.support.waiting import eventually
from unhang.mcp import guard_session
from unhang.testing import HttpStub, RecordingGuard, assert_cancel_reaches, assert_not_repeated, assert_returns
from unhang.testing.stacks import MAX_STACKS


def test_a_harness_gives_its_value_or_its_error_and_sees_the_tests_context():
    name = contextvars.ContextVar("name")
    name.set("set by the test")

    async def harness():
        return name.get()

    assert assert_returns(harness) == assert_returns(name.get) == "set by the test"
    with pytest.raises(ZeroDivisionError):
        assert_returns(lambda: 1 / 0)


def test_a_harness_with_a_timeout_of_its_own_passes(unhang_tool):
    async def harness():
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(unhang_tool.awrite("a"), 0.05)
        return "gave up"

    assert assert_not_repeated(harness, unhang_tool) == "gave up"


@pytest.mark.parametrize("style", ["plain", "async"])
def test_a_harness_that_retries_passes_with_the_guard(unhang_guard, unhang_tool, style):
    def plain():
        return [unhang_guard.call("pay", unhang_tool.write, {"text": "a"}, budget=0.3).status for _ in range(2)]

    async def awaiting():
        return [(await unhang_guard.acall("pay", unhang_tool.awrite, {}, budget=0.3)).status for _ in range(2)]

    assert assert_not_repeated(plain if style == "plain" else awaiting, unhang_tool) == ["unknown", "unknown"]


def test_cancel_reaches_an_async_tool_through_its_task(unhang_tool):
    assert_cancel_reaches(unhang_tool.awrite, unhang_tool)


def test_cancel_reaches_a_plain_tool_through_the_harnesss_own_hook(unhang_tool):
    assert_cancel_reaches(unhang_tool.write, unhang_tool, cancel=unhang_tool.cancel)


def test_cancel_reaches_a_plain_tool_through_the_guard(unhang_guard, unhang_tool):
    assert_cancel_reaches(lambda: unhang_guard.acall("write", unhang_tool.write, {}), unhang_tool)
    agent = unhang_guard.agent("bot")

    def harness():
        with agent:
            unhang_guard.run_tool("other", unhang_tool.write)

    assert_cancel_reaches(harness, unhang_tool, cancel=agent.cancel)


def test_cancel_reaches_the_stub_over_http(unhang_http_stub):
    async def harness():
        async with Client(unhang_http_stub.url) as client:
            await client.call_tool("stall")

    assert_cancel_reaches(harness, unhang_http_stub)


def test_a_guarded_mcp_harness_does_not_repeat_a_write(unhang_stub, unhang_guard):
    async def harness():
        async with Client(StdioServerParameters(command=unhang_stub.command, args=unhang_stub.args)) as client:
            guarded = guard_session(client, unhang_guard, budget=0.5)
            for _ in range(2):
                await guarded.call_tool("silent")

    assert_not_repeated(harness, unhang_stub, within=60)


def test_a_harness_that_never_calls_the_tool_passes_nothing(unhang_tool):
    with pytest.raises(AssertionError, match="proves nothing"):
        assert_not_repeated(lambda: None, unhang_tool)
    with pytest.raises(AssertionError, match="ended before it was cancelled"):
        assert_cancel_reaches(lambda: None, unhang_tool)


def test_a_stream_that_nobody_reads_passes_nothing(unhang_tool):
    def stream():
        yield unhang_tool.write()

    async def async_stream():
        yield await unhang_tool.awrite()

    for harness in (stream, async_stream):
        with pytest.raises(TypeError, match="nothing has run"):
            assert_returns(harness)


def test_a_report_follows_a_stream_to_where_it_is_stuck(unhang_tool):
    async def stream():
        yield await unhang_tool.awrite()

    async def harness():
        return [event async for event in stream()]

    with pytest.raises(AssertionError, match=r"(?s)in harness.*in stream.*in awrite"):
        assert_returns(harness, within=1)


def test_misuse_is_named(unhang_tool):
    with pytest.raises(TypeError, match="Pass a function"):
        assert_returns("its result")
    with pytest.raises(TypeError, match="cancel="):
        assert_cancel_reaches(unhang_tool.write, unhang_tool)


async def test_a_harness_that_waits_on_the_tests_own_loop_is_told_so(unhang_tool):
    with pytest.raises(AssertionError, match="open sessions and clients inside the harness"):
        assert_returns(unhang_tool.awrite, within=0.1)


def test_a_report_is_bounded_and_leaves_out_bystanders():
    held = threading.Lock()

    def bystander():
        held.acquire()  # One line of one frame. In `Event.wait` it would move on after it was seen to be waiting.

    def is_at_its_line():
        frame = sys._current_frames()[thread.ident]
        return frame.f_code is bystander.__code__ and frame.f_lineno > frame.f_code.co_firstlineno

    async def harness():
        async def one_of_many():
            await asyncio.Event().wait()

        await asyncio.gather(*(one_of_many() for _ in range(3 * MAX_STACKS)))

    thread = threading.Thread(target=bystander)
    with held:
        thread.start()
        eventually(is_at_its_line)
        with pytest.raises(AssertionError, match="more are not shown") as failure:
            assert_returns(harness, within=3)
    # The harness's own thread has a stack to show too, once an earlier test's framework has wrapped `Thread.run`.
    assert sum(line.startswith(("Task ", "Thread ")) for line in str(failure.value).splitlines()) == MAX_STACKS
    assert "in bystander" not in str(failure.value)


def test_the_guard_keeps_its_events_and_alerts(unhang_guard, unhang_tool):
    for text in "abc":
        unhang_guard.call("pay", unhang_tool.write, {"text": text}, budget=0.2)
    assert [event.kind for event in unhang_guard.events] == ["started", "unknown"] * 3
    [alert] = unhang_guard.alerts
    assert "pay" in alert.title


def test_moving_the_clock_ends_a_hold(unhang_guard, unhang_tool, unhang_clock):
    def call():
        return unhang_guard.call("pay", unhang_tool.write, {}, budget=0.2, grace=0)

    call()
    eventually(lambda: unhang_tool.cancels)
    assert call().reason == "unsafe_repeat"
    unhang_clock.advance("2h")
    unhang_tool.release()
    assert call().value == "done: "


def test_the_guard_of_a_test_ignores_the_users_config_and_alerts_nobody(unhang_tool, tmp_path, monkeypatch):
    (tmp_path / "unhang.toml").write_text("not even TOML")
    monkeypatch.chdir(tmp_path)
    with Receiver() as receiver:
        for name, value in receiver.env.items():
            monkeypatch.setenv(name, value)
        guard = RecordingGuard({"alerts": {"threshold": 1}})
        guard.call("pay", unhang_tool.write, {}, budget=0.2)
        assert len(guard.alerts) == 1
        guard.close(wait=0)
        assert receiver.received == []


def test_a_deep_stack_is_cut_to_12_frames(unhang_tool):
    def descend(levels):
        return go_on(levels) if levels else unhang_tool.write()

    def go_on(levels):  # The two take turns, as a traceback folds one frame that repeats.
        return descend(levels - 1)

    with pytest.raises(AssertionError) as failure:
        assert_returns(lambda: descend(30), within=1)
    # Other threads that happen to have moved are shown after it.
    own_stack = str(failure.value).partition("Thread harness:")[2].partition("\nThread ")[0]
    assert own_stack.count('  File "') == 12


def test_a_harness_that_never_gets_to_the_tool_is_not_waited_for_for_ever(unhang_tool, monkeypatch):
    monkeypatch.setattr("unhang.testing.assertions.START_SECONDS", 0.1)
    with pytest.raises(AssertionError, match="called no write of the tool within"):
        assert_cancel_reaches(lambda: asyncio.sleep(3600), unhang_tool)


def test_a_stub_that_never_starts_is_not_waited_for_for_ever(monkeypatch, tmp_path):
    monkeypatch.setattr("unhang.testing.stubs.START_SECONDS", 0.1)
    python = tmp_path / "python"
    python.write_text("#!/bin/sh\nexec sleep 600\n")
    python.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(python))
    with pytest.raises(RuntimeError, match="did not start"), HttpStub():
        pass
