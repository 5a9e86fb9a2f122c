"""CrewAI: its own tools through the decorator, and an MCP server through the proxy.

python crewai_crew.py MODEL MCP_SERVER_COMMAND...
"""

import sys
import time

from crewai import Agent, Crew, Task
from crewai.mcp import MCPServerStdio
from crewai.tools import tool

import unhang

guard = unhang.Guard()


def deliver(to: str, text: str) -> str:
    time.sleep(3)  # A slow mail server.
    return f"Sent to {to}."


@guard.tool(name="send_mail", budget=2)
def guarded_send(to: str, text: str) -> str:
    return deliver(to, text)


@tool("send_mail")
def send_mail(to: str, text: str) -> str:
    """Sends a mail."""
    # As text and not as an exception, which CrewAI would present as a failure.
    return guard.call("send_mail", guarded_send, {"to": to, "text": text}).for_model()


def proxied(command: list[str], budget: str = "25s") -> MCPServerStdio:
    """Keep the budget under 30 s. At that point CrewAI gives up by itself and sends the call again."""
    return MCPServerStdio(command=sys.executable, args=["-m", "unhang", "proxy", "--budget", budget, "--", *command])


def run(llm, server: MCPServerStdio, prompt: str) -> str:
    # A cached "no result" would hide the late result from the repeat.
    clerk = Agent(
        role="Clerk", goal="Help.", backstory="A clerk.", llm=llm, tools=[send_mail], mcps=[server], cache=False
    )
    task = Task(description=prompt, expected_output="A report.", agent=clerk)
    with guard.agent("clerk"):
        return Crew(agents=[clerk], tasks=[task]).kickoff().raw


if __name__ == "__main__":
    print(run(sys.argv[1], proxied(sys.argv[2:]), "Tell ann@example.com that her order has shipped."))
