"""The traps of the 1.x SDK. `test_sdk1` runs this file in that SDK's environment."""

import asyncio

import httpx
from mcp import ClientSession
from mcp.client.streamable_http import streamable_http_client

from tests.mcp.session.clients import connect, text, verdict
from tests.support.waiting import aeventually
from unhang.mcp import guard_session
from unhang.mcp.client import sdk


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


async def test_a_cancel_that_cannot_be_sent_is_dropped(unhang_stub, monkeypatch):
    monkeypatch.setattr(sdk, "CANCEL_SECONDS", 0.1)
    async with connect(unhang_stub) as session:
        call = asyncio.create_task(sdk.sdk_for(session).call_tool(session, "silent", None, {}))
        await aeventually(lambda: unhang_stub.effects)
        # Stands in for a server that has stopped reading.
        monkeypatch.setattr(session, "send_notification", lambda _: asyncio.Event().wait())
        call.cancel()
        await asyncio.wait([call], timeout=20)
        assert call.cancelled()
