"""Pydantic AI: `Agent(..., capabilities=[GuardCapability(guard)])`."""

import asyncio
import copy
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import Executor, Future
from contextlib import nullcontext
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import partial
from typing import Any, TypeVar

from msgspec import structs

from unhang.core.ending import Ending
from unhang.core.status import Status
from unhang.guard import Guard
from unhang.integrations import _calls, _endings, _needs
from unhang.integrations._below import intercept
from unhang.integrations._calls import Key, Reply, Server, StandIn, ToolCall
from unhang.integrations._runs import Origin, inside, run_id, run_of
from unhang.integrations._schemas import parameters_of
from unhang.runners.context import current

with _needs.importing("pydantic-ai"):
    from anyio._core._eventloop import claim_worker_thread, get_async_backend
    from pydantic import BaseModel
    from pydantic_ai import Agent, ModelRetry, RunContext, ToolReturn
    from pydantic_ai._function_schema import FunctionSchema
    from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
    from pydantic_ai.exceptions import ToolFailed
    from pydantic_ai.messages import ModelResponse
    from pydantic_ai.toolsets import AbstractToolset, ToolsetTool, WrapperToolset
    from pydantic_ai.toolsets.combined import _CombinedToolsetTool
    from pydantic_ai.toolsets.function import FunctionToolsetTool

    from unhang.integrations._validated import as_sent

__all__ = ["GuardCapability"]

T = TypeVar("T")
CallFunc = Callable[[dict[str, Any], RunContext[Any]], Awaitable[Any]]

_PRIVATE_FIELDS: dict[Any, list[str]] = {
    _CombinedToolsetTool: ["source_tool"],
    FunctionToolsetTool: ["call_func", "is_async"],
    FunctionSchema: ["function", "single_arg_name"],
}


class GuardCapability(AbstractCapability[Any]):
    """Guards every tool of an agent, and of the agents that its tools and output functions run."""

    def __init__(self, guard: Guard | None = None) -> None:
        super().__init__()
        for kind, names in _PRIVATE_FIELDS.items():
            _needs.require_among("pydantic-ai", kind.__name__, kind.__dataclass_fields__, *names)
        intercept("pydantic-ai", Agent, "iter", "capabilities", _guard_below)
        self._guard = guard or Guard()

    @classmethod
    def get_serialization_name(cls) -> str | None:
        return None

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        return toolset if isinstance(toolset, _GuardedToolset) else _GuardedToolset(toolset, self._guard)

    async def wrap_output_process(self, ctx: RunContext[Any], *, output: Any, handler: Any, **_: Any) -> Any:
        """An output function is how one agent hands off to another."""
        with inside(self._guard, run_of(self._guard, _origin(ctx))):
            return await handler(output)


def _guard_below(guard: Guard, arguments: dict[str, Any]) -> None:
    given = list(arguments.get("capabilities") or ())
    present = given.copy()
    arguments["self"].root_capability.apply(present.append)
    if not any(isinstance(one, GuardCapability) for one in present):
        arguments["capabilities"] = [*given, GuardCapability(guard)]


@dataclass
class _GuardedToolset(WrapperToolset[Any]):
    """Below the hooks of other capabilities, so that they stay on the caller's loop and a wait there is not timed."""

    guard: Guard

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        source = _source_of(tool)
        if not isinstance(source, FunctionToolsetTool):
            inner = partial(self.wrapped.call_tool, name, tool=tool)
            return _reply(await _calls.arun(self.guard, _toolset_call(name, source, inner, tool_args, ctx)))

        async def call_func(arguments: dict[str, Any], ctx: RunContext[Any]) -> Any:
            return _reply(await _calls.arun(self.guard, _function_call(name, source, arguments, ctx)))

        return await self.wrapped.call_tool(name, tool_args, ctx, _with_call_func(tool, call_func))


def _function_call(
    name: str, tool: FunctionToolsetTool[Any], arguments: dict[str, Any], ctx: RunContext[Any]
) -> ToolCall:
    owner = getattr(tool.call_func, "__self__", None)
    schema = owner if isinstance(owner, FunctionSchema) else None
    # The model is shown the fields of a lone record as the arguments, so policies name those.
    record = (schema and schema.single_arg_name) or ""
    inner_fields = _fields(arguments.get(record))
    executor = _LoopsOwnExecutor(asyncio.get_running_loop())

    async def invoke(key: Key, stand_in: StandIn) -> Ending:
        keyed = {record: _updated(arguments[record], key)} if inner_fields and key else arguments | key
        run = replace(schema, function=stand_in).call if schema and stand_in else tool.call_func
        with nullcontext() if tool.is_async or call.is_observed else Agent.using_thread_executor(executor):
            return await _judged(run(keyed, _with_progress(ctx) if tool.is_async else ctx))

    # No parameters: the arguments have their defaults by now, and their Python names in place of aliases.
    function = schema.function if schema else None
    call = ToolCall(
        name, inner_fields or arguments, invoke, _origin(ctx), function=function, blocking=not tool.is_async
    )
    shown = tool.tool_def.parameters_json_schema
    call.aliases = aliases = _aliases(shown.get("properties", {}), call.arguments)
    asked = _asked(ctx, aliases)
    sent = as_sent(arguments, {record: asked} if inner_fields else asked, set())
    sent = _fields(sent[record]) if inner_fields else sent
    # An argument under a name that we do not know may be one of those with an alias.
    renamed = aliases if asked is not None and asked.keys() <= sent.keys() else {}
    left_out = set() if asked is None else {renamed.get(name, name) for name in _with_a_factory(shown)} - asked.keys()
    call.as_sent = sent | {name: None for name in left_out if sent.get(name)}
    return call


def _with_progress(ctx: RunContext[Any]) -> RunContext[Any]:
    """An event that a tool emits restarts its budget."""
    call, twin = current(), copy.copy(ctx)

    async def note_and_emit(event: Any) -> Any:
        call.progress()
        return await ctx.emit(event)

    twin.emit = note_and_emit  # type: ignore[method-assign]
    return twin


def _aliases(properties: Mapping[str, Any], arguments: Mapping[str, Any]) -> dict[str, str]:
    """Both are in the order of the signature, so the names that only one of them has pair up."""
    aliases = [name for name in properties if name not in arguments]
    names = [name for name in arguments if name not in properties]
    return dict(zip(aliases, names, strict=True)) if len(aliases) == len(names) else {}


def _asked(ctx: RunContext[Any], aliases: Mapping[str, str]) -> dict[str, Any] | None:
    """The arguments before validation, under their Python names. None if no model made this call."""
    responses = (message for message in reversed(ctx.messages) if isinstance(message, ModelResponse))
    parts = (part for response in responses for part in response.tool_calls if part.tool_call_id == ctx.tool_call_id)
    return next(({aliases.get(name, name): v for name, v in part.args_as_dict().items()} for part in parts), None)


def _with_a_factory(schema: Mapping[str, Any]) -> set[str]:
    """The arguments that may be left out, and yet have no fixed default."""
    properties = schema.get("properties", {}).items()
    without_default = {name for name, one in properties if type(one) is dict and "default" not in one}
    return without_default.difference(schema.get("required", ()))


def _toolset_call(
    name: str, tool: ToolsetTool[Any], inner: CallFunc, arguments: dict[str, Any], ctx: RunContext[Any]
) -> ToolCall:
    async def invoke(key: Key, stand_in: StandIn) -> Ending:
        return await _judged(inner(arguments | key, ctx), by_text=True)

    shown, server = tool.tool_def, None
    if shown.metadata and "annotations" in shown.metadata:
        server = Server(shown.toolset_id or "", tool.toolset, shown.metadata["annotations"])
    parameters = parameters_of(shown.parameters_json_schema)
    return ToolCall(name, arguments, invoke, _origin(ctx), parameters=parameters, server=server)


async def _judged(running: Awaitable[Any], *, by_text: bool = False) -> Ending:
    try:
        result = await running
    except (ModelRetry, ToolFailed) as error:
        # An MCP server's error result comes as one of these, with nothing but its text.
        if by_text and (doubt := _endings.in_doubt(error.message)):
            return structs.replace(doubt, error=error)
        if isinstance(error, ToolFailed) and (error.__cause__ or error.__context__) is None:
            return Ending(Status.FAILED, error=error)  # Not raised, so that a loop warning can go with it.
        raise
    return _endings.answered(result, result)


@dataclass
class _LoopsOwnExecutor(Executor):
    """Pydantic AI would use an AnyIO thread, which the interpreter waits for at exit."""

    home: asyncio.AbstractEventLoop

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        def run() -> T:
            with claim_worker_thread(get_async_backend("asyncio"), self.home):  # So `anyio.from_thread` still works.
                return fn(*args, **kwargs)

        return asyncio.run_coroutine_threadsafe(asyncio.to_thread(run), asyncio.get_running_loop())


def _fields(record: Any) -> dict[str, Any]:
    if isinstance(record, BaseModel | dict):
        return dict(record)
    return {one.name: getattr(record, one.name) for one in fields(record)} if is_dataclass(record) else {}


def _updated(record: Any, changes: Key) -> Any:
    if isinstance(record, BaseModel):
        return record.model_copy(update=changes)
    return record | changes if isinstance(record, dict) else replace(record, **changes)


def _source_of(tool: ToolsetTool[Any]) -> ToolsetTool[Any]:
    return _source_of(tool.source_tool) if isinstance(tool, _CombinedToolsetTool) else tool


def _with_call_func(tool: Any, call_func: CallFunc) -> Any:
    if isinstance(tool, _CombinedToolsetTool):
        return replace(tool, source_tool=_with_call_func(tool.source_tool, call_func))
    return replace(tool, call_func=call_func)


def _origin(ctx: RunContext[Any]) -> Origin:
    run = run_id(ctx.user_id, ctx.conversation_id or ctx.run_id)
    return Origin((ctx.agent and ctx.agent.name) or "pydantic-ai", run, ctx.run_step, named=True, invocation=ctx.run_id)


def _reply(reply: Reply) -> Any:
    if reply.error:
        raise ToolFailed(reply.error)  # Not ModelRetry: that spends the tool's retries, and a second ends the run.
    if not (remarks := reply.remarks):
        return reply.text or reply.result()
    try:
        result = reply.result()
    except ToolFailed as error:
        raise ToolFailed(f"{error.message}\n\n{remarks}") from error
    if isinstance(result, ToolReturn):
        return replace(result, return_value=_beside(result.return_value, remarks))
    return _beside(result, remarks)


def _beside(value: Any, remarks: str) -> Any:
    return f"{value}\n\n{remarks}" if isinstance(value, str) else [value, remarks]
