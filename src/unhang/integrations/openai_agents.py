"""OpenAI Agents SDK: `agent = guarded(Agent(...), guard)`."""

import copy
import functools
import json
import uuid
import weakref
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from types import CellType, FunctionType
from typing import Any, ClassVar, TypeVar

from unhang.core.ending import Ending
from unhang.core.outcome import Outcome
from unhang.core.status import Status
from unhang.guard import Guard
from unhang.integrations import _calls, _endings, _needs
from unhang.integrations._below import intercept
from unhang.integrations._calls import Key, Reply, Server, StandIn, ToolCall
from unhang.integrations._runs import Origin
from unhang.integrations._schemas import parameters_of

with _needs.importing("openai-agents"):
    from agents import Agent, FunctionTool, Handoff, ItemHelpers, RunContextWrapper, function_tool, handoff
    from agents.mcp.util import _MCPPolicyInvoker
    from agents.run import AgentRunner
    from agents.tool import (
        _DEFAULT_FAILURE_HANDLED_ATTR,
        _FailureHandlingFunctionToolInvoker,
        _is_programmatic_tool_context,
        get_function_tool_origin,
        maybe_invoke_function_tool_failure_error_function,
    )
    from agents.tool_context import ToolContext
    from agents.tracing import get_current_trace

__all__ = ["guarded"]

A = TypeVar("A", bound=Agent[Any])
Invoke = Callable[[Any, str], Awaitable[Any]]

MOST_OPEN_CONVERSATIONS = 10_000
_FUNCTION_CELL = "the_func"

_runs: weakref.WeakKeyDictionary[RunContextWrapper[Any], str] = weakref.WeakKeyDictionary()
# The SDK tells a tool nothing of the session. A history that holds what we said of an unknown call continues its run.
_run_by_text_shown: OrderedDict[str, str] = OrderedDict()
_mcp_errors: ContextVar[list[str] | None] = ContextVar("mcp_errors", default=None)


def guarded(agent: A, guard: Guard | None = None) -> A:
    """Guards every function and MCP tool of `agent`, of its clones, and of the agents that it hands off to or calls.

    The agents are changed in place, and `agent` is returned.
    """
    _check_private_names()
    for name in ("run", "run_streamed"):
        intercept("openai-agents", AgentRunner, name, "starting_agent", _guard_below)
    _adopt(agent, guard or Guard())
    return agent


@functools.cache
def _check_private_names() -> None:
    require = functools.partial(_needs.require, "openai-agents")
    sample = function_tool(lambda: None, name_override="sample")
    require(sample, "_agent_instance", "_output_type_adapter")
    require(sample.on_invoke_tool, "_invoke_tool_impl")
    cells = sample.on_invoke_tool._invoke_tool_impl.__code__.co_freevars  # type: ignore[attr-defined]
    _needs.require_among("openai-agents", "function_tool", cells, _FUNCTION_CELL)
    require(_MCPPolicyInvoker(sample.on_invoke_tool, None, ""), "_invoke")  # type: ignore[arg-type]
    require(ToolContext(None, tool_name="", tool_call_id="", tool_arguments=""), "_function_tool_arguments")
    require(handoff(Agent(name="sample")), "_agent_ref")
    require(ItemHelpers, "_convert_tool_output_as_structured")


class _Guarded(Agent[Any]):
    """Mixed into the agent's class, because `clone()` loses whatever is set on the instance."""

    _guard: ClassVar[Guard]
    _unguarded: ClassVar[type]

    async def get_all_tools(self, run_context: RunContextWrapper[Any]) -> list[Any]:
        _adopt_handoffs(self)  # They may have been added since.
        for server in self.mcp_servers:
            _notice_errors(server)
        tools = await super().get_all_tools(run_context)
        return [_guard_tool(tool, self, run_context) if isinstance(tool, FunctionTool) else tool for tool in tools]


@functools.lru_cache(maxsize=128)
def _guarded_class(base: type, guard: Guard) -> type:
    members = {"_guard": guard, "_unguarded": base, "__module__": base.__module__}
    return type(base.__name__, (_Guarded, base), members)


def _adopt(agent: Any, guard: Guard) -> None:
    agent.__class__ = _guarded_class(agent._unguarded if isinstance(agent, _Guarded) else type(agent), guard)
    _adopt_handoffs(agent)


def _adopt_if_unguarded(agent: object, guard: Guard) -> None:
    if isinstance(agent, Agent) and not isinstance(agent, _Guarded):
        _adopt(agent, guard)


def _guard_below(guard: Guard, arguments: dict[str, Any]) -> None:
    _adopt_if_unguarded(arguments["starting_agent"], guard)


def _adopt_handoffs(agent: Any) -> None:
    for target in agent.handoffs:
        if isinstance(target, Handoff):
            _adopt_on_handoff(target, agent._guard)
            target = target._agent_ref and target._agent_ref()
        _adopt_if_unguarded(target, agent._guard)


def _adopt_on_handoff(target: Handoff[Any, Any], guard: Guard) -> None:
    """A hand-built handoff names its agent only when it is taken."""
    choose = target.on_invoke_handoff
    if target._agent_ref or hasattr(choose, "_adopts"):
        return

    @functools.wraps(choose)
    async def choose_and_adopt(context: RunContextWrapper[Any], arguments: str) -> Any:
        chosen = await choose(context, arguments)
        _adopt_if_unguarded(chosen, guard)
        return chosen

    choose_and_adopt._adopts = True  # type: ignore[attr-defined]
    target.on_invoke_handoff = choose_and_adopt


def _notice_errors(server: Any) -> None:
    """The SDK drops a result's `isError`, and without it a gateway's timeout would pass for a success."""
    call_tool = server.call_tool
    if hasattr(call_tool, "_notices_errors"):
        return

    @functools.wraps(call_tool)
    async def call_and_notice(*args: Any, **kwargs: Any) -> Any:
        result = await call_tool(*args, **kwargs)
        if (errors := _mcp_errors.get()) is not None and _is_error(result):
            errors.append("\n".join(block.text for block in result.content if block.type == "text"))
        return result

    call_and_notice._notices_errors = True  # type: ignore[attr-defined]
    server.call_tool = call_and_notice


def _is_error(result: Any) -> bool:
    return bool(result.is_error if hasattr(result, "is_error") else result.isError)


def _guard_tool(original: FunctionTool, agent: Any, run_context: RunContextWrapper[Any]) -> FunctionTool:
    tool = copy.copy(original)  # The copy has invokers of its own.
    invoker: Any = tool.on_invoke_tool
    while isinstance(invoker, _MCPPolicyInvoker):
        invoker = invoker._invoke
    if isinstance(invoker, _FailureHandlingFunctionToolInvoker):
        # Inside the SDK's invoker and not around it. The SDK asks for approval of coerced arguments only if it finds
        # its own invoker in place, and that invoker hides from anything outside it which error the tool raised.
        invoker._invoke_tool_impl = _guard_invoke(invoker._invoke_tool_impl, original, agent, run_context)
    else:
        tool.on_invoke_tool = _guard_invoke(tool.on_invoke_tool, original, agent, run_context)
    return tool


def _guard_invoke(inner: Invoke, tool: FunctionTool, agent: Any, run_context: RunContextWrapper[Any]) -> Invoke:
    @functools.wraps(inner)
    async def guarded_invoke(context: Any, arguments: str) -> Any:
        origin = _origin(agent, context, run_context)
        reply = await _calls.arun(agent._guard, _tool_call(inner, tool, agent, context, arguments, origin))
        if text := reply.error or reply.text:
            _remember_run(text, reply.outcome, origin)
            _waive_schema(tool, context)
            return text
        return await _result(reply, tool, context)

    return guarded_invoke


def _tool_call(inner: Invoke, tool: FunctionTool, agent: Any, context: Any, arguments: str, origin: Origin) -> ToolCall:
    given = _parse(arguments)
    source = get_function_tool_origin(tool)
    server = None
    if source and (name := source.mcp_server_name) is not None:
        server = Server(name, next((one for one in agent.mcp_servers if one.name == name), None), tool.mcp_annotations)
    function = getattr(tool, "__wrapped__", None)

    async def invoke(key: Key, stand_in: StandIn) -> Ending:
        errors: list[str] = []
        _mcp_errors.set(errors if server else None)
        if key and given is not None:
            context._function_tool_arguments = None  # Parsed for an approval, from the arguments without the key.
        run = inner if stand_in is None else _with_function(inner, stand_in)
        output = await run(context, json.dumps(given | key) if key and given is not None else arguments)
        return _endings.errored(output, errors[-1]) if errors else _endings.answered(output, output)

    call = ToolCall(
        tool.qualified_name,
        {"arguments": arguments} if given is None else given,
        invoke,
        origin,
        function=function,
        blocking=_calls.is_plain(function),
        parameters=parameters_of(tool.params_json_schema),
        server=server,
        delegates=tool._agent_instance is not None,
    )
    call.is_parsed = given is not None
    return call


def _with_function(invoke: Any, stand_in: object) -> Invoke:
    """The SDK keeps a tool's function nowhere but in the closure of its invoker."""
    cells = dict(zip(invoke.__code__.co_freevars, invoke.__closure__, strict=True))
    cells[_FUNCTION_CELL] = CellType(stand_in)
    return FunctionType(invoke.__code__, invoke.__globals__, closure=tuple(cells.values()))


def _parse(arguments: str) -> dict[str, Any] | None:
    """None for what the SDK will reject in its own way."""
    try:
        given = json.loads(arguments or "{}")
    except (ValueError, RecursionError):
        return None
    return given if isinstance(given, dict) else None


def _origin(agent: Any, context: Any, run_context: RunContextWrapper[Any]) -> Origin:
    holders = (getattr(context, "run_config", None), get_current_trace())
    group = next(filter(None, (getattr(holder, "group_id", None) for holder in holders)), None)
    if not group and run_context not in _runs:
        outputs = (item.get("output") for item in reversed(context.turn_input) if isinstance(item, dict))
        earlier = (_run_by_text_shown.get(output) for output in outputs if isinstance(output, str))
        _runs[run_context] = next(filter(None, earlier), None) or uuid.uuid4().hex
    run, step = group or _runs[run_context], context.usage.requests
    return Origin(agent.name, run, step, named=bool(group), invocation=weakref.ref(run_context))


def _remember_run(text: str, outcome: Outcome, origin: Origin) -> None:
    # Only a text with the call's id in it is one conversation's alone.
    if outcome.status is Status.UNKNOWN and outcome.id in text and not origin.named:
        _run_by_text_shown[text] = origin.run
        if len(_run_by_text_shown) > MOST_OPEN_CONVERSATIONS:
            _run_by_text_shown.popitem(last=False)


def _waive_schema(tool: FunctionTool, context: Any) -> None:
    """As the SDK does for its own error texts."""
    if tool.output_json_schema is not None:
        setattr(context, _DEFAULT_FAILURE_HANDLED_ATTR, True)


async def _result(reply: Reply, tool: FunctionTool, context: Any) -> Any:
    remarks, has_schema = reply.remarks, tool.output_json_schema is not None
    # A model can read remarks beside the JSON, but a program that it wrote cannot.
    if not remarks or (has_schema and _is_programmatic_tool_context(context)):
        return reply.result()
    try:
        output = reply.result()
    except Exception as error:
        if not isinstance(tool.on_invoke_tool, _FailureHandlingFunctionToolInvoker | _MCPPolicyInvoker):
            raise
        # The SDK would make this text of the error a moment later, when we could no longer add to it.
        output = await maybe_invoke_function_tool_failure_error_function(
            function_tool=tool, context=context, error=error
        )
        if output is None:
            raise
    if has_schema:
        _waive_schema(tool, context)
        output = output if isinstance(output, str) else _as_json(output, tool, context)
    if ItemHelpers._convert_tool_output_as_structured(output) is None:
        return f"{output}\n\n{remarks}"
    return [*(output if isinstance(output, list | tuple) else [output]), {"type": "text", "text": remarks}]


def _as_json(output: object, tool: FunctionTool, context: Any) -> object:
    schema = {"output_json_schema": tool.output_json_schema, "output_type_adapter": tool._output_type_adapter}
    return ItemHelpers.tool_call_output_item(context.tool_call, output, **schema)["output"]  # type: ignore[arg-type]
