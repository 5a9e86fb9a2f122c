"""Each framework's own MCP client, with a server that goes silent."""

import asyncio
import uuid

import pytest

from tests.integrations.harness.base import LATE, MAY_HAVE_HAPPENED, NOT_STARTED, SHORT, Script, ask
from tests.support.waiting import aeventually
from unhang.testing import HttpStub, StdioStub


@pytest.fixture(scope="module")
def stub():
    with HttpStub() as stub:
        yield stub


@pytest.fixture(scope="module")
def other_stub():
    with HttpStub() as stub:
        yield stub


@pytest.fixture
def text():
    """Tells this test's calls from others' in the shared stub's ledger."""
    return uuid.uuid4().hex


def count(entries, text):
    return sum(entry["arguments"].get("text") == text for entry in entries)


async def test_the_repeat_of_a_call_to_a_silent_server_gets_its_late_result(harness, guard_with, stub, text):
    guard = guard_with(late={"budget": 1})
    first, repeat = ask("late", text=text), ask("late", text=text)
    script = Script(first, None, ask("release"), repeat)

    async with harness.mcp(stub) as tools:
        agent = harness(script, tools, guard)
        await agent.run()
        await aeventually(lambda: count(stub.effects, text))
        await agent.run()

    assert MAY_HAVE_HAPPENED in first.shown
    assert text in repeat.shown and LATE in repeat.shown
    assert count(stub.effects, text) == 1


async def test_a_namesake_on_another_server_does_not_get_the_late_result(harness, guard_with, stub, other_stub, text):
    guard, namesake = guard_with(late={"budget": SHORT}), ask("late", text=text)
    async with harness.mcp(stub) as tools, harness.mcp(other_stub) as others, guard.agent("desk", run="ticket-42"):
        first = harness(Script(ask("late", text=text), None, ask("release")), tools, guard)
        await first.run()
        await aeventually(lambda: count(stub.effects, text))
        await first.run()
        await harness(Script(namesake), others, guard).run()
    assert NOT_STARTED in namesake.shown


async def test_the_frameworks_own_timeout_is_unknown(harness, guard, stub, text):
    first, repeat = ask("silent", text=text), ask("silent", text=text)

    async with harness.mcp(stub, timeout=2) as tools:
        await harness(Script(first, repeat), tools, guard).run()

    assert MAY_HAVE_HAPPENED in first.shown and NOT_STARTED in repeat.shown
    assert guard.first("unknown").reason in ("tool_timeout", "connection_lost")
    assert count(stub.effects, text) == 1


async def test_error_results_are_read_for_what_they_prove_and_annotations_give_the_effect(harness, guard, stub):
    ordinary, gateway = ask("fail", text="no such order"), ask("fail", text="upstream request timed out")
    unguarded = ask("fail", text="no such order")

    async with harness.mcp(stub) as tools:
        await harness(Script(ask("echo"), ask("release"), ordinary, gateway), tools, guard).run()
        await harness(Script(unguarded), tools).run()

    assert ordinary.shown == unguarded.shown
    assert MAY_HAVE_HAPPENED in gateway.shown
    assert [(event.effect, event.status, event.reason) for event in guard.events if event.kind != "started"] == [
        ("read", "ok", None),
        ("idempotent", "ok", None),
        ("write", "failed", None),
        ("write", "unknown", "tool_timeout"),
    ]


async def test_the_idempotency_key_reaches_the_server(harness, guard_with, stub):
    call = ask("write")
    async with harness.mcp(stub) as tools:
        await harness(Script(call), tools, guard_with(write={"key_arg": "text"})).run()
    key = stub.effects[-1]["arguments"]["text"]
    assert key and key in call.shown


async def test_a_server_that_dies_mid_call_leaves_it_unknown(harness, guard):
    call = ask("crash")
    with StdioStub() as stub:
        async with harness.mcp(stub, timeout=60) as tools:
            await harness(Script(call), tools, guard).run()
    assert MAY_HAVE_HAPPENED in call.shown
    assert guard.first("unknown").reason == "connection_lost"


async def test_cancelling_the_run_reaches_the_server(harness, guard, stub, text):
    async with harness.mcp(stub, timeout=60) as tools:
        run = asyncio.create_task(harness(Script(ask("silent", text=text)), tools, guard).run())
        await aeventually(lambda: count(stub.effects, text))
        run.cancel()
        await aeventually(lambda: count(stub.cancels, text))
        await asyncio.wait([run])
    assert guard.first("unknown").reason == "cancelled"
