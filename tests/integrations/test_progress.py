"""A framework's own way to report progress restarts the budget, and still reaches the framework."""

import asyncio
import time
from dataclasses import dataclass

import pytest

from tests.integrations.harness import harness_for
from tests.integrations.harness.base import MAY_HAVE_HAPPENED, SHORT, Script, ask

BUDGET, PAUSE, PAGES = 3 * SHORT, SHORT / 3, 12


@pytest.mark.parametrize("way", ["runtime", "get_stream_writer"])
async def test_langgraphs_stream_writer(guard_with, way):
    from langchain.tools import ToolRuntime
    from langgraph.config import get_stream_writer

    from tests.integrations.harness.langchain import GO, thread

    def export(runtime: ToolRuntime) -> str:
        """Exports."""
        write = runtime.stream_writer if way == "runtime" else get_stream_writer()
        for page in range(PAGES):
            time.sleep(PAUSE)
            write(f"page {page}")
        return "exported"

    call, guard = ask("export"), guard_with(export={"budget": BUDGET, "max_budget": 60})
    agent = harness_for("langchain")(Script(call), [export], guard).agent
    chunks = [chunk async for chunk in agent.astream(GO, thread(), stream_mode="custom")]
    assert call.shown == "exported" and chunks == [f"page {page}" for page in range(PAGES)]


async def test_progress_ends_at_the_max_budget(guard_with, mailer):
    from langgraph.config import get_stream_writer

    def export() -> str:
        """Never ends."""
        while not mailer.released.wait(0.01):
            get_stream_writer()("still at it")

    call, guard = ask("export"), guard_with(export={"budget": SHORT, "max_budget": 2 * SHORT})
    await harness_for("langchain")(Script(call), [export], guard).run()
    assert MAY_HAVE_HAPPENED in call.shown


async def test_pydantic_ais_events(guard_with):
    from pydantic_ai import RunContext
    from pydantic_ai.messages import CustomEvent

    @dataclass(kw_only=True)
    class Page(CustomEvent):
        number: int

    async def export(context: RunContext) -> str:
        for page in range(PAGES):
            await asyncio.sleep(PAUSE)
            await context.emit(Page(number=page))
        return "exported"

    async def hear(_, events):
        heard.extend([event.number async for event in events if isinstance(event, Page)])

    heard, call, guard = [], ask("export"), guard_with(export={"budget": BUDGET, "max_budget": 60})
    await harness_for("pydantic_ai")(Script(call), [export], guard).agent.run("go", event_stream_handler=hear)
    assert call.shown == "exported" and heard == list(range(PAGES))
