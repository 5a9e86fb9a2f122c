"""A server on the official 2.x SDK, which speaks both eras. Its tools have the names that the conformance suite calls.

It serves stdio, or with the argument `http` a free port on loopback.
"""

import asyncio
import socket
import sys
from typing import Annotated

import mcp_types as types
import uvicorn
from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from pydantic import BaseModel, Field

app = MCPServer("fixtures", log_level="CRITICAL")


class Person(BaseModel):
    name: str


@app.tool(description="Answers with text.")
def test_simple_text() -> str:
    return "This is a simple text response for testing."


@app.tool(description="Fails.")
def test_error_handling() -> str:
    raise ValueError("it went wrong")


@app.tool(description="Reports its progress.")
async def test_tool_with_progress(ctx: Context) -> str:
    for done in 0, 50, 100:
        await ctx.report_progress(done, 100)
        await asyncio.sleep(0.02)
    return "done"


@app.tool(description="Has an argument that goes into a header too.")
def route(region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})]) -> str:
    return region


@app.tool(description="Asks a person, in the stateless way.")
def test_input_required_result_elicitation(ctx: Context) -> str | types.InputRequiredResult:
    if "user_name" in (ctx.input_responses or {}):
        return "Hello!"
    question = types.ElicitRequestFormParams(message="Your name?", requested_schema=Person.model_json_schema())
    return types.InputRequiredResult(input_requests={"user_name": types.ElicitRequest(params=question)})


@app.tool(description="Tells subscribers that the tools have changed.")
async def test_trigger_tool_change(ctx: Context) -> str:
    await ctx.notify_tools_changed()
    return "told"


@app.resource("test://static-text", description="A text.", mime_type="text/plain")
def static_text() -> str:
    return "This is the content of the static text resource."


@app.prompt(description="A prompt.")
def test_simple_prompt() -> str:
    return "This is a simple prompt for testing."


if sys.argv[1:] == ["http"]:
    listening = socket.create_server(("127.0.0.1", 0))
    print(f"http://127.0.0.1:{listening.getsockname()[1]}/mcp", flush=True)
    config = uvicorn.Config(app.streamable_http_app(), log_level="error", timeout_graceful_shutdown=1)
    uvicorn.Server(config).run([listening])
else:
    app.run()
