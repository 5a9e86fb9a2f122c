"""Runs the blocks in docs/frameworks.md, which leave out the model, the tool and the guard."""

import re

import fastmcp
import pytest
from agents import Runner
from google.adk.runners import InMemoryRunner

from tests.integrations.harness import adk, langchain, openai_agents, pydantic_ai, strands
from tests.integrations.harness.base import Script, ask
from tests.support.tools import ROOT

SECTIONS = {
    "Strands": (strands.ScriptedModel, lambda made: made["agent"].invoke_async("go")),
    "OpenAI Agents": (openai_agents.scripted_model, lambda made: Runner.run(made["agent"], "go")),
    "LangChain": (
        lambda script: langchain.ScriptedModel(script=script),
        lambda made: made["agent"].ainvoke(langchain.GO),
    ),
    "Pydantic AI": (pydantic_ai.scripted_model, lambda made: made["agent"].run("go")),
    "Google ADK": (
        lambda script: adk.ScriptedModel(script=script),
        lambda made: InMemoryRunner(app=made["app"]).run_debug("go", quiet=True),
    ),
}


def send_mail(to: str) -> str:
    """Sends a mail."""
    return "sent"


def run_blocks(title, **made):
    [section] = [part for part in (ROOT / "docs/frameworks.md").read_text().split("\n## ") if part.startswith(title)]
    for block in re.findall(r"```python\n(.*?)```", section, re.S):
        exec(block, made)
    return made


@pytest.mark.parametrize("title", SECTIONS)
async def test_the_one_line_guards_the_tool(title, guard):
    make_model, run = SECTIONS[title]
    made = run_blocks(title, model=make_model(Script(ask("send_mail", to="ann"))), send_mail=send_mail, guard=guard)

    await run(made)

    assert [(event.tool, event.kind) for event in guard.events] == [("send_mail", "started"), ("send_mail", "ok")]


async def test_a_servers_client_is_a_run(guard):
    made = run_blocks("Inside an MCP server", send_mail=send_mail, guard=guard)
    async with fastmcp.Client(made["server"]) as client:
        await client.call_tool("send_mail", {"to": "ann"})
    assert guard.first("ok").agent == "mcp-client"
