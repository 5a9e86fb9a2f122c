"""Claude Agent SDK: in-process tools through the decorator, and an MCP server through the proxy.

ANTHROPIC_API_KEY=... python claude_agent.py MCP_SERVER_COMMAND...
"""

import asyncio
import sys
import time

from claude_agent_sdk import ClaudeAgentOptions, ResultMessage, create_sdk_mcp_server, query, tool

import unhang

guard = unhang.Guard()


def deliver(to: str, text: str) -> str:
    time.sleep(3)  # A slow mail server.
    return f"Sent to {to}."


@guard.tool(name="send_mail", budget=2)
def guarded_send(to: str, text: str) -> str:
    return deliver(to, text)


@tool("send_mail", "Sends a mail.", {"to": str, "text": str})
async def send_mail(arguments: dict) -> dict:
    outcome = await guard.acall("send_mail", guarded_send, arguments)
    return {"content": [{"type": "text", "text": outcome.for_model()}], "is_error": outcome.status != "ok"}


def options(command: list[str], budget: str = "50s") -> ClaudeAgentOptions:
    proxied = {"command": sys.executable, "args": ["-m", "unhang", "proxy", "--budget", budget, "--", *command]}
    return ClaudeAgentOptions(
        mcp_servers={"mail": create_sdk_mcp_server("mail", tools=[send_mail]), "shop": proxied},
        allowed_tools=["mcp__mail__send_mail"],
    )


async def main() -> None:
    async with guard.agent("mail-bot"):
        prompt = "Tell ann@example.com that her order has shipped."
        async for message in query(prompt=prompt, options=options(sys.argv[1:])):
            if isinstance(message, ResultMessage):
                print(message.result)


if __name__ == "__main__":
    asyncio.run(main())
