"""Spans, with the real OpenTelemetry SDK."""

import asyncio
import json
import subprocess

import pytest
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanKind, StatusCode, get_current_span

import unhang
from tests.mcp.session.clients import KINDS, connect, script, text
from tests.support.hanging import LONG, SilentServer
from tests.support.tools import ROOT, need
from tests.ui.served import lose_a_write
from unhang.mcp import guard_session
from unhang.telemetry import trace_calls

SAYS_ITS_PARENT = """
    @app.tool()
    def parent(context: Context) -> str:
        meta = dict(context.request_context.meta)
        return f"{meta['traceparent']} {meta['mine']}"
"""


@pytest.fixture
def provider(monkeypatch):
    monkeypatch.delenv("OTEL_SDK_DISABLED")
    return TracerProvider(shutdown_on_exit=False)


@pytest.fixture
def spans(provider):
    exporter = InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    return exporter.get_finished_spans


@pytest.fixture
def guard(provider, spans):
    guard = unhang.Guard(journal="memory")
    trace_calls(guard, tracer_provider=provider)
    yield guard
    guard.close(wait=0)


@pytest.mark.parametrize("style", ["thread", "task"])
async def test_the_span_is_under_the_callers_and_over_the_tools_own(guard, provider, spans, style):
    tracer = provider.get_tracer("test")

    def look_up(order):
        tracer.start_span("inside").end()

    async def look_up_later(order):
        look_up(order)

    with tracer.start_as_current_span("agent") as callers, guard.agent("bot", run="ticket-1") as agent:
        agent.step("find it")
        outcome = await guard.acall("look_up", look_up if style == "thread" else look_up_later, {"order": 7}, budget=9)
        assert get_current_span() is callers
    inside, span, _ = spans()
    assert (inside.parent.span_id, span.parent.span_id) == (span.context.span_id, callers.context.span_id)
    assert (span.name, span.kind, span.status.status_code) == (
        "execute_tool look_up",
        SpanKind.INTERNAL,
        StatusCode.UNSET,
    )
    assert dict(span.attributes) == {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "look_up",
        "gen_ai.tool.type": "function",
        "gen_ai.agent.name": "bot",
        "unhang.run": "ticket-1",
        "unhang.step": "find it",
        "unhang.budget": 9,
        "unhang.call.id": outcome.id,
        "unhang.status": "ok",
    }


def test_a_hang_ends_its_span_at_the_deadline_with_reason_and_verdict(guard, spans):
    with SilentServer() as server:
        guard.call("query", server.ask, budget=2, effect="read")
        [span] = spans()
    told = [span.attributes[name] for name in ("unhang.status", "unhang.reason", "unhang.verdict", "error.type")]
    assert (told, span.status.status_code) == (["unknown", "deadline", "blocked", "deadline"], StatusCode.ERROR)


async def test_a_failure_a_refusal_and_a_cancel_each_end_their_span(guard, spans):
    guard.call("divide", lambda: 1 / 0)
    lost = lose_a_write(guard)
    lose_a_write(guard)
    began = asyncio.Event()

    async def wait():
        began.set()
        await asyncio.sleep(LONG)

    waiting = asyncio.create_task(guard.acall("wait", wait))
    await began.wait()
    waiting.cancel()
    await asyncio.wait([waiting])
    types = [span.attributes["error.type"] for span in spans()]
    assert types == ["ZeroDivisionError", "tool_timeout", "unsafe_repeat", "cancelled"]
    assert spans()[2].attributes["unhang.repeat_of"] == lost.id


def test_arguments_come_only_on_request_and_then_redacted(guard, provider, spans):
    def log_in(user, password):
        raise ValueError(f"{user} is unknown")

    arguments = {"user": "ada-lovelace", "password": "correct-horse"}
    guard.call("log_in", log_in, arguments)
    stop = trace_calls(guard, tracer_provider=provider, arguments=True)
    guard.call("log_in", log_in, arguments)
    stop()
    guard.call("log_in", log_in, arguments)
    plain, full = spans()
    assert "ada-lovelace" not in plain.to_json()
    assert json.loads(full.attributes["gen_ai.tool.call.arguments"]) == arguments | {"password": "[redacted]"}


@pytest.mark.parametrize("hook", ["on_start", "on_end"])
def test_a_broken_span_processor_breaks_no_call(guard, provider, hook):
    provider.add_span_processor(type("Broken", (SpanProcessor,), {hook: lambda *_, **__: 1 / 0})())
    assert guard.call("work", lambda: "done").value == "done"


@pytest.mark.parametrize("kind", KINDS)
async def test_an_mcp_server_is_told_the_span(guard, spans, kind):
    meta = {"mine": "kept"}
    async with connect(script(SAYS_ITS_PARENT), kind) as session:
        result = await guard_session(session, guard, budget=LONG).call_tool("parent", meta=meta)
    [span] = spans()
    assert text(result).startswith(f"00-{span.context.trace_id:032x}-{span.context.span_id:016x}-")
    assert (text(result).split()[1], meta) == ("kept", {"mine": "kept"})
    assert span.attributes["mcp.method.name"] == "tools/call"


def test_the_span_is_passed_on_with_sdk_1_too():
    command = [need("mcp1/bin/python"), "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__, "-k", "is_told"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=100)
    assert done.returncode == 0, done.stdout + done.stderr
