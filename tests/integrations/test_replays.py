"""A framework delivers one call again, after a pause, an error or a crash. It has one effect."""

import shutil
import signal
import subprocess
import sys

import pytest
from google.adk.apps import App, ResumabilityConfig
from google.adk.runners import InMemoryRunner
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, RetryPolicy, interrupt

from tests.integrations.harness import harness_for
from tests.integrations.harness.base import NOT_STARTED, Ask, Script, ask
from tests.integrations.harness.langchain import thread
from tests.support.tools import ROOT
from unhang.integrations.adk import GuardPlugin
from unhang.integrations.langchain import GuardMiddleware


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    def pay(cents: int) -> str:
        """Pays."""
        paid.append(cents)
        return f"receipt {len(paid)}"

    return pay


@pytest.fixture
def saver(tmp_path):
    with SqliteSaver.from_conn_string(str(tmp_path / "graph.db")) as saver:
        yield saver


def tool_node(guard, *tools):
    return ToolNode([tool(one) for one in tools], wrap_tool_call=GuardMiddleware(guard).wrap_tool_call)


def graph_of(node, saver=None, **options):
    return StateGraph(MessagesState).add_node("tools", node, **options).add_edge(START, "tools").compile(saver)


def asking_for(*names):
    calls = [{"name": name, "args": {"cents": 5}, "id": f"call_{n}"} for n, name in enumerate(names)]
    return {"messages": [AIMessage("", tool_calls=calls)]}


def test_a_write_beside_a_tool_that_interrupts_is_not_done_again_when_the_graph_resumes(guard, saver, pay, paid):
    def confirm(cents: int) -> str:
        """Asks a person twice."""
        return f"{interrupt('Sure?')}, {interrupt('Really?')}"

    graph = graph_of(tool_node(guard, pay, confirm), saver)
    graph.invoke(asking_for("pay", "confirm"), thread())
    graph.invoke(Command(resume="yes"), thread())
    receipt, confirmation = graph.invoke(Command(resume="really"), thread())["messages"][1:]

    assert (receipt.content, receipt.tool_call_id, confirmation.content) == ("receipt 1", "call_0", "yes, really")
    assert paid == [5]


def test_nor_when_the_node_is_retried(guard, pay, paid):
    failures = [ConnectionRefusedError()]

    def notify(cents: int) -> str:
        """Fails once."""
        if failures:
            raise failures.pop()
        return "notified"

    graph = graph_of(tool_node(guard, pay, notify), retry_policy=RetryPolicy(initial_interval=0, jitter=False))
    messages = graph.invoke(asking_for("pay", "notify"))["messages"]
    assert [one.content for one in messages[1:]] == ["receipt 1", "notified"] and paid == [5]


def test_a_read_is_made_afresh(guard_with, saver, pay):
    def confirm(cents: int) -> str:
        """Asks a person."""
        return interrupt("Sure?")

    graph = graph_of(tool_node(guard_with(pay={"effect": "read"}), pay, confirm), saver)
    graph.invoke(asking_for("pay", "confirm"), thread())
    assert graph.invoke(Command(resume="yes"), thread())["messages"][1].content == "receipt 2"


def test_a_loop_inside_one_node_replays_nothing(guard, saver, pay, paid):
    def loop(state):
        messages = []
        for _ in range(2):
            messages += asking_for("pay")["messages"]
            messages += tool_node(guard, pay).invoke({"messages": messages})["messages"]

    graph_of(loop, saver).invoke({"messages": []}, thread())
    assert paid == [5, 5]


async def test_a_model_that_numbers_every_call_alike_replays_nothing(framework, harness, guard, pay, paid):
    def asked():
        return Ask("pay", {"cents": 5}, "call_0")

    # These two reject an id that they have already met in a conversation, with or without a guard.
    again = [] if framework in ("openai_agents", "strands") else [asked(), None, asked()]
    agent = harness(Script(asked(), *again, None, asked()), [pay], guard)
    for session in ("first", "first", "second") if again else ("first", "second"):
        await agent.run(session)
    assert len(paid) == (4 if again else 2)


@pytest.mark.parametrize(
    ("moment", "told"),
    [("before the tool", "receipt 4711"), ("in the tool", NOT_STARTED), ("before the checkpoint", "receipt 4711")],
)
def test_a_graph_whose_worker_was_killed_pays_once_however_often_it_is_resumed(tmp_path, moment, told):
    def work(moment):
        command = [sys.executable, ROOT / "tests/integrations/recipes/graph_worker.py", tmp_path, moment]
        return subprocess.run(command, capture_output=True, text=True, timeout=100)

    killed = work(moment)
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    shutil.copytree(tmp_path, saved := tmp_path / "saved", ignore=shutil.ignore_patterns("journal*", "ledger", "saved"))
    for _ in range(2 if moment == "before the checkpoint" else 1):
        for file in tmp_path.glob("graph.db*"):
            file.unlink()
        shutil.copytree(saved, tmp_path, dirs_exist_ok=True)
        resumed = work("never")
        assert told in resumed.stdout, resumed.stderr
    assert (tmp_path / "ledger").read_text() == "5\n"


async def test_a_resumed_adk_invocation_does_not_pay_again(guard, pay, paid):
    def runner():
        resumable = ResumabilityConfig(is_resumable=True)
        app = App(name="shop", root_agent=bot.agent, plugins=[GuardPlugin(guard)], resumability_config=resumable)
        return InMemoryRunner(app=app)

    def note_what_a_crash_would_leave(tool_context, **_):
        saved.append(list(tool_context.session.events))

    saved, call = [], ask("pay", cents=5)
    bot = harness_for("adk")(Script(call), [pay], after_tool_callback=note_what_a_crash_would_leave)
    bot.runner = runner()
    bot.runner.auto_create_session = True
    await bot.send()

    restarted, call.shown = runner(), None
    session = await restarted.session_service.create_session(app_name="shop", user_id="first", session_id="chat")
    for event in saved[0]:
        await restarted.session_service.append_event(session, event)
    async for _ in restarted.run_async(user_id="first", session_id="chat", invocation_id=event.invocation_id):
        pass

    assert len(saved) == 2 and call.shown == "receipt 1" and paid == [5]
