"""Observe mode, through each framework's real loop."""

import asyncio
import threading
import time

import pytest

from tests.integrations.harness.base import SHORT, Script, WatchedGuard, ask
from unhang.testing import HttpStub


@pytest.fixture
def observer():
    with WatchedGuard({"defaults": {"mode": "observe", "budget": SHORT / 3}}) as guard:
        yield guard


def slow() -> str:
    """Outlasts its budget."""
    time.sleep(SHORT / 2)
    return "done"


async def slow_async() -> str:
    """Outlasts its budget."""
    await asyncio.sleep(SHORT / 2)
    return "done"


def times_out() -> str:
    """Gets no answer."""
    raise TimeoutError("no answer from the bank")


def says_it_timed_out() -> str:
    """Gets no answer."""
    return "Error: the request timed out"


def where() -> str:
    """Names the kind of its thread."""
    return threading.current_thread().name.rstrip("0123456789_-")


@pytest.mark.parametrize(
    ("tool", "times"), [(slow, 2), (slow_async, 2), (times_out, 2), (says_it_timed_out, 2), (where, 7)]
)
async def test_under_observation_the_model_and_the_caller_see_what_they_would_with_no_guard(
    harness, observer, tool, times
):
    async def seen(guard):
        calls = [ask(tool.__name__) for _ in range(times)]
        [ending] = await asyncio.gather(harness(Script(*calls), [tool], guard).run(), return_exceptions=True)
        return repr(ending), [call.shown for call in calls]

    assert await seen(observer) == await seen(None)
    assert observer.calls(tool=tool.__name__)


async def test_under_observation_a_repeat_runs_and_is_recorded_as_one_that_would_be_refused(harness, observer):
    await harness(Script(ask("says_it_timed_out"), ask("says_it_timed_out")), [says_it_timed_out], observer).run()
    calls = sorted(observer.calls(), key=lambda call: call.started)
    assert [(call.status, call.would_refuse) for call in calls] == [("unknown", None), ("unknown", "unsafe_repeat")]


@pytest.fixture(scope="module")
def stub():
    with HttpStub() as stub:
        yield stub


async def test_under_observation_an_mcp_servers_error_is_left_as_it_is(harness, observer, stub):
    observed, alone = (ask("fail", text="upstream request timed out") for _ in range(2))
    async with harness.mcp(stub) as tools:
        await harness(Script(observed), tools, observer).run()
        await harness(Script(alone), tools).run()
    assert observed.shown == alone.shown
    assert observer.calls()[0].status == "unknown"
