"""Each framework's real loop, with a tool that hangs."""

import asyncio
import sys

import pytest

from tests.integrations.harness.base import LATE, MAY_HAVE_HAPPENED, NOT_STARTED, SHORT, Script, WatchedGuard, ask
from tests.support.waiting import aeventually

KINDS = pytest.mark.parametrize("kind", ["def", "async def"])


def look_up(order: int) -> str:
    """Looks an order up."""
    return f"order {order} is packed"


@KINDS
async def test_the_repeat_of_an_overdue_write_gets_its_late_result(harness, guard, mailer, kind):
    first, repeat = ask("send", to="ann"), ask("send", urgent=False, to="ann")

    answer = await harness(Script(first, mailer.release, repeat), [mailer.tool(kind)], guard).run()

    assert answer == "finished"
    assert MAY_HAVE_HAPPENED in first.shown
    assert "sent to ann" in repeat.shown and LATE in repeat.shown and " ago" in repeat.shown
    assert mailer.sent == ["ann"]


async def test_a_streamed_run_with_parallel_calls_loses_only_those_that_hang(harness, guard_with, mailer):
    async def notify(to: str) -> str:
        """Notifies."""
        await asyncio.Event().wait()

    calls = [ask("send", to="ann"), ask("look_up", order=7), ask("notify", to="bob"), ask("send", to="cy")]
    guard = guard_with(send={"budget": SHORT}, notify={"budget": SHORT})

    answer = await harness(Script(calls), [mailer.tool(), look_up, notify], guard).run(stream=True)

    assert answer == "finished"
    assert [MAY_HAVE_HAPPENED in call.shown for call in calls] == [True, False, True, True]
    assert calls[1].shown == "order 7 is packed"


async def test_a_late_result_goes_to_a_later_invocation_of_its_session_and_to_no_other(harness, guard, mailer):
    first, strangers, repeat = (ask("send", to="ann") for _ in range(3))
    agent = harness(Script(first, None, strangers, None, repeat), [mailer.tool()], guard)

    await agent.run("first")
    mailer.release()
    guard.first("late")
    await agent.run("second")
    await agent.run("first")

    assert NOT_STARTED in strangers.shown and "sent to ann" not in strangers.shown
    assert "sent to ann" in repeat.shown and LATE in repeat.shown
    assert mailer.sent == ["ann"]


@pytest.mark.parametrize("has_own_line", [False, True])
async def test_a_sub_agent_hears_of_its_hung_tool_and_belongs_to_its_callers_run(harness, guard, mailer, has_own_line):
    hung = ask("send", to="ann")
    helper = harness(Script(hung), [mailer.tool()], guard if has_own_line else None, name="helper")
    delegation = ask("helper", **{harness.DELEGATION_ARGUMENT: "mail ann"})

    assert await harness(Script(delegation), [helper.as_tool()], guard).run() == "finished"

    assert MAY_HAVE_HAPPENED in hung.shown
    assert delegation.shown.strip() == "finished"
    inner, outer = guard.first("unknown", "send"), guard.first("ok", "helper")
    assert (inner.agent, outer.agent, inner.run) == ("helper", "bot", outer.run)
    assert [event.tool for event in guard.events if event.kind == "started"] == ["helper", "send"]


async def test_one_line_covers_an_agent_that_a_function_runs_and_no_agent_outside(harness, guard, mailer):
    hung = ask("send", to="ann")

    async def delegate() -> str:
        """Runs another agent."""
        return await harness(Script(hung), [mailer.tool()], name="helper").run(stream=True)

    await harness(Script(ask("delegate")), [delegate], guard).run()
    await harness(Script(ask("look_up", order=7)), [look_up], name="bystander").run()

    assert MAY_HAVE_HAPPENED in hung.shown
    assert [event.tool for event in guard.events if event.kind == "started"] == ["delegate", "send"]


@pytest.mark.parametrize("framework", ["strands", "openai_agents", "adk"])  # In the others it is a function.
@pytest.mark.parametrize(("default", "budget"), [("15s", 600), ("1h", 3600), ("off", None)])
async def test_an_agent_used_as_a_tool_has_a_long_budget(harness, default, budget):
    helper = harness(Script(), name="helper")
    with WatchedGuard({"defaults": {"budget": default}}) as guard:
        await harness(Script(ask("helper", **{harness.DELEGATION_ARGUMENT: "go"})), [helper.as_tool()], guard).run()
        assert guard.first("ok").budget == budget


@KINDS
async def test_cancelling_the_run_returns_at_once_and_reaches_the_tool(harness, guard_with, mailer, kind):
    guard = guard_with(send={"budget": "10m"})
    run = asyncio.create_task(harness(Script(ask("send", to="ann")), [mailer.tool(kind)], guard).run())
    await aeventually(mailer.started.is_set)

    run.cancel()

    await asyncio.wait([run], timeout=20)
    assert run.cancelled()
    await aeventually(mailer.told_to_stop.is_set)
    assert guard.first("unknown").reason == "cancelled"


async def test_isolation_thread_holds_the_deadline_of_an_async_tool_that_blocks(harness, guard_with, mailer):
    async def send(to: str) -> str:
        """Sends a mail."""
        return mailer.tool()(to)

    call = ask("send", to="ann")
    await harness(Script(call), [send], guard_with(send={"budget": SHORT, "isolation": "thread"})).run()
    assert MAY_HAVE_HAPPENED in call.shown


async def test_a_tools_own_timeout_is_unknown_and_blocks_its_repeat(harness, guard):
    charges = []

    def charge(cents: int) -> str:
        """Charges a card."""
        charges.append(cents)
        raise TimeoutError("no answer from the bank")

    first, repeat = ask("charge", cents=5), ask("charge", cents=5)

    assert await harness(Script(first, repeat), [charge], guard).run() == "finished"

    assert MAY_HAVE_HAPPENED in first.shown and NOT_STARTED in repeat.shown
    assert guard.first("unknown").reason == "tool_timeout"
    assert charges == [5]


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
async def test_the_diagnosis_samples_the_thread_that_runs_the_tool(harness, guard_with, mailer):
    guard = guard_with(send={"budget": 1})
    await harness(Script(ask("send", to="ann")), [mailer.tool()], guard).run()
    stack = guard.first("unknown").diagnosis.samples[-1].threads[0].stack
    assert "send" in [frame.function for frame in stack]
