"""Strands issue 4403: an MCP server goes silent, and the agent waits for ever. One line ends that.

    pip install ".[strands]"
    python strands_4403.py

It needs no model and no network. To see it as it was reported, install strands-agents==1.52.0 and mcp==1.29.0.
"""

import contextlib
import importlib
import json
import logging
from importlib.metadata import version

from mcp import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client
from strands import Agent
from strands.models import Model
from strands.tools.mcp import MCPClient

import unhang
from unhang.integrations.strands import GuardHooks
from unhang.testing import HttpStub, StdioStub, assert_returns

READ_TIMEOUT, BUDGET, PATIENCE = 1, 1.5, 5


class OneCall(Model):
    """Calls the tool that goes silent, and then says what it was told."""

    async def stream(self, messages, *args, **kwargs):
        result = messages[-1]["content"][0].get("toolResult")
        yield {"messageStart": {"role": "assistant"}}
        if result:
            yield {"contentBlockDelta": {"delta": {"text": result["content"][0]["text"]}}}
        else:
            yield {"contentBlockStart": {"start": {"toolUse": {"name": "stall", "toolUseId": "1"}}}}
            yield {"contentBlockDelta": {"delta": {"toolUse": {"input": json.dumps({"text": "pay"})}}}}
        yield {"contentBlockStop": {}}
        yield {"messageStop": {"stopReason": "end_turn" if result else "tool_use"}}

    def get_config(self):
        return {}

    def update_config(self, **config):
        pass

    def structured_output(self, *args, **kwargs):
        raise NotImplementedError


@contextlib.contextmanager
def over_http():
    httpx = importlib.import_module("httpx" if version("mcp").startswith("1.") else "httpx2")
    timeout = httpx.Timeout(30, read=READ_TIMEOUT)
    with HttpStub() as stub:
        yield lambda: streamable_http_client(stub.url, http_client=httpx.AsyncClient(timeout=timeout))


@contextlib.contextmanager
def over_stdio():
    with StdioStub() as stub:
        yield lambda: stdio_client(StdioServerParameters(command=stub.command, args=stub.args))


def show(title, tools, hooks):
    agent = Agent(model=OneCall(), tools=tools, hooks=hooks, callback_handler=None)
    try:
        answer = assert_returns(lambda: agent.invoke_async("Pay the invoice."), within=PATIENCE)
    except AssertionError as error:
        print(f"== {title}: HANGS\n{error}\n")
    else:
        print(f"== {title}: comes back\nThe model was told: {answer}")


def main():
    logging.disable()  # The SDKs log long tracebacks of what the model is told anyway.
    print(f"strands-agents {version('strands-agents')}, mcp {version('mcp')}\n")
    for name, serve in (("HTTP", over_http), ("stdio", over_stdio)):
        guard = unhang.Guard({"defaults": {"budget": BUDGET, "grace": 0}}, journal="memory")
        with serve() as transport, MCPClient(transport) as client, guard:
            tools = client.list_tools_sync()
            show(f"{name}, alone", tools, hooks=[])
            show(f"{name}, with unhang", tools, hooks=[GuardHooks(guard)])  # The one line.


if __name__ == "__main__":
    main()
