import contextlib
from typing import Any

from google.adk.agents import LlmAgent, RunConfig
from google.adk.agents.run_config import StreamingMode
from google.adk.apps import App
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import InMemoryRunner
from google.adk.tools.agent_tool import AgentTool
from google.adk.tools.mcp_tool import McpToolset, StdioConnectionParams, StreamableHTTPConnectionParams
from google.genai import types
from mcp import StdioServerParameters

from unhang.integrations.adk import GuardPlugin
from unhang.testing import HttpStub

from .base import BaseHarness

GO = types.Part(text="go")


class ScriptedModel(BaseLlm):
    script: Any
    model: str = "scripted"

    async def generate_content_async(self, llm_request, stream=False):
        parts = [part for content in llm_request.contents for part in content.parts or ()]
        responses = [part.function_response for part in parts if part.function_response]
        asks = self.script.reply({one.id: text_of(one.response) for one in responses}, llm_request.config.tools)
        calls = [types.Part(function_call=types.FunctionCall(name=a.tool, args=a.arguments, id=a.id)) for a in asks]
        yield LlmResponse(content=types.Content(role="model", parts=calls or [types.Part(text="finished")]))


def text_of(response):
    return "\n".join(map(str, response.values()))


class Harness(BaseHarness):
    DELEGATION_ARGUMENT = "request"

    def build(self):
        self.agent = LlmAgent(name=self.name, model=ScriptedModel(script=self.script), tools=self.tools, **self.options)
        plugins = [GuardPlugin(self.guard)] if self.guard else []
        self.runner = InMemoryRunner(app=App(name="shop", root_agent=self.agent, plugins=plugins))
        self.runner.auto_create_session = True

    async def send(self, part=GO, user="first", **options):
        """Every user's session has the same id, as ADK allows."""
        message = types.Content(role="user", parts=[part])
        events = self.runner.run_async(user_id=user, session_id="chat", new_message=message, **options)
        return [event async for event in events]

    async def run(self, session="first", stream=False):
        config = RunConfig(streaming_mode=StreamingMode.SSE if stream else StreamingMode.NONE)
        return (await self.send(user=session, run_config=config))[-1].content.parts[0].text

    def as_tool(self):
        return AgentTool(self.agent)

    @staticmethod
    @contextlib.asynccontextmanager
    async def mcp(stub, timeout=None):
        if isinstance(stub, HttpStub):
            connection = StreamableHTTPConnectionParams(
                url=stub.url, **({"sse_read_timeout": timeout} if timeout else {})
            )
        else:
            server = StdioServerParameters(command=stub.command, args=stub.args)
            connection = StdioConnectionParams(server_params=server, **({"timeout": timeout} if timeout else {}))
        toolset = McpToolset(connection_params=connection)
        try:
            yield [toolset]
        finally:
            await toolset.close()
