"""`judge`, `on_error` and the rule for near repeats hold under every framework."""

import asyncio

import pytest

import unhang
from tests.integrations.harness.base import MAY_HAVE_HAPPENED, NOT_STARTED, Script, ask


async def ask_twice(harness, guard, answer, **policy):
    """How often the tool ran, and what the model was shown."""
    charges = []

    def charge(cents: int) -> object:
        """Charges a card."""
        charges.append(cents)
        return answer

    first, repeat = ask("charge", cents=5), ask("charge", cents=5)
    await harness(Script(first, repeat), [guard.tool(charge, **policy) if policy else charge], guard).run()
    return len(charges), first.shown, repeat.shown


@pytest.mark.parametrize("answer", ["Error: timed out", {"error": "socket hang up"}], ids=["text", "dict"])
async def test_a_returned_error_that_names_a_timeout_blocks_the_repeat(harness, guard, answer):
    runs, first, repeat = await ask_twice(harness, guard, answer)
    assert runs == 1 and MAY_HAVE_HAPPENED in first and NOT_STARTED in repeat


async def test_a_result_that_mentions_a_timeout_is_passed_on(harness, guard):
    runs, first, _ = await ask_twice(harness, guard, "Charged, after one try timed out")
    assert runs == 2 and "Charged" in first and MAY_HAVE_HAPPENED not in first


async def test_a_judge_is_given_what_the_tool_said(harness, guard):
    runs, first, _ = await ask_twice(harness, guard, "pending", judge={"pending": "tool_timeout"}.get)
    assert runs == 1 and MAY_HAVE_HAPPENED in first


@pytest.mark.parametrize("form", ["def", "async def", "decorated"])
async def test_a_judge_is_given_the_functions_own_value(harness, guard_with, form):
    def judge(value):
        return {"pending": "tool_timeout", "declined": "failed"}.get(value["state"])

    def pay(state: str) -> dict:
        """Pays."""
        paid.append(state)
        return {"state": state}

    async def pay_async(state: str) -> dict:
        """Pays."""
        return pay(state)

    paid, guard = [], guard_with(**{} if form == "decorated" else {"pay*": {"judge": judge}})
    tool = {"def": pay, "async def": pay_async, "decorated": guard.tool(pay, judge=judge)}[form]
    calls = [ask(tool.__name__, state=state) for state in ("pending", "pending", "declined", "declined", "paid")]
    await harness(Script(*calls), [tool], guard).run()

    assert paid == ["pending", "declined", "declined", "paid"]
    assert MAY_HAVE_HAPPENED in calls[0].shown and NOT_STARTED in calls[1].shown
    assert "declined" in calls[2].shown and "failed" not in calls[2].shown and guard.first("failed")


async def test_on_error_unknown_blocks_the_repeat_of_any_error_but_not_done(harness, guard_with):
    def pay(card: str) -> str:
        """Pays."""
        tried.append(card)
        raise unhang.NotDone("The card has expired.") if card == "expired" else KeyError("receipt")

    tried, guard = [], guard_with(pay={"on_error": "unknown"})
    first, repeat = ask("pay", card="good"), ask("pay", card="good")
    assert await harness(Script(first, repeat), [pay], guard).run() == "finished"
    for _ in range(2):  # In three of the frameworks, a tool's exception ends the run.
        await asyncio.gather(harness(Script(ask("pay", card="expired")), [pay], guard).run(), return_exceptions=True)

    assert MAY_HAVE_HAPPENED in first.shown and NOT_STARTED in repeat.shown
    assert tried == ["good", "expired", "expired"]


async def test_a_near_repeat_is_refused_and_another_amount_is_not(harness, guard):
    def pay(amount: float, timeout: int = 10) -> str:
        """Pays."""
        paid.append(amount)
        raise TimeoutError

    paid = []
    asked = [{"amount": 5}, {"amount": 5.0}, {"amount": "5"}, {"amount": 5, "timeout": 60}, {"amount": 6}]
    await harness(Script(*(ask("pay", **arguments) for arguments in asked)), [pay], guard).run()
    assert paid == [5, 6]
