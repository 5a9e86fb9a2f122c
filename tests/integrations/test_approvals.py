"""A repeat that waits for approval is still a repeat when it is approved, so it gets the first call's key."""

import pytest

from tests.integrations.harness import harness_for
from tests.integrations.harness.base import Script, ask


async def in_strands(calls, charged, guard):
    from strands import ToolContext, tool

    @tool(context=True)
    def charge(cents: int, tool_context: ToolContext, key: str = "") -> str:
        """Charges a card."""
        tool_context.interrupt("May I?")
        return charged(key)

    agent = harness_for("strands")(Script(*calls), [charge], guard).agent()
    result = await agent.invoke_async("go")
    for _ in calls:
        answer = {"interruptId": result.interrupts[0].id, "response": "yes"}
        result = await agent.invoke_async([{"interruptResponse": answer}])


async def in_langchain(calls, charged, guard):
    from langgraph.types import Command, interrupt

    from tests.integrations.harness.langchain import GO, thread

    def charge(cents: int, key: str = "") -> str:
        """Charges a card."""
        interrupt("May I?")
        return charged(key)

    agent = harness_for("langchain")(Script(*calls), [charge], guard).agent
    await agent.ainvoke(GO, thread())
    for _ in calls:
        await agent.ainvoke(Command(resume="yes"), thread())


async def in_pydantic_ai(calls, charged, guard):
    from pydantic_ai import ApprovalRequired, DeferredToolRequests, DeferredToolResults, RunContext

    def charge(context: RunContext, cents: int, key: str = "") -> str:
        if not context.tool_call_approved:
            raise ApprovalRequired
        return charged(key)

    agent = harness_for("pydantic_ai")(Script(*calls), [charge], guard, output_type=[str, DeferredToolRequests]).agent
    result = await agent.run("go")
    for call in calls:
        approval = DeferredToolResults(approvals={call.id: True})
        result = await agent.run(message_history=result.all_messages(), deferred_tool_results=approval)


@pytest.mark.parametrize("approve_each", [in_strands, in_langchain, in_pydantic_ai])
async def test_the_key_outlasts_a_pause_for_approval_and_ends_with_the_result(guard_with, approve_each):
    keys = []

    def charged(key):
        keys.append(key)
        if len(keys) == 1:
            raise TimeoutError
        return "charged"

    await approve_each([ask("charge", cents=5) for _ in range(3)], charged, guard_with(charge={"key_arg": "key"}))

    timed_out, repeat, new_charge = keys
    assert timed_out == repeat != new_charge
