import contextlib
import json

from fastmcp.client.transports import StdioTransport
from pydantic_ai import Agent, Tool
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.messages import ModelResponse, RetryPromptPart, TextPart, ToolCallPart, ToolReturnPart
from pydantic_ai.models.function import DeltaToolCall, FunctionModel
from pydantic_ai.toolsets import AbstractToolset

from unhang.integrations.pydantic_ai import GuardCapability
from unhang.testing import HttpStub

from .base import BaseHarness


def scripted_model(script):
    def next_asks(messages, info):
        parts = [part for message in messages for part in message.parts]
        results = {p.tool_call_id: text_of(p.content) for p in parts if isinstance(p, ToolReturnPart | RetryPromptPart)}
        return script.reply(results, [(t.name, t.description, t.parameters_json_schema) for t in info.function_tools])

    async def respond(messages, info):
        calls = [ToolCallPart(ask.tool, ask.arguments, ask.id) for ask in next_asks(messages, info)]
        return ModelResponse(parts=calls or [TextPart("finished")])

    async def stream(messages, info):
        asks = enumerate(next_asks(messages, info))
        yield {n: DeltaToolCall(a.tool, json.dumps(a.arguments), tool_call_id=a.id) for n, a in asks} or "finished"

    return FunctionModel(respond, stream_function=stream)


def text_of(content):
    return "\n".join(map(str, content)) if isinstance(content, list) else str(content)


class Harness(BaseHarness):
    def build(self):
        self.sessions = {}
        options = dict(self.options)
        self.agent = Agent(
            scripted_model(self.script),
            name=self.name,
            tools=[one for one in self.tools if not isinstance(one, AbstractToolset)],
            toolsets=[one for one in self.tools if isinstance(one, AbstractToolset)],
            capabilities=([GuardCapability(self.guard)] if self.guard else []) + options.pop("capabilities", []),
            **options,
        )

    async def run(self, session="first", stream=False):
        history = self.sessions.get(session)
        if stream:
            async with self.agent.run_stream("go", message_history=history) as result:
                output = await result.get_output()
        else:
            result = await self.agent.run("go", message_history=history)
            output = result.output
        self.sessions[session] = result.all_messages()
        return output

    def as_tool(self):
        async def delegate(input: str) -> str:
            """Another agent."""
            return (await self.agent.run(input)).output

        return Tool(delegate, name=self.name)

    @staticmethod
    @contextlib.asynccontextmanager
    async def mcp(stub, timeout=None):
        target = stub.url if isinstance(stub, HttpStub) else StdioTransport(stub.command, stub.args, keep_alive=False)
        async with MCPToolset(target, **({"read_timeout": timeout} if timeout else {})) as toolset:
            yield [toolset]
