"""An adapter changes nothing else: each agent runs with and without one, and must do the same."""

import asyncio
import contextvars

import pytest

from tests.integrations.harness.base import Script, ask

tenant = contextvars.ContextVar("tenant")


def structured(order: int, tags: list[str] | None = None) -> dict:
    """Gives a record."""
    return {"order": order, "tags": tags}


def nothing() -> None:
    """Gives nothing."""


def raises(order: int) -> str:
    """Fails."""
    raise LookupError(f"no order {order}")


async def raises_async(order: int) -> str:
    """Fails."""
    raise LookupError(f"no order {order}")


def reads_the_context() -> str:
    """Names the tenant."""
    return tenant.get()


CASES = {
    "a structured result": (structured, "structured", {"order": "7"}),
    "no result": (nothing, "nothing", {}),
    "an exception": (raises, "raises", {"order": 7}),
    "an exception, async": (raises_async, "raises_async", {"order": 7}),
    "a missing argument": (structured, "structured", {}),
    "an unknown tool": (structured, "other", {}),
    "a context variable": (reads_the_context, "reads_the_context", {}),
}


@pytest.mark.parametrize(("tool", "name", "arguments"), CASES.values(), ids=CASES)
async def test_the_model_and_the_caller_see_the_same(harness, guard, tool, name, arguments):
    async def observe(guard):
        call = ask(name, **arguments)
        script = Script(call)
        try:
            ending = await harness(script, [tool], guard).run()
        except Exception as error:
            ending = repr(error)
        return ending, call.shown, script.schemas

    tenant.set("acme")
    assert await observe(guard) == await observe(None)


async def test_a_tools_exception_is_recorded_as_failed(harness, guard):
    await asyncio.gather(harness(Script(ask("raises", order=7)), [raises], guard).run(), return_exceptions=True)
    assert "no order 7" in guard.first("failed").message


async def test_an_async_tool_stays_on_the_callers_loop(harness, guard):
    loops = []

    async def note() -> str:
        """Notes its loop."""
        loops.append(asyncio.get_running_loop())
        return "noted"

    await harness(Script(ask("note")), [note], guard).run()
    assert loops == [asyncio.get_running_loop()]


async def test_a_plain_tool_may_start_a_loop_of_its_own(harness, guard):
    def nested() -> str:
        """Runs a coroutine."""
        return asyncio.run(asyncio.sleep(0, "ran"))

    call = ask("nested")
    await harness(Script(call), [nested], guard).run()
    assert call.shown == "ran"


@pytest.mark.parametrize("framework", ["strands", "pydantic_ai", "adk"])  # The other two never await it.
async def test_a_coroutine_from_a_plain_tool_runs_on_the_callers_loop(harness, guard):
    home = asyncio.get_running_loop()

    async def where():
        return "home" if asyncio.get_running_loop() is home else "elsewhere"

    def looks_plain() -> str:
        """Returns a coroutine."""
        return where()

    call = ask("looks_plain")
    await harness(Script(call), [looks_plain], guard).run()
    assert call.shown == "home"
