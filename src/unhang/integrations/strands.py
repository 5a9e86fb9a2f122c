"""Strands Agents: `Agent(..., hooks=[GuardHooks(guard)])`."""

import asyncio
import copy
import math
import threading
import uuid
import weakref
from collections.abc import AsyncGenerator
from concurrent.futures import Future, InvalidStateError
from contextlib import aclosing, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any

from msgspec.structs import replace

from unhang.core.ending import Ending
from unhang.core.status import Reason, Status
from unhang.guard import Guard
from unhang.integrations import _calls, _ctrl_c, _endings, _needs
from unhang.integrations._below import intercept
from unhang.integrations._calls import Key, Reply, Server, StandIn, ToolCall
from unhang.integrations._runs import Origin, run_of
from unhang.integrations._schemas import parameters_of
from unhang.runners.context import current

with _needs.importing("strands"):
    from strands import Agent
    from strands.hooks import (
        AfterToolCallEvent,
        AgentInitializedEvent,
        BeforeNodeCallEvent,
        BeforeToolCallEvent,
        HookRegistry,
    )
    from strands.tools.mcp import MCPAgentTool
    from strands.tools.tools import PythonAgentTool
    from strands.types._events import ToolInterruptEvent, ToolResultEvent
    from strands.types.tools import AgentTool, ToolResult, ToolUse

__all__ = ["GuardHooks"]

# `agent.cancel()` sets a threading.Event, which a loop can only poll.
CANCEL_POLL_SECONDS = 0.05
_SIGNAL_NAMES = ("cancel_signal", "_cancel_signal")
_CANCELLED = "The call was cancelled with no result. It may have been carried out."

_name_asked_for: ContextVar[str] = ContextVar("name_asked_for")
_hooked: weakref.WeakSet[HookRegistry] = weakref.WeakSet()
_unnamed_runs: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()


class GuardHooks:
    """Guards every tool of an agent, or of all the agents of a swarm or graph, and of the agents that tools run."""

    def __init__(self, guard: Guard | None = None) -> None:
        sample = PythonAgentTool("sample", {"name": "sample", "description": "", "inputSchema": {}}, print)  # type: ignore[arg-type]
        _needs.require("strands", sample, "_tool_func")
        intercept("strands", Agent, "stream_async", "self", _guard_below)
        self._guard = guard or Guard()

    def register_hooks(self, registry: HookRegistry, **kwargs: Any) -> None:
        if registry in _hooked:
            return
        _hooked.add(registry)
        registry.add_callback(BeforeToolCallEvent, _note_name, order=-math.inf)
        # Last of all, so that we guard the tool which other hooks have chosen.
        registry.add_callback(BeforeToolCallEvent, self._guard_tool, order=math.inf)
        registry.add_callback(AfterToolCallEvent, self._notice_missing_tool)
        registry.add_callback(BeforeNodeCallEvent, self._guard_node)
        registry.add_callback(AgentInitializedEvent, lambda e: _needs.require("strands", e.agent, "_session_manager"))

    def _guard_node(self, event: BeforeNodeCallEvent) -> None:
        executor = event.source.nodes[event.node_id].executor  # type: ignore[attr-defined]
        if isinstance(hooks := getattr(executor, "hooks", None), HookRegistry):
            self.register_hooks(hooks)

    def _guard_tool(self, event: BeforeToolCallEvent) -> None:
        tool = _chosen_tool(event)
        if tool is None or tool.tool_type == "structured_output":
            return
        # A copy and not a wrapper: Strands and other hooks go by the tool's class.
        event.selected_tool = copy.copy(tool)
        event.selected_tool.stream = partial(self._stream, tool, event.agent)  # type: ignore[method-assign]

    def _notice_missing_tool(self, event: AfterToolCallEvent) -> None:
        if event.selected_tool is None and event.exception is not None:
            run = run_of(self._guard, _origin(event.agent))
            if note := run.missing_tool(event.tool_use["name"], event.tool_use["input"]):
                event.result = {**event.result, "content": [*event.result["content"], {"text": note}]}

    async def _stream(
        self, tool: AgentTool, agent: Any, tool_use: ToolUse, invocation_state: dict[str, Any], **kwargs: Any
    ) -> AsyncGenerator[Any, None]:
        relay = _Relay()

        async def invoke(key: Key, stand_in: StandIn) -> Ending:
            keyed: ToolUse = {**tool_use, "input": {**tool_use["input"], **key}} if key else tool_use
            stream = _with_function(tool, stand_in).stream(keyed, invocation_state, **kwargs)
            return self._judge(await relay.last_event(stream))

        function = getattr(tool, "_tool_func", None)
        server = Server("", tool.mcp_client, tool.mcp_tool.annotations) if isinstance(tool, MCPAgentTool) else None
        call = ToolCall(
            tool.tool_name,
            tool_use["input"] if isinstance(tool_use["input"], dict) else {"input": tool_use["input"]},
            invoke,
            _origin(agent),
            function=function,
            # The MCP client has a loop of its own. Waiting for it on a thread outlasts the loop of one `agent("...")`.
            blocking=server is not None or _calls.is_plain(function),
            parameters=parameters_of(tool.tool_spec.get("inputSchema", {}).get("json", {})),
            server=server,
            delegates=tool.tool_type == "agent" and isinstance(getattr(tool, "agent", None), Agent),
        )
        waiting = asyncio.create_task(_calls.arun(self._guard, call))
        signal = _cancel_signal(agent, kwargs.get("_tool_context"))
        async with aclosing(relay.events(waiting, signal)) as events:
            async for event in events:
                yield event
        if not waiting.done() or waiting.cancelled():
            yield ToolResultEvent(_result(tool_use, _CANCELLED, status="error", cancelled=True))
        elif (event := _final_event(waiting.result(), tool_use)) is not None:
            yield event

    def _judge(self, event: object) -> Ending:
        if isinstance(event, ToolInterruptEvent):
            return _endings.paused(event)
        if not isinstance(event, ToolResultEvent):
            return Ending(Status.FAILED, detail="It gave no result")
        result = event.tool_result
        if event.exception is not None:
            ending = self._guard.engine.ending_for(event.exception)
            return replace(ending, value=event, text="", control_flow=False)  # Strands has made a result of it.
        content = result.get("content") or []
        text = "\n".join(block.get("text", "") for block in content)
        if result.get("status") != "error":
            return _endings.answered(event, text if content == [{"text": text}] else content)
        if result.get("cancelled"):
            return Ending(Status.UNKNOWN, event, Reason.CANCELLED, detail=text)
        return _endings.errored(event, text)


def _guard_below(guard: Guard, arguments: dict[str, Any]) -> None:
    GuardHooks(guard).register_hooks(arguments["self"].hooks)


def _chosen_tool(event: BeforeToolCallEvent) -> AgentTool | None:
    """If a hook changes only the call's name, Strands looks the tool up again, but not once we have replaced it."""
    registry = event.agent.tool_registry
    tools = {**registry.registry, **registry.dynamic_tools}
    asked = _name_asked_for.get()
    if asked != event.tool_use["name"] and event.selected_tool is tools.get(asked):
        return tools.get(event.tool_use["name"])
    return event.selected_tool


def _with_function(tool: AgentTool, stand_in: StandIn) -> AgentTool:
    if stand_in is not None:
        tool = copy.copy(tool)
        tool._tool_func = stand_in  # type: ignore[attr-defined]
    return tool


def _note_name(event: BeforeToolCallEvent) -> None:
    _name_asked_for.set(event.tool_use["name"])


def _origin(agent: Any) -> Origin:
    session = getattr(getattr(agent, "_session_manager", None), "session_id", None)
    metrics = getattr(agent, "event_loop_metrics", None)
    run = session or _unnamed_runs.setdefault(agent, uuid.uuid4().hex)
    return Origin(
        agent.name, run, metrics and metrics.cycle_count, named=session is not None, invocation=weakref.ref(agent)
    )


def _cancel_signal(agent: Any, tool_context: Any) -> threading.Event:
    # A background task has a signal of its own, in its context. Older versions have only the agent's private one.
    signals = (getattr(holder, name, None) for holder in (tool_context, agent) for name in _SIGNAL_NAMES)
    return next(filter(None, signals), threading.Event())


class _Relay:
    """Carries what a tool streams to its caller's loop. The tool waits at each event, as a generator would."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._events: asyncio.Queue[object] = asyncio.Queue()
        self._senders: list[Future[None]] = []  # Several, if a retry runs beside an earlier try.
        self._has_listener = True

    async def last_event(self, stream: AsyncGenerator[Any, None]) -> object:
        """The tool's result or interrupt. Once the caller has left, the events before that are dropped."""
        last: Any = None
        async with aclosing(stream):
            async for last in stream:
                if isinstance(last, ToolResultEvent | ToolInterruptEvent):
                    return last
                current().progress()
                taken: Future[None] = Future()
                self._senders.append(taken)  # Before the check, so that a caller who leaves in between finds it.
                if self._has_listener:
                    self._loop.call_soon_threadsafe(self._events.put_nowait, last)
                    await asyncio.wrap_future(taken)
                self._senders.remove(taken)
        return None if last is None else ToolResultEvent(last)  # A custom tool's result is the last that it yields.

    async def events(self, waiting: asyncio.Task[Reply], cancel: threading.Event) -> AsyncGenerator[object, None]:
        event = asyncio.create_task(self._events.get())
        try:
            while not (waiting.done() or cancel.is_set()) or event.done():
                await asyncio.wait((waiting, event), timeout=CANCEL_POLL_SECONDS, return_when=asyncio.FIRST_COMPLETED)
                if _ctrl_c.is_held_up():
                    cancel.set()
                if event.done():
                    self._let_tool_go_on()
                    yield event.result()
                    event = asyncio.create_task(self._events.get())
        finally:
            self._has_listener = False
            self._let_tool_go_on()
            event.cancel()
            waiting.cancel()

    def _let_tool_go_on(self) -> None:
        for taken in self._senders.copy():
            with suppress(InvalidStateError):
                taken.set_result(None)


def _final_event(reply: Reply, tool_use: ToolUse) -> object:
    if text := reply.error or reply.text:
        return ToolResultEvent(_result(tool_use, text, status="error" if reply.error else "success"))
    event = reply.result()
    if isinstance(event, ToolInterruptEvent):
        return ToolInterruptEvent(tool_use, event.interrupts)
    if event is None or not (remarks := reply.remarks):
        return event
    content = [*event.tool_result["content"], {"text": remarks}]
    result: Any = {**event.tool_result, "toolUseId": tool_use["toolUseId"], "content": content}
    return ToolResultEvent(result, exception=event.exception)


def _result(tool_use: ToolUse, text: str, **more: object) -> ToolResult:
    result: Any = {"toolUseId": tool_use["toolUseId"], "content": [{"text": text}], **more}
    return result  # type: ignore[no-any-return]
