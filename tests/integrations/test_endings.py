"""`judge` and `on_error` hold under every framework."""

import pytest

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


async def test_on_error_unknown_blocks_the_repeat_of_a_tool_that_failed_half_way(harness, guard_with):
    charges = []

    def charge(cents: int) -> str:
        """Charges a card."""
        charges.append(cents)
        raise ValueError("no receipt could be made")

    first, repeat = ask("charge", cents=5), ask("charge", cents=5)
    await harness(Script(first, repeat), [charge], guard_with(charge={"on_error": "unknown"})).run()
    assert charges == [5] and MAY_HAVE_HAPPENED in first.shown and NOT_STARTED in repeat.shown
