"""A real process, with all five frameworks in it because each takes seconds to import."""

import subprocess

import pytest

from tests.support.cli import python
from tests.support.tools import ROOT

PROGRAM = """
    import asyncio
    from tests.integrations.harness import FRAMEWORKS, harness_for
    from tests.integrations.harness.base import Script, ask
    from tests.integrations.harness.mailer import Mailer
    from tests.integrations.harness.langchain import GO, thread
    from google.adk.agents.run_config import RunConfig, ToolThreadPoolConfig
    from unhang import Guard

    guard, mailer = Guard({"defaults": {"budget": 2}}, "memory"), Mailer()

    def agent(framework, to, kind="def"):
        return harness_for(framework)(Script(ask("send", to=to)), [mailer.tool(kind)], guard)

    async def main(agents):
        pool = RunConfig(tool_thread_pool_config=ToolThreadPoolConfig())
        await asyncio.gather(*(one.run() for one in agents), agent("adk", "pool").send(run_config=pool))

    asyncio.run(main([agent(name, f"{name} {kind}", kind) for name in FRAMEWORKS for kind in ("def", "async def")]))
    agent("strands", "plain call").agent()("go")
    agent("langchain", "invoke").agent.invoke(GO, thread())
    print(len(mailer.sent), "hung")
"""


@pytest.mark.timeout(300)
def test_the_process_exits_with_tools_still_hanging():
    done = subprocess.run(python(PROGRAM), cwd=ROOT, capture_output=True, text=True, timeout=280)
    assert (done.returncode, done.stdout) == (0, "13 hung\n"), done.stderr
