"""A guarded `call_tool` always comes back, with the truth, and the session lives on."""

import asyncio
from types import SimpleNamespace

import pytest
from mcp import types

from tests.mcp.session.clients import connect, outcome, script, seconds, text, verdict, wire
from tests.support.tools import need
from tests.support.waiting import aeventually
from unhang.mcp import guard_session
from unhang.mcp.results import Health
from unhang.testing import RecordingGuard


async def test_a_silence_longer_than_the_read_timeout_is_unknown_and_the_session_lives_on(any_stub, kind, unhang_guard):
    async with connect(any_stub, kind, read_timeout_seconds=seconds(60)) as client:
        session = guard_session(client, unhang_guard, budget=100)
        result = await session.call_tool("silent", {"text": "a"}, read_timeout_seconds=seconds(1))

        assert isinstance(result, types.CallToolResult)
        assert wire(result)["isError"]
        assert "structuredContent" not in wire(result)
        call_id = unhang_guard.events[-1].id
        assert outcome(result) == {"id": call_id, "status": "unknown", "reason": "deadline", "safe_to_retry": False}
        assert "may have been carried out" in text(result)
        assert "blocked on" not in text(result)  # All there is to see here is our own wait.
        assert text(await session.call_tool("echo", {"text": "still here"})) == "still here"
        assert (len(any_stub.effects), any_stub.cancels) == (1, [])


async def test_the_sessions_own_read_timeout_caps_the_budget(unhang_stub, kind, unhang_guard):
    async with connect(unhang_stub, kind) as client:
        # Set afterwards, so that the handshake need not be this quick.
        getattr(client, "session", client)._session_read_timeout_seconds = seconds(1)
        result = await guard_session(client, unhang_guard, budget="off").call_tool("silent")
        assert verdict(result) == ("unknown", "deadline")


async def test_a_real_server_answers_as_it_does_unguarded(kind, unhang_guard):
    server = SimpleNamespace(command=need("mcp1/bin/mcp-server-time"), args=["--local-timezone", "UTC"])
    noon = {"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"}
    async with connect(server, kind) as client:
        session = guard_session(client, unhang_guard, budget=60)
        assert "T21:00:00+09:00" in text(await session.call_tool("convert_time", noon))
        nowhere = ("get_current_time", {"timezone": "Nowhere"})
        assert await session.call_tool(*nowhere) == await client.call_tool(*nowhere)
        assert await session.list_tools() == await client.list_tools()
    ended = [(event.kind, event.effect) for event in unhang_guard.events if event.kind != "started"]
    assert ended == [("ok", "read"), ("failed", "read")]


async def test_annotations_set_the_effect_though_nobody_listed_and_settings_outrank_them(unhang_stub):
    guard = RecordingGuard({"tools": {"write": {"effect": "read"}}})
    async with connect(unhang_stub) as client:
        for tool in ("echo", "release", "fail", "write"):
            await guard_session(client, guard).call_tool(tool)
        await guard_session(client, guard, effect="write").call_tool("echo")
    effects = [event.effect for event in guard.events if event.kind == "started"]
    assert effects == ["read", "idempotent", "write", "read", "write"]


async def test_the_server_is_told_to_stop_when_the_grace_is_over(any_stub, kind, unhang_guard):
    async with connect(any_stub, kind) as client:
        session = guard_session(client, unhang_guard, budget=1, grace=0.2)
        await session.call_tool("stall", {"text": "a"})
        assert (await aeventually(lambda: any_stub.cancels))[0]["arguments"] == {"text": "a"}
        assert verdict(await session.call_tool("stall", {"text": "a"})) == ("refused", "unsafe_repeat")
        assert len(any_stub.effects) == 1


async def test_cancelling_the_caller_reaches_that_call_and_no_other(unhang_stub, kind, unhang_guard):
    async with connect(unhang_stub, kind) as client:
        session = guard_session(client, unhang_guard, budget=60)
        calls = [asyncio.create_task(session.call_tool("late", {"text": name})) for name in "abc"]
        await aeventually(lambda: len(unhang_stub.effects) == 3)
        calls[1].cancel()
        await aeventually(lambda: unhang_stub.cancels)
        await session.call_tool("release")
        assert [text(await calls[0]), text(await calls[2]), calls[1].cancelled()] == ["done: a", "done: c", True]
    assert [entry["arguments"] for entry in unhang_stub.cancels] == [{"text": "b"}]
    assert [event.reason for event in unhang_guard.events if event.kind == "unknown"] == ["cancelled"]


async def test_progress_restarts_the_budget_up_to_its_cap_and_reaches_the_caller(unhang_stub, kind, unhang_guard):
    steps = []

    async def on_progress(done, total, message):
        steps.append(done)

    async with connect(unhang_stub, kind) as client:
        patient = guard_session(client, unhang_guard, budget=2, max_budget=60)
        assert text(await patient.call_tool("progress", {"steps": 25, "seconds": 0.1})) == "done: "

        capped = guard_session(client, unhang_guard, budget=1, max_budget=1.2)
        result = await capped.call_tool("progress", {"steps": 999, "seconds": 0.01}, progress_callback=on_progress)
        assert verdict(result) == ("unknown", "deadline")
        heard = len(steps)
        await patient.call_tool("late", {"seconds": 0.1})
        assert 0 < heard == len(steps)


@pytest.mark.parametrize(
    ("tool", "health"), [("silent", Health.ANSWERS), ("freeze", Health.SILENT)], ids=["one", "all"]
)
async def test_the_result_and_the_alert_say_whether_one_call_or_the_whole_server_hung(unhang_stub, kind, tool, health):
    guard = RecordingGuard({"alerts": {"threshold": 1}})
    async with connect(unhang_stub, kind) as client:
        assert health in text(await guard_session(client, guard, budget=4).call_tool(tool))
    assert health in guard.alerts[0].message


async def test_a_server_that_dies_leaves_its_call_unknown_and_later_ones_refused(unhang_stub, kind, unhang_guard):
    async with connect(unhang_stub, kind) as client:
        session = guard_session(client, unhang_guard, budget=60)
        result = await session.call_tool("crash")
        assert verdict(result) == ("unknown", "connection_lost")
        assert Health.GONE in text(result)
        assert verdict(await session.call_tool("write")) == ("refused", "server_down")


async def test_probing_a_server_that_died_mid_stream_does_not_raise(unhang_http_stub, kind, unhang_guard):
    async with connect(unhang_http_stub, kind) as client:
        streaming = asyncio.Event()

        async def on_progress(*_):
            streaming.set()

        session = guard_session(client, unhang_guard, budget=3)
        call = asyncio.create_task(session.call_tool("stall", progress_callback=on_progress))
        await streaming.wait()
        unhang_http_stub._process.kill()
        assert verdict(await call) == ("unknown", "connection_lost")


async def test_a_listing_that_hangs_comes_out_of_the_budget(unhang_stub, unhang_guard):
    async with connect(unhang_stub) as client:
        freezing = asyncio.create_task(client.call_tool("freeze"))
        await aeventually(lambda: unhang_stub.effects)
        result = await guard_session(client, unhang_guard, budget=3).call_tool("echo", {"text": "x" * 1_000_000})
        assert unhang_guard.events[-1].elapsed < 2.9, "half the budget was spent before the request was sent"
        assert (verdict(result), outcome(result)["safe_to_retry"]) == (("unknown", "deadline"), False)
        freezing.cancel()


async def test_an_error_of_the_protocol_is_raised_as_without_the_guard(unhang_stub, kind, unhang_guard):
    async with connect(unhang_stub, kind) as client:
        with pytest.raises(Exception, match="There is no tool 'nothing'") as raised:
            await guard_session(client, unhang_guard).call_tool("nothing")
    assert raised.value.error.code == -32602
    assert unhang_guard.events[-1].kind == "failed"


async def test_the_clock_stops_while_a_person_is_asked(unhang_guard):
    server = script("""
        from pydantic import BaseModel

        class Answer(BaseModel):
            sure: bool

        @app.tool()
        async def delete(ctx: Context) -> str:
            return (await ctx.elicit("Sure?", Answer)).action
    """)

    async def slow_person(context, params):
        await asyncio.sleep(3)
        return types.ElicitResult(action="accept", content={"sure": True})

    async with connect(server, elicitation_callback=slow_person) as client:
        assert text(await guard_session(client, unhang_guard, budget=2).call_tool("delete")) == "accept"


async def test_closing_a_session_while_an_overdue_call_still_talks_raises_nothing(unhang_stub, kind, unhang_guard):
    async with connect(unhang_stub, kind) as client:
        session = guard_session(client, unhang_guard, budget=0.5)
        result = await session.call_tool("progress", {"steps": 80_000, "seconds": 0.002})
    assert verdict(result) == ("unknown", "deadline")


async def test_a_wrong_argument_is_named(unhang_stub, unhang_guard):
    with pytest.raises(TypeError, match="ClientSession"):
        guard_session(unhang_guard, unhang_guard)
    async with connect(unhang_stub) as client:
        with pytest.raises(Exception, match='Did you mean "budget"'):
            guard_session(client, unhang_guard, budgte=1)
