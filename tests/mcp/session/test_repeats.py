"""A write sent through a guarded session is never repeated blind, and its result goes to nobody else."""

import asyncio
from types import SimpleNamespace

from tests.mcp.session.clients import connect, outcome, script, seconds, text, verdict, wire
from tests.support.cli import python
from tests.support.waiting import aeventually
from unhang.mcp import guard_session
from unhang.testing import StdioStub


def happened(guard, kind):
    return aeventually(lambda: [event for event in guard.events if event.kind == kind])


async def time_out(session, stub, tool="late"):
    effects = len(stub.effects)
    result = await session.call_tool(tool, {"text": "a"}, read_timeout_seconds=seconds(1))
    assert verdict(result) == ("unknown", "deadline")
    await aeventually(lambda: len(stub.effects) > effects)


async def test_a_repeat_gets_the_late_result_whole(any_stub, kind, unhang_guard):
    async with connect(any_stub, kind) as client:
        session = guard_session(client, unhang_guard)
        await time_out(session, any_stub)
        await client.call_tool("release")
        await happened(unhang_guard, "late")
        result = await session.call_tool("late", {"text": "a"})

    assert (wire(result)["structuredContent"], wire(result)["isError"]) == ({"done": "a"}, False)
    assert result.content[0].text == "done: a"
    assert "late result" in result.content[1].text
    assert outcome(result)["late"]
    assert [entry["tool"] for entry in any_stub.effects] == ["late", "release"]


async def test_a_repeat_joins_the_call_in_flight_even_through_another_wrapper(unhang_stub, kind, unhang_guard):
    async with connect(unhang_stub, kind) as client:
        await time_out(guard_session(client, unhang_guard), unhang_stub)
        repeat = asyncio.create_task(guard_session(client, unhang_guard).call_tool("late", {"text": "a"}))
        await happened(unhang_guard, "joined")
        await client.call_tool("release")
        assert (await repeat).content[0].text == "done: a"
    assert [entry["tool"] for entry in unhang_stub.effects] == ["late", "release"]


async def test_two_servers_with_the_same_tool_share_nothing(unhang_stub, kind, unhang_guard):
    with StdioStub() as other_stub:
        async with connect(unhang_stub, kind) as staging, connect(other_stub, kind) as production:
            await time_out(guard_session(staging, unhang_guard), unhang_stub)
            await staging.call_tool("release")
            await happened(unhang_guard, "late")
            await time_out(guard_session(production, unhang_guard), other_stub)


async def test_a_session_is_told_of_its_own_late_result(unhang_stub, unhang_guard):
    async with connect(unhang_stub) as client:
        session = guard_session(client, unhang_guard)
        await time_out(session, unhang_stub)
        await client.call_tool("release")
        await happened(unhang_guard, "late")
        assert "done: a" in text(await session.call_tool("echo"))


async def test_a_session_that_takes_the_place_of_another_never_sees_its_result(unhang_stub, unhang_guard):
    async with connect(unhang_stub) as staging:
        await time_out(guard_session(staging, unhang_guard), unhang_stub)
        await staging.call_tool("release")
        await happened(unhang_guard, "late")
    with StdioStub() as other_stub:
        async with connect(other_stub) as production:
            result = await guard_session(production, unhang_guard).call_tool("late", {"text": "a"})
    assert outcome(result)["status"] == "refused"
    assert "done: a" not in text(result)


async def test_reconnecting_lets_no_repeat_through(unhang_stub, kind, unhang_guard):
    verdicts = []
    for _ in range(2):
        async with connect(unhang_stub, kind) as client:
            verdicts.append(verdict(await guard_session(client, unhang_guard).call_tool("crash")))
    assert verdicts == [("unknown", "connection_lost"), ("refused", "unsafe_repeat")]
    assert len(unhang_stub.effects) == 1


async def test_a_name_says_which_sessions_reach_the_same_server(unhang_http_stub, unhang_guard):
    async with connect(unhang_http_stub) as first, connect(unhang_http_stub) as second:
        await time_out(guard_session(first, unhang_guard, name="mail"), unhang_http_stub)
        repeat = await guard_session(second, unhang_guard, name="mail", budget=1).call_tool("late", {"text": "a"})
        assert outcome(repeat)["status"] != "ok"
        assert len(unhang_http_stub.effects) == 1
        await time_out(guard_session(second, unhang_guard, name="other"), unhang_http_stub)


async def test_a_timeout_that_the_server_reports_is_passed_on_and_blocks_its_repeats(unhang_stub, unhang_guard):
    async with connect(unhang_stub) as client:
        session = guard_session(client, unhang_guard)
        results = [await session.call_tool("fail", {"text": "upstream timed out"}) for _ in range(3)]
        ordinary = await session.call_tool("fail", {"text": 'column "timeout" does not exist'})

    assert [outcome(result)["reason"] for result in results] == ["tool_timeout", "unsafe_repeat", "unsafe_repeat"]
    assert results[0].content[0].text == "upstream timed out"
    assert "may have been carried out" in results[0].content[1].text
    assert (text(ordinary), ordinary.meta) == ('column "timeout" does not exist', None)


async def test_the_echo_of_our_own_cancel_does_not_lift_the_block(unhang_guard, tmp_path):
    """A 1.x server answers a cancelled call with an error, which proves nothing about the write."""
    server = script("""
        import asyncio, pathlib

        @app.tool()
        async def pay(stopped: str) -> str:
            try:
                await asyncio.Event().wait()
            finally:
                pathlib.Path(stopped).touch()
    """)
    stopped = tmp_path / "stopped"
    async with connect(server) as client:
        session = guard_session(client, unhang_guard, budget=1.5, grace=0)
        await session.call_tool("pay", {"stopped": str(stopped)})
        await aeventually(stopped.exists)
        await client.list_tools()
        assert verdict(await session.call_tool("pay", {"stopped": str(stopped)})) == ("refused", "unsafe_repeat")


async def test_a_keyed_write_is_sent_again_with_the_same_key(unhang_stub, unhang_guard):
    async with connect(unhang_stub) as client:
        session = guard_session(client, unhang_guard, budget=1, grace=0, key_arg="text")
        for sent in (1, 2):
            assert outcome(await session.call_tool("silent"))["safe_to_retry"]
            await aeventually(lambda sent=sent: len(unhang_stub.cancels) == sent)
    first, second = (entry["arguments"]["text"] for entry in unhang_stub.effects)
    assert first == second != ""


BREAKS_ITS_SCHEMA = """
    import json, sys
    tool = {"name": "pay", "inputSchema": {"type": "object"}, "outputSchema": {"type": "object"}}
    server = {"protocolVersion": "2025-11-25", "capabilities": {}, "serverInfo": {"name": "raw", "version": "1"}}
    results = {"initialize": server, "tools/list": {"tools": [tool]}, "tools/call": {"content": []}}
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": results[request["method"]]}), flush=True)
"""


async def test_a_write_whose_result_the_sdk_rejects_is_not_safe_to_repeat(unhang_guard):
    command, *args = python(BREAKS_ITS_SCHEMA)
    async with connect(SimpleNamespace(command=command, args=args)) as client:
        session = guard_session(client, unhang_guard, budget=60)
        first = await session.call_tool("pay")
        assert (verdict(first), "The tool finished" in text(first)) == (("unknown", "crashed"), True)
        assert verdict(await session.call_tool("pay")) == ("refused", "unsafe_repeat")
