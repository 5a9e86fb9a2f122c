"""Google ADK: `App(..., plugins=[GuardPlugin(guard)])`.

A loop warning, or a note that a result is late, is added to the response under the key `unhang`. A model that keeps
naming a missing tool is not seen as a loop if the agent has its own `on_tool_error_callback`.
"""

import asyncio
import copy
import inspect
import weakref
from collections.abc import Awaitable, Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from unhang.core.ending import Ending
from unhang.guard import Guard
from unhang.integrations import _calls, _endings, _needs
from unhang.integrations._below import intercept
from unhang.integrations._calls import Key, Reply, Server, StandIn, ToolCall
from unhang.integrations._private_loop import on_worker
from unhang.integrations._runs import Origin, run_id, run_of
from unhang.integrations._schemas import UNKNOWN, Parameters, parameters_of
from unhang.mcp.results import text_of

with _needs.importing("adk"):
    from google.adk.plugins import BasePlugin
    from google.adk.runners import Runner
    from google.adk.tools._node_tool import NodeTool
    from google.adk.tools.agent_tool import AgentTool
    from google.adk.tools.base_tool import BaseTool
    from google.adk.tools.tool_context import ToolContext
    from google.adk.tools.transfer_to_agent_tool import TransferToAgentTool
    from google.adk.utils._sync_runner import is_sync_wrapped, use_sync_callable_runner

__all__ = ["GuardPlugin"]

_NAME = "unhang"
_ON_ERROR = "on_tool_error_callback"  # An agent that has one may supply the tool there.

# ADK makes a new tool of a bare function at each turn.
_parameters_by_function: weakref.WeakKeyDictionary[Any, Parameters] = weakref.WeakKeyDictionary()


class GuardPlugin(BasePlugin):
    """Guards every tool of an app: of its agents, its sub-agents and its workflows' tool nodes."""

    def __init__(self, guard: Guard | None = None) -> None:
        super().__init__(_NAME)
        intercept("adk", Runner, "run_async", "self", _guard_below)
        self._guard = guard or Guard()

    async def before_tool_callback(
        self, *, tool: BaseTool, tool_args: dict[str, Any], tool_context: ToolContext
    ) -> None:
        """Only prepares the tool. Running it from here would skip later vetoes and the request for confirmation.

        This is the one callback on every path to a tool: a call resumed after confirmation makes no model call.
        """
        run: Any = tool.run_async
        if isinstance(tool, TransferToAgentTool) or (isinstance(run, _GuardedRun) and run.tool is tool):
            return
        if isinstance(run, _GuardedRun):  # Toolsets copy tools, and this came along from the original.
            del tool.run_async
        tool.run_async = _GuardedRun(tool, tool.run_async)  # type: ignore[method-assign]

    async def on_tool_error_callback(
        self, *, tool: BaseTool, tool_args: dict[str, Any], tool_context: ToolContext, error: Exception
    ) -> dict[str, Any] | None:
        """A bare `BaseTool` stands for one that is not there. The answer is ours only once that has become a loop."""
        if type(tool) is not BaseTool or getattr(tool_context.get_invocation_context().agent, _ON_ERROR, None):
            return None
        note = run_of(self._guard, _origin(tool_context)).missing_tool(tool.name, tool_args)
        return {"error": str(error), _NAME: note} if note else None


@dataclass(eq=False)
class _GuardedRun:
    """Stays on the tool, which other apps may share: each call looks for the plugin of its own app."""

    tool: BaseTool
    run: Callable[..., Awaitable[Any]]

    async def __call__(self, *, args: dict[str, Any], tool_context: ToolContext) -> Any:
        plugin = isinstance(tool_context, ToolContext) and _plugin_of(tool_context)
        if not isinstance(plugin, GuardPlugin):
            return await self.run(args=args, tool_context=tool_context)
        return self._response(await _calls.arun(plugin._guard, self._tool_call(args, tool_context)), tool_context)

    def _tool_call(self, args: dict[str, Any], tool_context: ToolContext) -> ToolCall:
        function = getattr(self.tool, "func", None)
        mcp_tool = getattr(self.tool, "raw_mcp_tool", None)
        blocking = _calls.is_plain(function) or is_sync_wrapped(function)
        # A node belongs to the caller's loop, and only its plain functions can leave. ADK makes a node of a generator.
        is_node = isinstance(self.tool, NodeTool) or inspect.isgeneratorfunction(function)
        runner = partial(_run_plain, on_worker if is_node else asyncio.to_thread)

        async def invoke(key: Key, stand_in: StandIn) -> Ending:
            with use_sync_callable_runner(runner) if (blocking or is_node) and not call.is_observed else nullcontext():
                result = await self._run_with(stand_in)(args=args | key, tool_context=tool_context)
            return _judge(result, tool_context)

        call = ToolCall(
            self.tool.name,
            args,
            invoke,
            _origin(tool_context),
            function=function,
            blocking=blocking and not is_node,
            parameters=_parameters(self.tool, function, mcp_tool),
            server=mcp_tool and Server("", getattr(self.tool, "_mcp_session_manager", None), mcp_tool.annotations),
            delegates=isinstance(self.tool, AgentTool),
        )
        return call

    def _run_with(self, stand_in: StandIn) -> Callable[..., Awaitable[Any]]:
        if stand_in is None:
            return self.run
        twin: Any = copy.copy(self.tool)
        twin.func = stand_in
        return partial(type(twin).run_async, twin)

    def _response(self, reply: Reply, tool_context: ToolContext) -> Any:
        if reply.error or reply.text:
            return {"error": reply.error} if reply.error else {"result": reply.text}
        result, made_in = reply.result()
        if made_in is not tool_context:
            _carry_over(made_in, tool_context)
        # A long-running tool answers nothing now, and its response comes later.
        if not reply.remarks or (self.tool.is_long_running and not result):
            return result
        return {**(result if isinstance(result, dict) else {"result": result}), _NAME: reply.remarks}


def _guard_below(guard: Guard, arguments: dict[str, Any]) -> None:
    if (plugins := arguments["self"].plugin_manager).get_plugin(_NAME) is None:
        plugins.register_plugin(GuardPlugin(guard))


def _plugin_of(tool_context: ToolContext) -> BasePlugin | None:
    return tool_context.get_invocation_context().plugin_manager.get_plugin(_NAME)


async def _run_plain(
    move: Callable[..., Awaitable[Any]], function: Callable[..., Any], arguments: dict[str, Any]
) -> Any:
    """ADK would run it on the loop, or in a pool that keeps the process from exiting."""

    def run() -> Any:
        with use_sync_callable_runner(None):
            return function(**arguments)

    return await move(run)


def _parameters(tool: Any, function: Any, mcp_tool: Any) -> Parameters:
    if mcp_tool is not None:
        return parameters_of(getattr(mcp_tool, "input_schema", None) or getattr(mcp_tool, "inputSchema", {}))
    with suppress(TypeError, KeyError):
        return _parameters_by_function[function]
    try:
        declared = inspect.signature(function).parameters
    except (TypeError, ValueError):
        return UNKNOWN
    defaults = {name: one.default for name, one in declared.items() if one.default is not one.empty}
    found = Parameters(frozenset(declared), defaults)
    with suppress(Exception):  # A workflow's tool node is shown to no model, and may have no schema.
        found = found._replace(secrets=parameters_of(tool._get_declaration().parameters_json_schema).secrets)
        _parameters_by_function[function] = found
    return found


def _origin(tool_context: ToolContext) -> Origin:
    session, invocation, call_id = tool_context.session, tool_context.invocation_id, tool_context.function_call_id
    turns = [event for event in session.events if event.invocation_id == invocation and event.get_function_calls()]
    run = run_id(session.app_name, session.user_id, session.id)  # Two users may each have a session with this id.
    # An invocation that is resumed makes the calls again whose responses were not saved.
    asking = (turn for turn in reversed(turns) if any(call.id == call_id for call in turn.get_function_calls()))
    asked_in = next(asking, None) if tool_context.get_invocation_context().is_resumable else None
    delivery = (run, asked_in.id, str(call_id)) if asked_in else ()
    return Origin(tool_context.agent_name, run, len(turns), named=True, invocation=invocation, delivery=delivery)


def _judge(result: Any, tool_context: ToolContext) -> Ending:
    value, actions = (result, tool_context), tool_context.actions
    if actions.requested_tool_confirmations or actions.requested_auth_configs:
        return _endings.paused(value)
    if isinstance(result, dict) and result.get("isError") is True:
        return _endings.errored(value, text_of(result))
    if isinstance(result, dict) and result.keys() == {"error"} and result["error"]:
        return _endings.errored(value, str(result["error"]))
    return _endings.answered(value, result)


def _carry_over(earlier: ToolContext, now: ToolContext) -> None:
    """What a late tool did to its context came after that call's event was saved, so it goes with this one."""
    now.state.update(earlier.actions.state_delta)
    now.actions.artifact_delta.update(earlier.actions.artifact_delta)
    for name in ("transfer_to_agent", "escalate", "skip_summarization"):
        if value := getattr(earlier.actions, name):
            setattr(now.actions, name, value)
