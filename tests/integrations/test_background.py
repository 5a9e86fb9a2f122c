"""Work that outlasts its budget, through each framework's real loop."""

import re

import pytest

from tests.integrations.harness.base import SHORT, Script, ask

STILL_RUNNING = "goes on in the background"


@pytest.fixture
def guard(guard_with):
    return guard_with(send={"budget": SHORT, "background": "10m", "effect": "read"})


def look_up(order: int) -> str:
    """Looks an order up."""
    return f"order {order} is packed"


def with_handle_from(job, *fetches):
    return lambda: [one.arguments.update(call_id=re.search(r'call_id "(\w+)"', job.shown)[1]) for one in fetches]


@pytest.mark.parametrize("kind", ["def", "async def"])
async def test_a_model_fetches_the_result_of_a_job_with_its_handle(harness, guard, mailer, kind):
    job, too_soon, fetch = ask("send", to="ann"), ask("unhang_result"), ask("unhang_result")
    script = Script(job, with_handle_from(job, too_soon, fetch), too_soon, mailer.release, fetch)

    await harness(script, [mailer.tool(kind), guard.result_tool(budget=2 * SHORT)], guard).run()

    assert STILL_RUNNING in job.shown and STILL_RUNNING in too_soon.shown
    assert fetch.shown.endswith("\n\nsent to ann") and fetch.shown.count("sent to ann") == 1
    assert mailer.sent == ["ann"] and not mailer.told_to_stop.is_set()
    assert guard.result(fetch.arguments["call_id"]).value == "sent to ann"


async def test_another_session_can_neither_fetch_it_nor_is_told_of_it_and_its_own_is_told_once(harness, guard, mailer):
    job, strangers = ask("send", to="ann"), ask("unhang_result")
    told, after = ask("look_up", order=1), ask("look_up", order=2)
    script = Script(job, with_handle_from(job, strangers), None, strangers, None, told, after)
    agent = harness(script, [mailer.tool(), look_up, guard.result_tool()], guard)

    await agent.run("first")
    mailer.release()
    guard.first("late")
    await agent.run("second")
    await agent.run("first")

    assert "made no call with that id" in strangers.shown and "ann" not in strangers.shown
    assert told.shown.startswith("order 1 is packed") and "sent to ann" in told.shown
    assert after.shown == "order 2 is packed"
