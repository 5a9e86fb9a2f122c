"""The traps of the 1.x SDK. `test_sdk1` runs this file in that SDK's environment."""

import httpx
from mcp import ClientSession
from mcp.client.streamable_http import streamable_http_client

from tests.mcp.session.clients import text, verdict
from unhang.mcp import guard_session


async def test_a_stream_that_outlasts_the_http_read_timeout_does_not_hang(unhang_http_stub, unhang_guard):
    """The SDK drops the error, and the call would wait for ever."""
    async with (
        httpx.AsyncClient(timeout=2) as http,
        streamable_http_client(unhang_http_stub.url, http_client=http) as (read, write, _),
        guard_session(ClientSession(read, write), unhang_guard, budget=3) as session,
    ):
        await session.initialize()
        assert verdict(await session.call_tool("stall")) == ("unknown", "deadline")
        assert text(await session.call_tool("echo", {"text": "a"})) == "a"
