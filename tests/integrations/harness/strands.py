import contextlib
import json
from datetime import timedelta
from types import FunctionType, MethodType

from mcp import StdioServerParameters, stdio_client
from strands import Agent, tool
from strands.models import Model
from strands.tools.mcp import MCPClient

from unhang.integrations.strands import GuardHooks
from unhang.testing import HttpStub

from .base import BaseHarness


class ScriptedModel(Model):
    def __init__(self, script):
        self.script = script

    def update_config(self, **config):
        pass

    def get_config(self):
        return {}

    def structured_output(self, *args, **kwargs):
        raise NotImplementedError

    async def stream(self, messages, tool_specs=None, *args, **kwargs):
        results = [block["toolResult"] for message in messages for block in message["content"] if "toolResult" in block]
        texts = {one["toolUseId"]: "\n".join(part.get("text", "") for part in one["content"]) for one in results}
        asks = self.script.reply(texts, tool_specs)
        yield {"messageStart": {"role": "assistant"}}
        for ask in asks:
            yield {"contentBlockStart": {"start": {"toolUse": {"name": ask.tool, "toolUseId": ask.id}}}}
            yield {"contentBlockDelta": {"delta": {"toolUse": {"input": json.dumps(ask.arguments)}}}}
            yield {"contentBlockStop": {}}
        if not asks:
            yield {"contentBlockDelta": {"delta": {"text": "finished"}}}
            yield {"contentBlockStop": {}}
        yield {"messageStop": {"stopReason": "tool_use" if asks else "end_turn"}}


class Harness(BaseHarness):
    def build(self):
        self.sessions = {}

    def agent(self, session="first"):
        """A Strands agent is one conversation."""
        if session not in self.sessions:
            options = dict(self.options)
            self.sessions[session] = Agent(
                name=self.name,
                model=ScriptedModel(self.script),
                tools=[tool(one) if isinstance(one, FunctionType | MethodType) else one for one in self.tools],
                hooks=([GuardHooks(self.guard)] if self.guard else []) + options.pop("hooks", []),
                callback_handler=None,
                **options,
            )
        return self.sessions[session]

    async def run(self, session="first", stream=False):
        if stream:
            events = [event async for event in self.agent(session).stream_async("go")]
            return str(events[-1]["result"]).strip()
        return str(await self.agent(session).invoke_async("go")).strip()

    def as_tool(self):
        return self.agent().as_tool()

    @staticmethod
    @contextlib.asynccontextmanager
    async def mcp(stub, timeout=None):
        if isinstance(stub, HttpStub):
            client = MCPClient(url=stub.url)
        else:
            client = MCPClient(lambda: stdio_client(StdioServerParameters(command=stub.command, args=stub.args)))
        with client:
            tools = client.list_tools_sync()
            for one in tools:
                one.timeout = timeout and timedelta(seconds=timeout)
            yield tools
