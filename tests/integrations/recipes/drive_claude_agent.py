"""Calls the Claude Agent SDK recipe's two servers with an MCP client, in place of the SDK's own loop.

That loop is a separate program, which needs the network. Prints what a model would be shown, and the effects.
"""

import asyncio
import json
import sys

from mcp import ClientSession, StdioServerParameters, stdio_client
from mcp.shared.memory import create_connected_server_and_client_session

from examples import claude_agent
from tests.integrations.harness.mailer import Mailer

mailer = Mailer()
claude_agent.deliver = lambda to, text: mailer.tool()(to)


async def main():
    servers = claude_agent.options(sys.argv[1:], "2s").mcp_servers
    results = []
    async with create_connected_server_and_client_session(servers["mail"]["instance"]) as session:
        for _ in range(2):
            results.append(await session.call_tool("send_mail", {"to": "ann", "text": "hi"}))
            mailer.release()
    async with stdio_client(StdioServerParameters(**servers["shop"])) as streams, ClientSession(*streams) as session:
        await session.initialize()
        results += [await session.call_tool("silent", {"text": "pay"}) for _ in range(2)]
    print(json.dumps({"shown": [result.content[0].text for result in results], "sent": mailer.sent}))


asyncio.run(main())
