"""A worker that runs or resumes a LangGraph agent, and dies where it is told to: `graph_worker.py DIRECTORY MOMENT`."""

import os
import signal
import sys
from pathlib import Path

from langchain.agents import create_agent
from langchain.agents.middleware import wrap_tool_call
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.sqlite import SqliteSaver

import unhang
from unhang.integrations.langchain import GuardMiddleware

directory, moment = Path(sys.argv[1]), sys.argv[2]
thread = {"configurable": {"thread_id": "order-7"}}


def die_if(now):
    if moment == now:
        os.kill(os.getpid(), signal.SIGKILL)


class PaysOnce(BaseChatModel):
    """Asks for one payment, and then says what it was told."""

    _llm_type = "scripted"

    def bind_tools(self, tools, **kwargs):
        return self

    def _generate(self, messages, *args, **kwargs):
        pay = AIMessage("", tool_calls=[{"name": "pay", "args": {"cents": 5}, "id": "call_0"}])
        answer = AIMessage(messages[-1].text) if isinstance(messages[-1], ToolMessage) else pay
        return ChatResult(generations=[ChatGeneration(message=answer)])


def pay(cents: int) -> str:
    """Pays."""
    with (directory / "ledger").open("a") as ledger:
        ledger.write(f"{cents}\n")
    die_if("in the tool")
    return "receipt 4711"


@wrap_tool_call
def outside_the_guard(request, handler):
    die_if("before the tool")
    result = handler(request)
    die_if("before the checkpoint")
    return result


with SqliteSaver.from_conn_string(str(directory / "graph.db")) as saver:
    guard = unhang.Guard({}, str(directory / "journal.db"))
    agent = create_agent(PaysOnce(), [pay], middleware=[outside_the_guard, GuardMiddleware(guard)], checkpointer=saver)
    question = None if moment == "never" else {"messages": [{"role": "user", "content": "Pay."}]}
    print(agent.invoke(question, thread, durability="sync")["messages"][-1].text)
