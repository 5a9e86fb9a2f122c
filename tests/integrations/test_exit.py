"""A real process, with all five frameworks in it because each takes seconds to import."""

import subprocess

import pytest

from tests.support.cli import python
from tests.support.tools import ROOT

PROGRAM = """
    import asyncio, os, signal, time
    from tests.integrations.harness import FRAMEWORKS, harness_for
    from tests.integrations.harness.base import Script, ask
    from tests.integrations.harness.mailer import Mailer
    from tests.integrations.harness.langchain import GO, thread
    from google.adk.agents.run_config import RunConfig, ToolThreadPoolConfig
    from agents import Runner
    from tests.support.waiting import eventually
    from unhang import Guard, current

    guard, mailer = Guard({"defaults": {"budget": 1}}, "memory"), Mailer()

    def agent(framework, to, kind="def"):
        return harness_for(framework)(Script(ask("send", to=to)), [mailer.tool(kind)], guard)

    async def main(agents):
        pool = RunConfig(tool_thread_pool_config=ToolThreadPoolConfig())
        await asyncio.gather(*(one.run() for one in agents), agent("adk", "pool").send(run_config=pool))

    asyncio.run(main([agent(name, f"{name} {kind}", kind) for name in FRAMEWORKS for kind in ("def", "async def")]))
    agent("strands", "plain call").agent()("go")
    agent("langchain", "invoke").agent.invoke(GO, thread())
    print(len(mailer.sent), "hung")

    def press_ctrl_c(to: str) -> str:
        "Hangs."
        current().on_cancel(lambda: stopped.append(to))
        time.sleep(0.2)  # Lets the main thread get from starting its pool to waiting for it.
        os.kill(os.getpid(), signal.SIGINT)
        mailer.released.wait()

    signal.signal(signal.SIGINT, signal.default_int_handler)
    patient, stopped = Guard({"defaults": {"budget": "1h"}}, "memory"), []
    for name, calls, start in [
        ("strands", 1, lambda harness: harness.agent()("go")),
        ("langchain", 1, lambda harness: harness.agent.invoke(GO, thread())),
        ("langchain", 2, lambda harness: harness.agent.invoke(GO, thread())),
        ("pydantic_ai", 1, lambda harness: harness.agent.run_sync("go")),
        ("openai_agents", 1, lambda harness: Runner.run_sync(harness.agent, "go")),
    ]:
        asks = [ask("press_ctrl_c", to=f"{name} {calls}"), ask("send", to="parallel")][:calls]
        try:
            start(harness_for(name)(Script(asks), [press_ctrl_c, mailer.tool()], patient))
        except KeyboardInterrupt:
            eventually(lambda: f"{name} {calls}" in stopped)
    print(len(stopped), "interrupted")
"""


@pytest.mark.timeout(300)
def test_ctrl_c_reaches_the_tool_and_the_process_exits_with_tools_still_hanging():
    done = subprocess.run(python(PROGRAM), cwd=ROOT, capture_output=True, text=True, timeout=280)
    assert (done.returncode, done.stdout) == (0, "13 hung\n5 interrupted\n"), done.stderr
