"""Visits servers with the official Python SDK, 1.x or 2.x, and prints all that they answered.

Its input is a JSON list of visits: each has a `command` or a `url`, and the `calls` to make.
"""

import asyncio
import contextlib
import json
import os
import sys

import mcp
from mcp import types
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client


async def sample(context, params):
    return types.CreateMessageResult(role="assistant", model="none", content=types.TextContent(type="text", text="hm"))


async def elicit(context, params):
    return types.ElicitResult(action="accept", content={"name": "A"})


@contextlib.asynccontextmanager
async def connect(visit):
    callbacks = {"sampling_callback": sample, "elicitation_callback": elicit}
    server = visit.get("url")
    if not server:
        server = mcp.StdioServerParameters(command=visit["command"][0], args=visit["command"][1:], env=dict(os.environ))
    if hasattr(mcp, "Client"):
        async with mcp.Client(server, **callbacks) as client:
            yield client, [client.protocol_version, plain(client.server_capabilities)]
    else:
        transport = streamable_http_client(server) if "url" in visit else stdio_client(server)
        async with transport as streams, mcp.ClientSession(*streams[:2], **callbacks) as session:
            yield session, plain(await session.initialize())


def plain(model):
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


async def answer(awaitable):
    try:
        return plain(await awaitable)
    except Exception as error:
        return {"raised": type(error).__name__, "text": str(error)}


async def run(visit):
    async with connect(visit) as (client, handshake):
        answers = {"handshake": handshake, "calls": [], "progress": []}

        async def note_progress(done, total, message):
            answers["progress"].append(done)

        for name, arguments in visit["calls"]:
            answers["calls"].append(await answer(client.call_tool(name, arguments, progress_callback=note_progress)))
        for listing in "tools", "prompts", "resources":
            answers[listing] = await answer(getattr(client, f"list_{listing}")())
        return answers


print(json.dumps([asyncio.run(run(visit)) for visit in json.load(sys.stdin)]))
