import contextlib
import inspect
from typing import Any

from fastmcp import Client
from fastmcp.client.transports import StdioTransport
from langchain.agents import create_agent
from langchain.mcp import MCPAdapter
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.checkpoint.memory import InMemorySaver

from unhang.integrations.langchain import GuardMiddleware
from unhang.testing import HttpStub

from .base import BaseHarness

GO = {"messages": [{"role": "user", "content": "go"}]}


class ScriptedModel(BaseChatModel):
    script: Any
    _llm_type = "scripted"

    def bind_tools(self, tools, **kwargs):
        return self.bind(schemas=[convert_to_openai_tool(one) for one in tools])

    def _generate(self, messages, stop=None, run_manager=None, schemas=None, **kwargs):
        results = {one.tool_call_id: str(one.text) for one in messages if isinstance(one, ToolMessage)}
        calls = [{"name": ask.tool, "args": ask.arguments, "id": ask.id} for ask in self.script.reply(results, schemas)]
        return ChatResult(
            generations=[ChatGeneration(message=AIMessage("" if calls else "finished", tool_calls=calls))]
        )


def thread(session="first"):
    return {"configurable": {"thread_id": session}}


class Harness(BaseHarness):
    def build(self):
        options = {"checkpointer": InMemorySaver(), **self.options}
        self.agent = create_agent(
            ScriptedModel(script=self.script),
            [tool(one) if inspect.isroutine(one) else one for one in self.tools],
            middleware=([GuardMiddleware(self.guard)] if self.guard else []) + options.pop("middleware", []),
            name=self.name,
            **options,
        )

    async def run(self, session="first", stream=False):
        if stream:
            states = [state async for state in self.agent.astream(GO, thread(session), stream_mode="values")]
            return states[-1]["messages"][-1].text
        return (await self.agent.ainvoke(GO, thread(session)))["messages"][-1].text

    def as_tool(self):
        @tool(self.name)
        async def delegate(input: str) -> str:
            """Another agent."""
            return (await self.agent.ainvoke(GO))["messages"][-1].text

        return delegate

    @staticmethod
    @contextlib.asynccontextmanager
    async def mcp(stub, timeout=None):
        target = stub.url if isinstance(stub, HttpStub) else StdioTransport(stub.command, stub.args, keep_alive=False)
        async with MCPAdapter(Client(target, timeout=timeout) if timeout else target) as adapter:
            yield await adapter.list_tools()
