"""What a harness must do about a tool that hangs. Each assertion ends in bounded time, whatever the harness does."""

import asyncio
import json
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Any, NoReturn, Protocol, TypeVar, overload

from unhang.mcp.stub.ledger import Entry
from unhang.testing.harness import Run

__tracebackhide__ = True

T = TypeVar("T")

DEFAULT_SECONDS = 10
START_SECONDS = 60
_POLL_SECONDS = 0.01


class Recorded(Protocol):
    """A stub or a hanging tool."""

    @property
    def effects(self) -> list[Entry]: ...
    @property
    def cancels(self) -> list[Entry]: ...


@overload
def assert_returns(harness: Callable[[], Awaitable[T]], *, within: float = ...) -> T: ...
@overload
def assert_returns(harness: Callable[[], T], *, within: float = ...) -> T: ...
def assert_returns(harness: Callable[[], object], *, within: float = DEFAULT_SECONDS) -> object:
    """Fails unless `harness()`, plain or async, gives control back within so many seconds.

    Returns what it returns, and raises what it raises.
    """
    run = Run(harness)
    if not run.finished.wait(within):
        _fail(run, f"The harness did not give control back within {within:g} s.")
    run.let_process_exit()  # It may have come back by leaving a thread stuck.
    if run.error is not None:
        raise run.error
    return run.value


def assert_cancel_reaches(
    harness: Callable[[], object],
    tool: Recorded,
    *,
    cancel: Callable[[], object] | None = None,
    within: float = DEFAULT_SECONDS,
) -> None:
    """Runs `harness()` until it waits on a write of `tool`, then calls `cancel()`, or else cancels its task.

    Fails unless, within so many seconds of that, the harness gives control back and the tool is told to stop.
    """
    calls, cancels = len(tool.effects), len(tool.cancels)
    run = Run(harness)
    if not _wait(lambda: run.finished.is_set() or len(tool.effects) > calls, START_SECONDS):
        _fail(run, f"The harness called no write of the tool within {START_SECONDS} s.")
    if run.finished.is_set():
        raise AssertionError("The harness ended before it was cancelled. Have it wait on the tool.") from run.error
    if cancel is None and not run.is_async:
        raise TypeError("A plain function has no task to cancel. Pass the harness's own way to do it as `cancel=`.")

    deadline = time.monotonic() + within
    if cancel:
        assert_returns(cancel, within=within)
    else:
        run.cancel_task()
    if not run.finished.wait(deadline - time.monotonic()):
        _fail(run, f"The harness did not give control back within {within:g} s of the cancel.")
    if not _wait(lambda: len(tool.cancels) > cancels, deadline - time.monotonic()):
        _fail(run, f"The harness gave control back, but the cancel did not reach the tool within {within:g} s.")


def assert_not_repeated(harness: Callable[[], object], tool: Recorded, *, within: float = DEFAULT_SECONDS) -> Any:
    """As `assert_returns`, and fails unless `tool` carried out a write, and none of its writes twice."""
    earlier = len(tool.effects)
    try:
        value = assert_returns(harness, within=within)
    finally:
        # A harness that retries and then gives up, or hangs, has still repeated the write: that is the news.
        _check_for_repeats(tool.effects[earlier:])
    if len(tool.effects) == earlier:
        raise AssertionError("The tool carried out no write, so this proves nothing. Have the harness call it.")
    return value


def _check_for_repeats(effects: list[Entry]) -> None:
    counts = Counter(f"{each['tool']} {json.dumps(each['arguments'], sort_keys=True)}" for each in effects)
    for write, times in counts.items():
        if times > 1:
            raise AssertionError(f"A write was carried out {times} times: {write}")


def _wait(check: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not check():
        if time.monotonic() > deadline:
            return False
        time.sleep(_POLL_SECONDS)
    return True


def _fail(run: Run, message: str) -> NoReturn:
    if asyncio._get_running_loop():
        message += " The test's own event loop stands still meanwhile: open sessions and clients inside the harness."
    if where := run.where():
        message += f" This is where it was stuck.\n\n{where}"
    run.abandon()
    raise AssertionError(message)
