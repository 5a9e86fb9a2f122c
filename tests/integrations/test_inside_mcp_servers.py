"""A plain `@guard.tool` in a real MCP server, with real clients."""

import asyncio
import contextlib
import json
import re
import socket
import subprocess
import threading

import fastmcp
import mcp
import pytest
import uvicorn
from fastmcp.server.auth.providers.jwt import StaticTokenVerifier
from mcp.server import MCPServer
from mcp.server.mcpserver import Context

from tests.integrations.harness.base import NOT_STARTED, SHORT
from tests.support.tools import ROOT, need
from tests.support.waiting import aeventually, eventually

SERVERS = {"sdk": (MCPServer, Context), "fastmcp": (fastmcp.FastMCP, fastmcp.Context)}


def server_with(kind, *tools, **options):
    server = SERVERS[kind][0]("shop", **options)
    for tool in tools:
        server.tool()(tool)
    return server


@contextlib.contextmanager
def over_http(server):
    app = server.streamable_http_app() if isinstance(server, MCPServer) else server.http_app()
    web = uvicorn.Server(uvicorn.Config(app, log_level="critical", timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=web.run, args=([listener],), daemon=True)
        thread.start()
        eventually(lambda: web.started)
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        finally:
            web.should_exit = True
            thread.join(20)


async def said(client, tool="send", **arguments):
    call = client.call_tool_mcp if isinstance(client, fastmcp.Client) else client.call_tool
    return "\n".join(block.text for block in (await call(tool, arguments)).content)


async def first_strangers_and_repeat(ann, bob, guard, mailer):
    async with ann, bob:
        first = await said(ann, to="cy")
        mailer.release()
        await aeventually(lambda: any(event.kind == "late" for event in guard.events))
        return first, await said(bob, to="cy"), await said(ann, to="cy")


def check(told, mailer):
    first, strangers, repeat = told
    assert "may have been carried out" in first
    assert NOT_STARTED in strangers and "sent to" not in strangers
    assert repeat == "sent to cy" and mailer.sent == ["cy"]


@pytest.mark.parametrize("form", ["def", "async def"])
@pytest.mark.parametrize("mode", ["auto", "legacy"])
@pytest.mark.parametrize("kind", SERVERS)
async def test_a_late_result_goes_to_its_own_client_and_to_no_other(guard, mailer, kind, mode, form):
    server = server_with(kind, guard.tool(mailer.tool(form)))
    ann, bob = ((mcp.Client if kind == "sdk" else fastmcp.Client)(server, mode=mode) for _ in range(2))
    with guard.agent("server", run="all of it"):
        check(await first_strangers_and_repeat(ann, bob, guard, mailer), mailer)


@pytest.mark.parametrize("kind", SERVERS)
async def test_over_http_a_session_is_a_run(guard, mailer, kind):
    with over_http(server_with(kind, guard.tool(mailer.tool()))) as url:
        ann, bob = (mcp.Client(url, mode="legacy") for _ in range(2))
        check(await first_strangers_and_repeat(ann, bob, guard, mailer), mailer)


async def test_with_no_sessions_a_user_who_signed_in_is_a_run(guard, mailer):
    tokens = {f"token-of-{user}": {"client_id": "one app", "sub": user} for user in ("ann", "bob")}
    with over_http(server_with("fastmcp", guard.tool(mailer.tool()), auth=StaticTokenVerifier(tokens))) as url:
        ann, bob = (fastmcp.Client(url, auth=token) for token in tokens)
        check(await first_strangers_and_repeat(ann, bob, guard, mailer), mailer)
    assert "token-of" not in repr(guard.events)


@pytest.mark.parametrize("kind", SERVERS)
async def test_with_neither_nobody_gets_the_result_and_it_is_still_not_repeated(guard, mailer, kind):
    with over_http(server_with(kind, guard.tool(mailer.tool()))) as url:
        _, *repeats = await first_strangers_and_repeat(mcp.Client(url), mcp.Client(url), guard, mailer)
    assert all(NOT_STARTED in text and "sent to" not in text for text in repeats) and mailer.sent == ["cy"]


async def test_a_block_inside_the_tool_names_the_run(guard):
    def look_up(ticket: str) -> str:
        with guard.agent("desk", run=ticket):
            return guard.call("look_up", lambda: "packed").value

    async with mcp.Client(server_with("sdk", look_up)) as client:
        assert await said(client, "look_up", ticket="ticket-42") == "packed"
    assert guard.first("ok").run == "ticket-42"


async def test_an_unnamed_block_inside_the_tool_does_not_fall_back_on_one_around_the_server(guard):
    def look_up() -> str:
        with guard.agent("desk"):
            return guard.call("look_up", lambda: "packed").value

    server = server_with("sdk", look_up)
    async with guard.agent("server", run="all of it"), mcp.Client(server) as ann, mcp.Client(server) as bob:
        assert [await said(client, "look_up") for client in (ann, bob)] == ["packed"] * 2
    assert len({event.run for event in guard.events}) == 2


async def test_a_tools_own_error_stays_hidden(guard):
    @guard.tool
    def look_up() -> str:
        raise LookupError("table orders is locked")

    async with mcp.Client(server_with("sdk", look_up)) as client:
        assert await said(client, "look_up") == "Error executing tool look_up"


@pytest.mark.parametrize("kind", SERVERS)
async def test_reported_progress_restarts_the_budget_and_reaches_the_client(guard, kind):
    @guard.tool(budget=3 * SHORT, max_budget=60)
    async def export(context: SERVERS[kind][1]) -> str:
        for page in range(12):
            await asyncio.sleep(SHORT / 3)
            await context.report_progress(page, 12, message="a page")
        return "exported"

    async def hear(*progress):
        heard.append(progress)

    heard = []
    client = (mcp.Client if kind == "sdk" else fastmcp.Client)(server_with(kind, export))
    async with client:
        result = await (
            client.call_tool("export", progress_callback=hear)
            if kind == "sdk"
            else client.call_tool("export", progress_handler=hear)
        )
    assert result.content[0].text == "exported" and heard[0] == (0, 12, "a page")


def test_the_sdks_1x_is_covered_too():
    program = ROOT / "tests/integrations/recipes/serve_with_mcp1.py"
    done = subprocess.run([need("mcp1/bin/python"), program], capture_output=True, text=True, timeout=100)
    assert done.returncode == 0, done.stderr
    first, strangers, repeat, exported = json.loads(done.stdout)
    assert "may have been carried out" in first and NOT_STARTED in strangers and repeat == "sent to cy"
    assert exported == "exported"


@pytest.mark.parametrize("kind", SERVERS)
async def test_a_job_is_told_of_and_fetched_by_its_own_client_alone(guard, mailer, kind):
    @guard.tool
    def look_up() -> str:
        return "packed"

    def peek(call_id: str) -> str:
        return guard.result(call_id).value

    server = server_with(kind, guard.tool(mailer.tool(), background="10m"), look_up, peek, guard.result_tool())
    ann, bob = ((mcp.Client if kind == "sdk" else fastmcp.Client)(server) for _ in range(2))
    async with ann, bob:
        handle = re.search(r'call_id "(\w+)"', await said(ann, to="cy"))[1]
        mailer.release()
        await aeventually(lambda: any(event.kind == "late" for event in guard.events))
        for client in (bob, ann):
            told = [await said(client, "look_up")]
            told += [await said(client, tool, call_id=handle) for tool in ("unhang_result", "peek")]
            assert ["sent to cy" in text for text in told] == [client is ann] * 3
