import asyncio
import threading

import pytest
from langchain.agents.middleware import AgentMiddleware, HumanInTheLoopMiddleware, ToolRetryMiddleware, wrap_tool_call
from langchain.tools import ToolRuntime
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.tools import BaseTool, StructuredTool, ToolException, tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, interrupt

from tests.integrations.harness.base import LATE, MAY_HAVE_HAPPENED, NOT_STARTED, Script, ask
from tests.integrations.harness.langchain import GO, Harness, thread
from unhang.core.problems import UnhangError
from unhang.integrations.langchain import GuardMiddleware


def test_invoke_gets_the_late_result_too(guard, mailer):
    first, repeat = ask("send", to="ann"), ask("send", to="ann")
    Harness(Script(first, mailer.release, repeat), [mailer.tool()], guard).agent.invoke(GO, thread())
    assert MAY_HAVE_HAPPENED in first.shown and LATE in repeat.shown
    assert mailer.sent == ["ann"]


@pytest.mark.parametrize("method", ["invoke", "ainvoke"])
async def test_a_tool_node_is_guarded_and_its_error_handler_hides_no_timeout(guard, mailer, method):
    @tool
    def charge() -> str:
        """Charges."""
        raise TimeoutError

    guarding = GuardMiddleware(guard)
    node = ToolNode(
        [tool(mailer.tool()), charge],
        handle_tool_errors=True,
        wrap_tool_call=guarding.wrap_tool_call,
        awrap_tool_call=guarding.awrap_tool_call,
    )
    graph = StateGraph(MessagesState).add_node("tools", node).add_edge(START, "tools").compile()
    calls = [{"name": "send", "args": {"to": "ann"}, "id": "1"}, {"name": "charge", "args": {}, "id": "2"}]

    state = getattr(graph, method)({"messages": [AIMessage("", tool_calls=calls)]})

    messages = (await state if method == "ainvoke" else state)["messages"][1:]
    assert [(one.status, MAY_HAVE_HAPPENED in one.content) for one in messages] == [("error", True)] * 2


def test_with_no_thread_a_late_result_stays_in_its_invocation(guard, mailer):
    strangers, repeat = ask("send", to="ann"), ask("send", to="bob")
    script = Script(ask("send", to="ann"), None, strangers, ask("send", to="bob"), mailer.release, repeat)
    agent = Harness(script, [mailer.tool()], guard, checkpointer=None).agent
    shared = [HumanMessage("an example"), AIMessage("its answer"), HumanMessage("go")]

    agent.invoke({"messages": shared})
    agent.invoke({"messages": shared})

    assert NOT_STARTED in strangers.shown and LATE in repeat.shown
    assert mailer.sent == ["ann", "bob"]


def test_two_users_whose_answers_come_from_one_cache_are_two_runs(guard, mailer):
    guarding = GuardMiddleware(guard)
    graph = StateGraph(MessagesState).add_edge(START, "tools")
    graph = graph.add_node("tools", ToolNode([tool(mailer.tool())], wrap_tool_call=guarding.wrap_tool_call)).compile()
    cached = AIMessage("", id="cached", tool_calls=[{"name": "send", "args": {"to": "ann"}, "id": "1"}])

    graph.invoke({"messages": [HumanMessage("go"), cached]})
    mailer.release()

    assert NOT_STARTED in graph.invoke({"messages": [HumanMessage("go"), cached]})["messages"][-1].content


@pytest.mark.parametrize("handling", [True, "Sorry.", lambda error: "Sorry."], ids=["true", "text", "function"])
def test_a_tools_own_error_handler_hides_no_timeout_and_is_otherwise_obeyed(guard, handling):
    def charge(card: str) -> str:
        """Charges."""
        raise ToolException("Sorry.") from TimeoutError() if card == "slow" else None

    slow, declined = ask("charge", card="slow"), ask("charge", card="declined")
    tools = [StructuredTool.from_function(charge, handle_tool_error=handling)]
    Harness(Script(slow, declined), tools, guard).agent.invoke(GO, thread())
    assert MAY_HAVE_HAPPENED in slow.shown and declined.shown == "Sorry."


def test_one_line_covers_a_sub_agent_that_a_plain_tool_invokes(guard, mailer):
    hung = ask("send", to="ann")
    helper = Harness(Script(hung), [mailer.tool()], name="helper", checkpointer=None).agent

    def delegate() -> str:
        """Another agent."""
        return helper.invoke(GO)["messages"][-1].text

    Harness(Script(ask("delegate")), [delegate], guard).agent.invoke(GO, thread())
    assert MAY_HAVE_HAPPENED in hung.shown


def test_a_second_middleware_adds_no_second_guard(guard):
    class Another(GuardMiddleware):
        pass

    ping = StructuredTool.from_function(lambda: "pong", name="ping", description="Pings.")
    Harness(Script(ask("ping")), [ping], guard, middleware=[Another(guard)]).agent.invoke(GO, thread())
    assert [event.kind for event in guard.events] == ["started", "ok"]


def test_a_late_command_is_readdressed_and_the_runtime_is_no_part_of_the_identity(guard, mailer):
    def send(to: str, runtime: ToolRuntime) -> Command:
        """Sends a mail."""
        answer = ToolMessage(mailer.tool()(to), tool_call_id=runtime.tool_call_id)
        return Command(update={"messages": [*runtime.state["messages"], answer]})

    other, first, repeat = ask("other"), ask("send", to="ann"), ask("send", to="ann")
    Harness(Script(other, first, mailer.release, repeat), [send], guard).agent.invoke(GO, thread())

    assert LATE not in other.shown
    assert MAY_HAVE_HAPPENED in first.shown
    assert repeat.shown.startswith("sent to ann") and LATE in repeat.shown
    assert guard.first("late").args == {"to": "ann"}


async def test_an_interrupt_pauses_the_graph_and_is_no_failure(guard):
    def refund() -> str:
        """Refunds."""
        return f"heard {interrupt('approve?')}"

    call = ask("refund")
    agent = Harness(Script(call), [refund], guard).agent
    assert (await agent.ainvoke(GO, thread()))["__interrupt__"][0].value == "approve?"
    await agent.ainvoke(Command(resume="yes"), thread())

    assert call.shown == "heard yes"
    assert {event.kind for event in guard.events} == {"started", "ok"}


def test_a_handoff_through_the_parent_graph_works(guard, mailer):
    def transfer(runtime: ToolRuntime) -> Command:
        """Hands off."""
        answer = ToolMessage("handed off", tool_call_id=runtime.tool_call_id)
        return Command(goto="second", graph=Command.PARENT, update={"messages": [*runtime.state["messages"], answer]})

    hung = ask("send", to="ann")
    graph = StateGraph(MessagesState).add_edge(START, "first")
    graph.add_node("first", Harness(Script(ask("transfer")), [transfer], guard, name="first").agent)
    graph.add_node("second", Harness(Script(hung), [mailer.tool()], guard, name="second").agent)
    graph.compile().invoke(GO, thread())

    assert MAY_HAVE_HAPPENED in hung.shown
    assert guard.first("unknown").agent == "second"


def test_an_approval_holds(guard, mailer):
    approval = HumanInTheLoopMiddleware({"send": True})
    agent = Harness(Script(ask("send", to="ann")), [mailer.tool()], guard, middleware=[approval]).agent
    assert agent.invoke(GO, thread())["__interrupt__"]
    agent.invoke(Command(resume={"decisions": [{"type": "reject"}]}), thread())
    assert mailer.sent == []


async def test_other_middleware_stays_on_the_callers_loop_and_can_veto(guard, mailer):
    class Veto(AgentMiddleware):
        async def awrap_tool_call(self, request, handler):
            return ToolMessage(f"vetoed on {id(asyncio.get_running_loop())}", tool_call_id=request.tool_call["id"])

    call = ask("send", to="ann")
    await Harness(Script(call), [mailer.tool()], guard, middleware=[Veto()]).run()
    assert (call.shown, mailer.sent) == (f"vetoed on {id(asyncio.get_running_loop())}", [])


def test_retry_middleware_cannot_repeat_a_write_that_timed_out(guard):
    charges = []

    def charge() -> str:
        """Charges."""
        charges.append(1)
        raise TimeoutError

    retry = ToolRetryMiddleware(max_retries=2, initial_delay=0)
    Harness(Script(ask("charge")), [charge], guard, middleware=[retry]).agent.invoke(GO, thread())
    assert charges == [1]


@pytest.mark.parametrize("registered", [[], [tool("send", description="Drafts.")(lambda to: to)]], ids=["new", "swap"])
def test_a_tool_that_a_later_middleware_supplies_is_guarded_once(guard, mailer, registered):
    supply = wrap_tool_call(lambda request, handler: handler(request.override(tool=tool(mailer.tool()))), name="Supply")
    call = ask("send", to="ann")
    Harness(Script(call), registered, guard, middleware=[supply]).agent.invoke(GO, thread())
    assert MAY_HAVE_HAPPENED in call.shown
    assert [event.kind for event in guard.events] == ["started", "unknown"]


def test_a_tool_that_a_later_middleware_invokes_by_itself_is_guarded(guard, mailer):
    direct = wrap_tool_call(lambda request, handler: request.tool.invoke({"to": "ann"}), name="Direct")
    call = ask("send", to="ann")
    Harness(Script(call), [mailer.tool()], guard, middleware=[direct]).agent.invoke(GO, thread())
    assert MAY_HAVE_HAPPENED in call.shown


def test_it_fails_at_the_start_without_a_private_name(guard, monkeypatch):
    monkeypatch.setattr("unhang.integrations.langchain.ToolNode", type("ToolNode", (), {}))
    with pytest.raises(UnhangError, match=r"needs ToolNode\._execute_tool_sync"):
        GuardMiddleware(guard)


def test_a_schema_with_no_properties_works(guard):
    ping = StructuredTool(name="ping", description="Pings.", args_schema={"type": "object"}, func=lambda: "pong")
    call = ask("ping")
    Harness(Script(call), [ping], guard).agent.invoke(GO, thread())
    assert call.shown == "pong"


async def test_a_tool_class_with_only_run_gets_the_guards_thread(guard):
    class Where(BaseTool):
        name: str = "where"
        description: str = "Names its thread."

        def _run(self) -> str:
            return threading.current_thread().name

    call = ask("where")
    await Harness(Script(call), [Where()], guard).run()
    assert call.shown.startswith("unhang")
