"""What the guard knows of a call that comes through an adapter, and which policy it applies."""

import asyncio
import functools
import logging
import os

import pytest

import unhang
from tests.integrations.harness import harness_for
from tests.integrations.harness.base import MAY_HAVE_HAPPENED, SHORT, Script, ask
from unhang.integrations import _runs


def look_up(order: int) -> str:
    """Looks an order up."""
    return f"order {order} is packed"


def process_id() -> str:
    """Names its process."""
    return str(os.getpid())


async def test_the_agent_run_and_step_come_from_the_framework(harness, guard):
    agent = harness(
        Script(ask("look_up", order=1), ask("look_up", order=2), None, ask("look_up", order=3)), [look_up], guard
    )

    await agent.run("first")
    await agent.run("second")

    one, two, three = (event for event in guard.events if event.kind == "ok")
    assert {one.agent, two.agent, three.agent} == {"bot"}
    assert one.run == two.run != three.run
    assert one.step.startswith("step ") and one.step != two.step
    assert one.args == {"order": 1}


async def test_an_enclosing_block_names_the_run_and_can_cancel_it(harness, guard_with, mailer):
    guard, call = guard_with(send={"budget": "10m"}), ask("send", to="ann")
    with guard.agent("desk", run="ticket-42") as desk:
        guard.subscribe(lambda event: mailer.started.wait(20) and desk.cancel())
        await harness(Script(call), [mailer.tool()], guard).run()
    event = guard.first("unknown")
    assert (event.run, event.reason) == ("ticket-42", "cancelled")
    assert MAY_HAVE_HAPPENED in call.shown


async def test_an_enclosing_block_with_no_run_does_not_merge_the_sessions_inside_it(harness, guard):
    agent = harness(Script(ask("look_up", order=1), None, ask("look_up", order=1)), [look_up], guard)
    with guard.agent("server"):
        await agent.run("first")
        await agent.run("second")
    assert len({event.run for event in guard.events}) == 2


@pytest.mark.parametrize("kind", ["def", "async def"])
async def test_a_decorated_tool_is_guarded_once_with_its_own_policy(harness, guard_with, mailer, kind):
    guard, call = guard_with(), ask("send", to="ann")
    send = guard.tool(budget=SHORT, effect="idempotent")(mailer.tool(kind))

    await harness(Script(call), [send], guard).run()

    assert "safe to make the same call again" in call.shown
    assert [(event.kind, event.budget) for event in guard.events] == [("started", SHORT), ("unknown", SHORT)]


async def test_a_decorated_tool_can_run_in_another_process(harness, guard):
    call = ask("process_id")
    await harness(Script(call), [guard.tool(isolation="process", budget=60)(process_id)], guard).run()
    assert int(call.shown) != os.getpid()
    assert [event.kind for event in guard.events] == ["started", "ok"]


async def test_an_async_tool_whose_process_dies_is_unknown(harness, guard):
    ours = os.getpid()

    async def die() -> str:
        """Ends its process, if that is a worker."""
        return "alive" if os.getpid() == ours else os._exit(1)

    call = ask("die")
    await harness(Script(call), [guard.tool(isolation="process", budget=60)(die)], guard).run()
    assert MAY_HAVE_HAPPENED in call.shown
    assert guard.first("unknown").reason == "crashed"


@pytest.mark.parametrize("kind", ["def", "async def"])
async def test_the_config_alone_moves_a_tool_to_another_process(harness, guard_with, kind):
    def where(label: str) -> str:
        """Names its process."""
        return f"{label} {os.getpid()}"

    async def where_async(label: str) -> str:
        """Names its process."""
        return f"{label} {os.getpid()}"

    tool = where if kind == "def" else where_async
    call, guard = ask(tool.__name__, label="in"), guard_with(**{"where*": {"isolation": "process", "budget": 60}})
    await harness(Script(call), [tool], guard).run()
    label, pid = call.shown.split()
    assert label == "in" and int(pid) != os.getpid()


async def test_a_tool_that_cannot_be_moved_to_a_process_is_warned_of(guard_with, caplog):
    async def count():
        """Streams."""
        yield "one"

    with caplog.at_level(logging.WARNING, "unhang"):
        await harness_for("strands")(Script(ask("count")), [count], guard_with(count={"isolation": "process"})).run()
    assert "count runs in this process" in caplog.text


async def test_the_idempotency_key_reaches_the_tool_and_is_the_same_on_a_repeat(harness, guard_with):
    keys = []

    def charge(cents: int, key: str = "") -> str:
        """Charges a card."""
        keys.append((key, unhang.current().key))
        if len(keys) == 1:
            raise TimeoutError
        return "charged"

    repeat = ask("charge", cents=5)
    await harness(Script(ask("charge", cents=5), repeat), [charge], guard_with(charge={"key_arg": "key"})).run()

    assert repeat.shown == "charged"
    assert keys[0][0] and keys == [(keys[0][0], keys[0][0])] * 2


async def test_a_loop_warning_is_shown_beside_the_result(harness, guard):
    calls = [ask("look_up", order=7) for _ in range(6)]
    await harness(Script(*calls), [look_up], guard).run()
    shown = [call.shown for call in calls]
    assert shown[0] == "order 7 is packed"
    assert any(text.startswith(shown[0]) and "look_up" in text for text in shown)


@pytest.mark.parametrize("shape", [str, lambda text: {"log": text}], ids=["text", "record"])
async def test_long_results_that_differ_only_at_their_ends_are_no_loop(harness, guard, shape):
    log = ["a line\n" * 500]

    def read_log():
        """Gives the whole log, which grows."""
        log.append("another\n")
        return shape("".join(log))

    calls = [ask("read_log") for _ in range(7)]
    await harness(Script(*calls), [read_log], guard).run()
    assert [("another" in call.shown, "a loop" in call.shown) for call in calls] == [(True, False)] * 7


async def test_a_loop_warning_is_shown_beside_an_error(guard):
    def look_up(order: int) -> str:
        """Fails."""
        raise LookupError

    for framework in ("strands", "openai_agents"):  # In the others, an exception ends the run.
        calls = [ask("look_up", order=7) for _ in range(6)]
        await harness_for(framework)(Script(*calls), [look_up], guard).run()
        assert any(call.shown.startswith(calls[0].shown + "\n") for call in calls)


def test_a_slash_in_a_session_id_does_not_lead_into_another_users_run():
    assert _runs.run_id("ann", "x/y") != _runs.run_id("ann/x", "y")


def test_only_the_runs_used_last_are_kept(guard, monkeypatch):
    monkeypatch.setattr(_runs, "MOST_RUNS", 2)

    def run_of(thread):
        return _runs.run_of(guard, _runs.Origin("bot", thread, 1, named=False))

    a, b, _, _ = run_of("a"), run_of("b"), run_of("a"), run_of("c")
    assert run_of("a") is a
    assert run_of("b") is not b and run_of("b").labels == b.labels


@pytest.mark.parametrize("framework", ["pydantic_ai", "adk"])  # They await what a plain function returns.
async def test_isolation_also_moves_an_async_tool_inside_a_plain_wrapper(harness, guard_with):
    ours = asyncio.get_running_loop()

    async def where() -> str:
        """Names its loop."""
        return "here" if asyncio.get_running_loop() is ours else "elsewhere"

    call, wrapper = ask("where"), functools.wraps(where)(lambda: where())
    await harness(Script(call), [wrapper], guard_with(where={"isolation": "thread"})).run()
    assert call.shown == "elsewhere"


@pytest.mark.parametrize("framework", ["adk"])  # It takes any callable.
async def test_a_callable_object_is_guarded_once_under_the_name_that_the_model_knows(harness, guard):
    class Orders:
        @guard.tool(budget=42)
        def __call__(self, order: int) -> str:
            return look_up(order)

    tool = Orders()
    tool.__name__ = "orders"
    await harness(Script(ask("orders", order=1)), [tool], guard).run()
    assert [(event.tool, event.budget) for event in guard.events] == [("orders", 42)] * 2


@pytest.mark.parametrize("framework", ["strands", "langchain", "adk"])  # The others end the run.
async def test_naming_a_missing_tool_again_and_again_is_a_loop(harness, guard):
    calls = [ask("look_it_up", order=7) for _ in range(7)]
    await harness(Script(*calls), [look_up], guard).run()
    assert "a loop" not in calls[0].shown and any("a loop" in call.shown for call in calls)


@pytest.mark.parametrize("framework", ["strands", "openai_agents"])  # In the others, an exception ends the run.
async def test_the_calls_of_one_turn_that_fail_together_are_no_loop(harness, guard):
    def look_up(order: int) -> str:
        """Fails."""
        raise LookupError("the shop is closed")

    calls = [ask("look_up", order=order) for order in range(12)]
    await harness(Script(calls), [look_up], guard).run()
    assert not any("a loop" in call.shown for call in calls)
