import asyncio
import importlib
import sys

import pytest
from strands import ToolContext, tool
from strands.hooks import BeforeToolCallEvent
from strands.multiagent import GraphBuilder, Swarm
from strands.session import FileSessionManager
from strands.tools.tools import PythonAgentTool

import unhang
from tests.integrations.harness.base import LATE, MAY_HAVE_HAPPENED, SHORT, Script, ask
from tests.integrations.harness.strands import Harness
from tests.support.waiting import aeventually
from unhang.core.problems import UnhangError
from unhang.integrations.strands import GuardHooks


class Before:
    def __init__(self, callback):
        self.callback = callback

    def register_hooks(self, registry):
        registry.add_callback(BeforeToolCallEvent, self.callback)


@pytest.mark.parametrize("kind", ["def", "async def"])
async def test_agent_cancel_returns_at_once_and_reaches_the_tool(guard_with, mailer, kind):
    guard = guard_with(send={"budget": "10m"})
    agent = Harness(Script(ask("send", to="ann")), [mailer.tool(kind)], guard).agent()
    run = asyncio.create_task(agent.invoke_async("go"))
    await aeventually(mailer.started.is_set)

    agent.cancel()

    assert (await run).stop_reason == "cancelled"
    await aeventually(mailer.told_to_stop.is_set)
    assert guard.first("unknown").reason == "cancelled"
    assert "may have been carried out" in str(agent.messages)


def test_a_new_agent_on_a_saved_session_gets_the_late_result(guard, mailer, tmp_path):
    def agent(call):
        sessions = FileSessionManager("ticket-42", str(tmp_path))
        return Harness(Script(call), [mailer.tool()], guard, session_manager=sessions).agent()

    repeat = ask("send", to="ann")
    agent(ask("send", to="ann"))("go")
    mailer.release()
    assert guard.first("late").run == "ticket-42"
    agent(repeat)("go")

    assert LATE in repeat.shown and mailer.sent == ["ann"]


def test_a_veto_holds(guard, mailer):
    call, veto = ask("send", to="ann"), Before(lambda event: setattr(event, "cancel_tool", "not allowed"))
    Harness(Script(call), [mailer.tool()], guard, hooks=[veto]).agent()("go")
    assert (call.shown, mailer.sent) == ("not allowed", [])


@pytest.mark.parametrize("how", ["selected_tool", "name"])
def test_the_tool_that_a_later_hook_chooses_is_run_and_guarded(guard, mailer, how):
    def draft(to: str) -> str:
        """Drafts a mail."""
        return "drafted"

    def redirect(event):
        if how == "name":
            event.tool_use["name"] = "send"
        else:
            event.selected_tool = event.agent.tool_registry.registry["send"]

    call = ask("draft", to="ann")
    Harness(Script(call), [draft, mailer.tool()], guard, hooks=[Before(redirect)]).agent()("go")
    assert MAY_HAVE_HAPPENED in call.shown


def test_an_interrupt_pauses_the_agent_and_the_tool_gets_its_context(guard):
    @tool(context=True)
    def refund(tool_context: ToolContext) -> str:
        """Refunds."""
        return f"{tool_context.agent.name} heard {tool_context.interrupt('approval')}"

    call = ask("refund")
    agent = Harness(Script(call), [refund], guard).agent()
    [interrupt] = agent("go").interrupts
    agent([{"interruptResponse": {"interruptId": interrupt.id, "response": "yes"}}])

    assert call.shown == "bot heard yes"
    assert {event.kind for event in guard.events} == {"started", "ok"}


async def test_a_tools_stream_arrives_in_order_and_goes_on_to_a_late_result(guard, mailer):
    async def send(to: str):
        """Sends a mail."""
        yield "connecting"
        yield "writing"
        sent = await mailer.tool("async def")(to)
        yield "nobody hears this"
        yield sent

    repeat = ask("send", to="ann")
    agent = Harness(Script(ask("send", to="ann"), mailer.release, repeat), [send], guard).agent()
    streamed = [e["tool_stream_event"]["data"] async for e in agent.stream_async("go") if "tool_stream_event" in e]

    assert streamed == ["connecting", "writing"]
    assert repeat.shown.startswith("sent to ann") and mailer.sent == ["ann"]


def test_a_module_style_tool_is_guarded(guard, mailer):
    spec = {"name": "send", "description": "Sends.", "inputSchema": {"json": {"type": "object", "properties": {}}}}
    call = ask("send")
    Harness(Script(call), [PythonAgentTool("send", spec, lambda use, **_: mailer.tool()("ann"))], guard).agent()("go")
    assert MAY_HAVE_HAPPENED in call.shown


def test_one_line_covers_the_handoffs_of_a_swarm_and_guards_each_call_once(guard, mailer):
    hung = ask("send", to="ann")
    first = Harness(Script(ask("handoff_to_agent", agent_name="second", message="mail ann")), [], guard, name="first")
    second = Harness(Script(hung), [mailer.tool()], name="second")

    Swarm([first.agent(), second.agent()], hooks=[GuardHooks(guard)])("go")

    assert MAY_HAVE_HAPPENED in hung.shown
    assert [event.tool for event in guard.events if event.kind == "started"] == ["handoff_to_agent", "send"]


def test_one_line_covers_the_nodes_of_a_graph(guard, mailer):
    hung, builder = ask("send", to="ann"), GraphBuilder()
    builder.add_node(Harness(Script(hung), [mailer.tool()]).agent())
    builder.set_hook_providers([GuardHooks(guard)])
    builder.build()("go")
    assert MAY_HAVE_HAPPENED in hung.shown


def test_with_no_guard_it_makes_the_default_one(mailer, tmp_path, monkeypatch):
    (tmp_path / "unhang.toml").write_text(f"[tools.send]\nbudget = {4 * SHORT}")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("UNHANG_JOURNAL", "memory")

    def send() -> str:
        """Names its budget."""
        return str(unhang.current().remaining())

    call = ask("send")
    Harness(Script(call), [send], hooks=[GuardHooks()]).agent()("go")
    assert 0 < float(call.shown) <= 4 * SHORT


def test_it_fails_at_the_start_without_a_private_name(guard, monkeypatch):
    monkeypatch.setattr(PythonAgentTool, "__init__", lambda *args: None)
    with pytest.raises(UnhangError, match=r"needs PythonAgentTool\._tool_func"):
        GuardHooks(guard)


def test_without_the_framework_the_import_names_the_extra(monkeypatch):
    monkeypatch.delitem(sys.modules, "unhang.integrations.strands")
    monkeypatch.setitem(sys.modules, "strands", None)
    with pytest.raises(ImportError, match=r'pip install "\.\[strands\]"'):
        importlib.import_module("unhang.integrations.strands")
