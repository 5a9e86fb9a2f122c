"""Two clients of one server on the SDK's 1.x. Prints what each was told."""

import asyncio
import json

from mcp.server.fastmcp import Context, FastMCP
from mcp.shared.memory import create_connected_server_and_client_session as connect

import unhang

server, guard = FastMCP("shop"), unhang.Guard({}, "memory")
released, sent = asyncio.Event(), asyncio.Event()


@server.tool()
@guard.tool(budget=0.5)
async def send(to: str) -> str:
    await released.wait()
    sent.set()
    return f"sent to {to}"


@server.tool()
@guard.tool(budget=1, max_budget=60)
async def export(to: str, context: Context) -> str:
    for page in range(12):
        await asyncio.sleep(0.1)
        await context.report_progress(page)
    return "exported"


async def said(client, tool="send"):
    return (await client.call_tool(tool, {"to": "cy"})).content[0].text


async def main():
    async with connect(server) as ann, connect(server) as bob:
        first = await said(ann)
        released.set()
        await sent.wait()
        print(json.dumps([first, await said(bob), await said(ann), await said(bob, "export")]))


asyncio.run(main())
