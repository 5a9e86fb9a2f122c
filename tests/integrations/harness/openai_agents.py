import contextlib
import inspect

from agents import Agent, Runner, SQLiteSession, function_tool
from agents.mcp import MCPServer, MCPServerStdio, MCPServerStreamableHttp
from agents.testing.model import ModelStep, ScriptedModel, assistant_message, function_call

from unhang.integrations.openai_agents import guarded
from unhang.testing import HttpStub

from .base import BaseHarness

MAX_TURNS = 30


def scripted_model(script):
    def respond(call):
        results = [item for item in call.input if item.get("type") == "function_call_output"]
        schemas = [(one.name, one.description, one.params_json_schema) for one in call.tools]
        asks = script.reply({item["call_id"]: text_of(item["output"]) for item in results}, schemas)
        calls = [function_call(ask.tool, ask.arguments, call_id=ask.id) for ask in asks]
        return ModelStep(output=calls or [assistant_message("finished")])

    return ScriptedModel([ModelStep.respond(respond) for _ in range(MAX_TURNS)])


def text_of(output):
    return output if isinstance(output, str) else "\n".join(part.get("text", part["type"]) for part in output)


class Harness(BaseHarness):
    def build(self):
        self.sessions = {}
        tools = [function_tool(one) if inspect.isroutine(one) else one for one in self.tools]
        agent = Agent(
            name=self.name,
            model=scripted_model(self.script),
            tools=[one for one in tools if not isinstance(one, MCPServer)],
            mcp_servers=[one for one in tools if isinstance(one, MCPServer)],
            **self.options,
        )
        self.agent = guarded(agent, self.guard) if self.guard else agent

    async def run(self, session="first", stream=False):
        options = {"session": self.sessions.setdefault(session, SQLiteSession(session)), "max_turns": MAX_TURNS}
        if not stream:
            return (await Runner.run(self.agent, "go", **options)).final_output
        result = Runner.run_streamed(self.agent, "go", **options)
        async for _ in result.stream_events():
            pass
        return result.final_output

    def as_tool(self):
        return self.agent.as_tool(self.name, "Another agent.")

    @staticmethod
    @contextlib.asynccontextmanager
    async def mcp(stub, timeout=None):
        options = {"client_session_timeout_seconds": timeout} if timeout else {}
        options["cache_tools_list"] = True  # Otherwise each turn asks the server, and a dead one ends the run.
        if isinstance(stub, HttpStub):
            server = MCPServerStreamableHttp({"url": stub.url}, name="stub", **options)
        else:
            server = MCPServerStdio({"command": stub.command, "args": stub.args}, name="stub", **options)
        async with server:
            yield [server]
