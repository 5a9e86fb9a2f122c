import asyncio

import pytest
from agents import (
    Agent,
    FunctionTool,
    Handoff,
    RunConfig,
    RunContextWrapper,
    Runner,
    ToolGuardrailFunctionOutput,
    function_tool,
    handoff,
    tool_input_guardrail,
)
from agents.mcp import MCPUtil
from agents.tool import _FailureHandlingFunctionToolInvoker
from pydantic import BaseModel

from tests.integrations.harness.base import LATE, MAY_HAVE_HAPPENED, NOT_STARTED, Script, ask
from tests.integrations.harness.openai_agents import Harness
from tests.support.waiting import aeventually
from unhang.core.problems import UnhangError
from unhang.integrations import openai_agents
from unhang.integrations.openai_agents import guarded
from unhang.testing import HttpStub

NO_ARGUMENTS = {"type": "object", "properties": {}, "required": [], "additionalProperties": False}


def paying(paid):
    async def is_five(context, arguments, call_id):
        return arguments["amount"] == 5

    @function_tool(needs_approval=is_five)
    def pay(amount: int, key: str = "") -> str:
        paid.append((amount, key))
        return "paid"

    return pay


@pytest.mark.parametrize("amount", [5, "5"])
async def test_an_approval_is_asked_for_even_if_the_argument_is_coerced(guard, amount):
    """A wrapper around `on_invoke_tool` lets "5" run as 5 with no approval."""
    paid = []
    agent = Harness(Script(ask("pay", amount=amount, key="")), [paying(paid)], guard).agent

    result = await Runner.run(agent, "go")
    assert (len(result.interruptions), paid) == (1, [])

    state = result.to_state()
    state.approve(result.interruptions[0])
    await Runner.run(agent, state)
    assert paid == [(5, "")]
    assert guard.first("ok").tool == "pay"


async def test_the_key_reaches_a_tool_whose_arguments_were_parsed_for_an_approval(guard_with):
    paid = []
    await Harness(Script(ask("pay", amount=4, key="")), [paying(paid)], guard_with(pay={"key_arg": "key"})).run()
    assert len(paid) == 1 and paid[0][1]


async def test_a_prefetched_mcp_tool_under_the_agents_approval_policy_is_held_and_then_guarded(guard_with):
    call, guard = ask("silent", text="pay"), guard_with(silent={"budget": 1})
    with HttpStub() as stub:
        async with Harness.mcp(stub) as [server]:
            tools = await MCPUtil.get_function_tools(server, False, RunContextWrapper(None), Agent("lister"))
            agent = Harness(Script(call), tools, guard, mcp_config={"tool_needs_approval": True}).agent

            result = await Runner.run(agent, "go")
            assert (len(result.interruptions), stub.effects) == (1, [])

            state = result.to_state()
            state.approve(result.interruptions[0])
            await Runner.run(agent, state)
    assert MAY_HAVE_HAPPENED in call.shown


async def test_a_guardrails_veto_holds(guard, mailer):
    veto = tool_input_guardrail(lambda data: ToolGuardrailFunctionOutput.reject_content("not allowed"))
    call = ask("send", to="ann")
    await Harness(Script(call), [function_tool(mailer.tool(), tool_input_guardrails=[veto])], guard).run()
    assert (call.shown, mailer.sent) == ("not allowed", [])


async def test_the_tool_gets_its_context(guard):
    def whoami(context: RunContextWrapper[str]) -> str:
        return context.context

    call = ask("whoami")
    await Runner.run(Harness(Script(call), [whoami], guard).agent, "go", context="ann")
    assert call.shown == "ann"
    assert guard.first("ok").args == {}


def hand_built(agent):
    async def choose(context, arguments):
        return agent

    return Handoff("transfer_to_second", "Hands off.", NO_ARGUMENTS, choose, agent.name)


@pytest.mark.parametrize("link", [lambda agent: agent, handoff, hand_built], ids=["agent", "handoff", "hand-built"])
async def test_one_line_covers_handoffs(guard, mailer, link):
    hung = ask("send", to="ann")
    second = Harness(Script(hung), [mailer.tool()], name="second").agent
    first = Harness(Script(ask("transfer_to_second")), [], guard, handoffs=[link(second)])
    second.handoffs.append(first.agent)

    assert await first.run() == "finished"

    assert MAY_HAVE_HAPPENED in hung.shown
    assert guard.first("unknown").agent == "second"


async def test_a_clone_and_a_subclass_are_guarded_once(guard, mailer):
    class Clerk(Agent):
        async def get_all_tools(self, run_context):
            return [function_tool(mailer.tool())]

    call = ask("send", to="ann")
    clerk = guarded(guarded(Clerk("clerk", model=Harness(Script(call)).agent.model), guard), guard)
    await Runner.run(clerk.clone(name="twin"), "go")

    assert isinstance(clerk, Clerk) and MAY_HAVE_HAPPENED in call.shown
    assert guard.first("unknown").agent == "twin"
    assert [event.kind for event in guard.events] == ["started", "unknown"]


async def test_a_hand_built_tool_is_guarded(guard):
    async def invoke(context, arguments):
        await asyncio.Event().wait()

    call = ask("send")
    await Harness(Script(call), [FunctionTool("send", "Sends.", NO_ARGUMENTS, invoke)], guard).run()
    assert MAY_HAVE_HAPPENED in call.shown


async def test_a_tool_with_an_output_schema_can_be_unknown_and_late(guard, mailer):
    class Receipt(BaseModel):
        text: str

    @function_tool(output_type=Receipt)
    def send(to: str) -> Receipt:
        return Receipt(text=mailer.tool()(to))

    first, repeat = ask("send", to="ann"), ask("send", to="ann")
    await Harness(Script(first, mailer.release, repeat), [send], guard).run()
    assert MAY_HAVE_HAPPENED in first.shown
    assert repeat.shown.startswith('{"text":"sent to ann"}') and LATE in repeat.shown


async def test_a_group_id_names_the_run(guard, mailer):
    repeat = ask("send", to="ann")
    agent = Harness(Script(ask("send", to="ann"), None, mailer.release, repeat), [mailer.tool()], guard).agent
    for _ in range(2):
        await Runner.run(agent, "go", run_config=RunConfig(group_id="ticket-42"))
    assert LATE in repeat.shown
    assert guard.first("late").run == "ticket-42"


async def test_a_conversation_that_was_forgotten_is_refused_and_not_run_again(guard, mailer, monkeypatch):
    monkeypatch.setattr(openai_agents, "MOST_OPEN_CONVERSATIONS", 0)
    monkeypatch.setattr(openai_agents, "_run_by_text_shown", type(openai_agents._run_by_text_shown)())
    repeat = ask("send", to="ann")
    agent = Harness(Script(ask("send", to="ann"), None, repeat), [mailer.tool()], guard)
    await agent.run()
    await agent.run()
    assert NOT_STARTED in repeat.shown and mailer.sent == ["ann"]


async def test_cancelling_a_stream_reaches_the_tool(guard_with, mailer):
    agent = Harness(Script(ask("send", to="ann")), [mailer.tool()], guard_with()).agent
    result = Runner.run_streamed(agent, "go")
    await aeventually(mailer.started.is_set)
    result.cancel()
    await aeventually(mailer.told_to_stop.is_set)


def test_it_fails_at_the_start_without_a_private_name(guard, monkeypatch):
    monkeypatch.setattr(_FailureHandlingFunctionToolInvoker, "__init__", lambda *args, **kwargs: None)
    monkeypatch.delattr(_FailureHandlingFunctionToolInvoker, "__agents_bind_function_tool__")
    openai_agents._check_private_names.cache_clear()
    with pytest.raises(UnhangError, match=r"needs .*\._invoke_tool_impl"):
        guarded(Agent("bot"), guard)
