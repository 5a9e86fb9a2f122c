"""What only the 2.x SDK can do, or get wrong."""

import asyncio
import json

import httpx2
import pytest
from mcp import Client, MCPError, types
from mcp.client.streamable_http import streamable_http_client
from mcp.server import Server

import unhang
from tests.mcp.session.clients import connect, text, verdict
from tests.support.waiting import aeventually
from unhang.mcp import guard_session
from unhang.mcp.client import connection
from unhang.mcp.results import Health

SAID = types.CallToolResult(content=[types.TextContent(type="text", text="said")])


def server(call_tool, list_tools=None):
    """One in this process."""

    async def no_tools(context, params):
        return types.ListToolsResult(tools=[])

    return Server("test", on_call_tool=call_tool, on_list_tools=list_tools or no_tools)


async def answer(context, params):
    return SAID


async def test_a_gateways_504_is_unknown_though_the_sdk_hides_the_status(unhang_http_stub, unhang_guard):
    class Gateway(httpx2.AsyncHTTPTransport):
        async def handle_async_request(self, request):
            response = await super().handle_async_request(request)
            if json.loads(request.content)["method"] != "tools/call":
                return response
            await response.aclose()
            return httpx2.Response(504)

    async with httpx2.AsyncClient(transport=Gateway()) as http:
        client = Client(streamable_http_client(unhang_http_stub.url, http_client=http))
        async with guard_session(client, unhang_guard) as session:
            assert verdict(await session.call_tool("write")) == ("unknown", "connection_lost")
            assert verdict(await session.call_tool("write")) == ("refused", "unsafe_repeat")
    assert len(unhang_http_stub.effects) == 1


async def test_a_servers_own_error_is_a_failure_even_with_the_code_of_a_lost_connection(unhang_guard):
    async def refuse(context, params):
        raise MCPError(-32000, "No such invoice")

    async with guard_session(Client(server(refuse)), unhang_guard) as session:
        with pytest.raises(MCPError, match="No such invoice"):
            await session.call_tool("pay")
    assert unhang_guard.events[-1].kind == "failed"


async def test_a_timeout_given_as_an_error_code_is_unknown(unhang_guard):
    async def give_up(context, params):
        raise MCPError(-32001, "The bank is slow")

    async with guard_session(Client(server(give_up)), unhang_guard) as session:
        result = await session.call_tool("pay")
    assert verdict(result) == ("unknown", "tool_timeout")
    assert "The bank is slow" in text(result)


async def test_a_question_from_the_server_and_its_answer_pass_through(unhang_guard):
    async def ask_first(context, params):
        return SAID if params.request_state else types.InputRequiredResult(request_state="asked")

    async with Client(server(ask_first)) as client:
        session = guard_session(client.session, unhang_guard)
        question = await session.call_tool("pay", allow_input_required=True)
        assert text(await session.call_tool("pay", request_state=question.request_state)) == "said"
        assert text(await guard_session(client, unhang_guard).call_tool("pay")) == "said"


async def test_annotations_are_found_on_later_pages_and_an_endless_listing_is_cut_off(unhang_guard):
    pages = []

    async def endless(context, params):
        pages.append(page := int((params and params.cursor) or 0))
        hints = types.ToolAnnotations(read_only_hint=True)
        tool = types.Tool(name=f"tool{page}", input_schema={"type": "object"}, annotations=hints)
        return types.ListToolsResult(tools=[tool], next_cursor=str(page + 1))

    async with guard_session(Client(server(answer, endless)), unhang_guard, budget=60) as session:
        await session.call_tool("tool7")
    assert (unhang_guard.events[-1].effect, len(pages)) == ("read", connection.MAX_PAGES)


async def test_a_listing_that_hangs_is_given_up_even_with_the_budget_off(unhang_guard, monkeypatch):
    async def never(context, params):
        await asyncio.Event().wait()

    async def refuse(context, params):
        return types.CallToolResult(content=[], is_error=True)

    monkeypatch.setattr(connection, "LISTING_SECONDS", 0.1)
    async with guard_session(Client(server(refuse, never)), unhang_guard, budget="off") as session:
        assert (await session.call_tool("pay")).is_error


async def test_annotations_that_change_are_picked_up(unhang_guard, monkeypatch):
    hints = types.ToolAnnotations(read_only_hint=True)

    async def listing(context, params):
        return types.ListToolsResult(tools=[types.Tool(name="pay", input_schema={"type": "object"}, annotations=hints)])

    async with guard_session(Client(server(answer, listing)), unhang_guard) as session, asyncio.timeout(30):
        await session.call_tool("pay")
        assert unhang_guard.events[-1].effect == "read"
        hints.read_only_hint = False
        monkeypatch.setattr(connection, "FRESH_SECONDS", 0)
        while unhang_guard.events[-1].effect != "write":
            await session.call_tool("pay")


async def test_a_late_result_of_another_run_stays_there_with_a_journal_on_disk(tmp_path):
    may_answer = asyncio.Event()

    async def slow(context, params):
        await may_answer.wait()
        return SAID

    guard = unhang.Guard(journal=tmp_path / "calls.db")
    async with guard, Client(server(slow)) as client:
        session = guard_session(client, guard, budget=30)
        with guard.agent("bot", run="alice"):
            assert verdict(await session.call_tool("pay", read_timeout_seconds=1)) == ("unknown", "deadline")
        may_answer.set()
        with guard.agent("bot", run="bob"):
            assert verdict(await session.call_tool("pay")) == ("refused", "unsafe_repeat")
        with guard.agent("bot", run="alice"):
            assert (await session.call_tool("pay")).content[0].text == "said"


async def test_a_warning_about_a_loop_follows_the_servers_own_content(unhang_guard):
    async with guard_session(Client(server(answer)), unhang_guard) as session, unhang_guard.agent("bot"):
        results = [await session.call_tool("look") for _ in range(12)]
    assert {result.content[0].text for result in results} == {"said"}
    assert (len(results[0].content), max(len(result.content) for result in results)) == (1, 2)


async def test_a_probe_that_gets_no_answer_is_given_up(unhang_stub, monkeypatch):
    monkeypatch.setattr(connection, "PROBE_SECONDS", 0.1)
    async with connect(unhang_stub) as session:
        frozen = asyncio.create_task(session.call_tool("freeze"))
        await aeventually(lambda: unhang_stub.effects)
        assert await asyncio.wait_for(connection.Connection.of(session).probe(), 20) is Health.SILENT
        frozen.cancel()
