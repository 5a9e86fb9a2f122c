"""The pytest fixtures. Every pytest run loads this file, so each fixture imports only what it uses, when it does."""

from __future__ import annotations

from collections.abc import Iterator

import pytest

from unhang import testing


@pytest.fixture
def unhang_stub() -> Iterator[testing.StdioStub]:
    """An MCP server that hangs on request, for a client to start with its `command` and `args`."""
    with testing.StdioStub() as stub:
        yield stub


@pytest.fixture
def unhang_http_stub() -> Iterator[testing.HttpStub]:
    """An MCP server that hangs on request, serving Streamable HTTP at its `url`."""
    with testing.HttpStub() as stub:
        yield stub


@pytest.fixture
def unhang_tool() -> Iterator[testing.HangingTool]:
    """A tool, `write` or `awrite`, that records its effect and then hangs until `release()`."""
    with testing.HangingTool() as tool:
        yield tool


@pytest.fixture
def unhang_clock() -> testing.MovableClock:
    """The clock of `unhang_guard`. `advance("1h")` moves it."""
    return testing.MovableClock()


@pytest.fixture
def unhang_guard(unhang_clock: testing.MovableClock) -> Iterator[testing.RecordingGuard]:
    """A guard in memory that keeps its `events` and `alerts`. It reads no config file and alerts nobody."""
    guard = testing.RecordingGuard(clock=unhang_clock)
    yield guard
    guard.close(wait=0)
