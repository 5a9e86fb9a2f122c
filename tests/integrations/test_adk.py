import asyncio
import copy

import pytest
from google.adk.apps import App
from google.adk.runners import InMemoryRunner
from google.adk.tools import BaseTool, FunctionTool, ToolContext
from google.adk.workflow import FunctionNode, Workflow
from google.genai import types

import unhang
from tests.integrations.harness.adk import Harness
from tests.integrations.harness.base import LATE, MAY_HAVE_HAPPENED, Script, ask
from tests.support.waiting import aeventually
from unhang.integrations.adk import GuardPlugin


class Confirmed(BaseTool):
    """It leaves the confirmation to ADK's gate, which comes after the before-tool callbacks."""

    def __init__(self, send):
        super().__init__(name="send", description="Sends a mail.")
        self.send = send

    def _get_declaration(self):
        return types.FunctionDeclaration(name=self.name, description=self.description)

    async def check_require_confirmation(self, args, tool_context):
        return True

    async def run_async(self, *, args, tool_context):
        return await self.send(**args)


def answer_to(events, confirmed):
    [request] = [c for event in events for c in event.get_function_calls() if c.name == "adk_request_confirmation"]
    response = types.FunctionResponse(id=request.id, name=request.name, response={"confirmed": confirmed})
    return types.Part(function_response=response)


async def test_the_agents_veto_holds(guard, mailer):
    """A plugin that runs the tool in its own before-tool callback skips this one."""
    call = ask("send", to="ann")
    await Harness(Script(call), [mailer.tool()], guard, before_tool_callback=lambda **_: {"error": "not allowed"}).run()
    assert (call.shown, mailer.sent) == ("not allowed", [])


@pytest.mark.parametrize("kind", ["function", "custom"])
@pytest.mark.parametrize("confirmed", [True, False])
async def test_a_confirmation_holds_and_the_resumed_call_is_guarded(guard, mailer, kind, confirmed):
    def make_tool():
        if kind == "function":
            return FunctionTool(mailer.tool(), require_confirmation=True)
        return Confirmed(mailer.tool("async def"))

    call = ask("send", to="ann")
    agent = Harness(Script(call), [make_tool()], guard)
    events = await agent.send()
    assert mailer.sent == []

    agent.agent.tools = [make_tool()]  # As after a restart: the plugin has not seen this object.
    await agent.send(answer_to(events, confirmed))

    assert (MAY_HAVE_HAPPENED in call.shown, mailer.sent) == (confirmed, ["ann"] * confirmed)


async def test_an_abort_returns_at_once_and_reaches_the_tool(guard_with, mailer):
    agent, abort = (
        Harness(Script(ask("send", to="ann")), [mailer.tool()], guard_with(send={"budget": "10m"})),
        asyncio.Event(),
    )
    run = asyncio.create_task(agent.send(abort_signal=abort))
    await aeventually(mailer.started.is_set)
    abort.set()
    await run
    await aeventually(mailer.told_to_stop.is_set)


async def test_one_line_covers_a_transfer(guard, mailer):
    hung = ask("send", to="ann")
    second = Harness(Script(hung), [mailer.tool()], name="second").agent
    await Harness(Script(ask("transfer_to_agent", agent_name="second")), [], guard, sub_agents=[second]).run()
    assert MAY_HAVE_HAPPENED in hung.shown
    assert guard.first("unknown").agent == "second"


async def test_one_line_covers_a_workflows_tool_node(guard, mailer):
    workflow = Workflow(name="flow", edges=[("START", FunctionTool(mailer.tool()))])
    runner = InMemoryRunner(app=App(name="shop", root_agent=workflow, plugins=[GuardPlugin(guard)]))
    events = await runner.run_debug('{"to": "ann"}', quiet=True)
    assert MAY_HAVE_HAPPENED in events[-1].output["error"]


async def test_a_generator_that_hangs_does_not_block_the_loop(guard, mailer):
    def send(to: str):
        """Sends a mail."""
        yield mailer.tool()(to)

    call = ask("send", to="ann")
    await Harness(Script(call), [send], guard).run()
    assert MAY_HAVE_HAPPENED in call.shown


async def test_a_node_used_as_a_tool_does_not_block_the_loop(guard, mailer):
    call = ask("send", to="ann")
    await Harness(Script(call), [FunctionNode(func=mailer.tool(), parameter_binding="node_input")], guard).run()
    assert MAY_HAVE_HAPPENED in call.shown


async def test_what_a_late_tool_wrote_to_the_state_is_saved_with_the_repeat(guard, mailer):
    def send(to: str, tool_context: ToolContext) -> dict:
        """Sends a mail."""
        tool_context.state["receipt"] = mailer.tool()(to)
        return {"sent": True}

    repeat = ask("send", to="ann")
    agent = Harness(Script(ask("send", to="ann"), mailer.release, repeat), [send], guard)
    await agent.run()

    session = await agent.runner.session_service.get_session(app_name="shop", user_id="first", session_id="chat")
    assert session.state["receipt"] == "sent to ann" and LATE in repeat.shown


async def test_a_tool_that_is_shared_or_copied_follows_the_app_that_calls_it(guard):
    def is_guarded() -> str:
        """Says whether it is guarded."""
        return str(unhang.current().id is not None)

    async def shown(tool, guard):
        call = ask(tool.name)
        await Harness(Script(call), [tool], guard).run()
        return call.shown

    tool = FunctionTool(is_guarded)
    assert [await shown(tool, guard), await shown(tool, None)] == ["True", "False"]
    twin = copy.copy(tool)
    twin.func = lambda: "twin"
    assert await shown(twin, guard) == "twin"
