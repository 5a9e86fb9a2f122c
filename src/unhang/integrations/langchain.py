"""LangChain: `create_agent(..., middleware=[GuardMiddleware(guard)])`. Its two methods also fit a `ToolNode`."""

import dataclasses
import inspect
import uuid
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

from unhang.core.outcome import Outcome
from unhang.guard import Guard
from unhang.integrations import _calls, _endings, _needs
from unhang.integrations._calls import ToolCall
from unhang.integrations._runs import Origin
from unhang.runners.work import Ending

with _needs.importing("langchain"):
    from langchain.agents.middleware import AgentMiddleware
    from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
    from langchain_core.tools import BaseTool, StructuredTool, Tool
    from langgraph.prebuilt.tool_node import ToolCallRequest
    from langgraph.types import Command

__all__ = ["GuardMiddleware"]

Handler = Callable[[ToolCallRequest], Any]


class GuardMiddleware(AgentMiddleware[Any, Any]):
    """Guards every tool of an agent. If another middleware replaces tools, list this one after it."""

    def __init__(self, guard: Guard | None = None) -> None:
        _needs.require("langchain", BaseTool, "_run", "_arun")
        self._guard = guard or Guard()

    def wrap_tool_call(self, request: ToolCallRequest, handler: Handler) -> Any:
        if request.tool is not None:
            return handler(self._with_guarded_tool(request, request.tool))
        return _reply(_calls.run(self._guard, _handled_call(request, handler, blocking=True)), request)

    async def awrap_tool_call(self, request: ToolCallRequest, handler: Handler) -> Any:
        if request.tool is not None:
            return await handler(self._with_guarded_tool(request, request.tool))
        return _reply(await _calls.arun(self._guard, _handled_call(request, handler, blocking=False)), request)

    def _with_guarded_tool(self, request: ToolCallRequest, tool: BaseTool) -> ToolCallRequest:
        """The guard goes around the tool and not around the handler.

        So other middleware keeps its thread and its loop, a wait for approval there is not timed, each of its
        retries meets the repeat rule, and we see the tool's exception before `handle_tool_errors` makes it text.
        """

        def invoke(input: Any, config: Any = None, **kwargs: Any) -> Any:
            call = _tool_call(request, tool, input, partial(tool.invoke, config=config, **kwargs), blocking=True)
            return _reply(_calls.run(self._guard, call), request)

        async def ainvoke(input: Any, config: Any = None, **kwargs: Any) -> Any:
            blocking = not _has_coroutine(tool)
            inner = partial(tool.invoke if blocking else tool.ainvoke, config=config, **kwargs)
            call = _tool_call(request, tool, input, inner, blocking=blocking)
            return _reply(await _calls.arun(self._guard, call), request)

        return request.override(tool=tool.model_copy(update={"invoke": invoke, "ainvoke": ainvoke}))


def _has_coroutine(tool: BaseTool) -> bool:
    if isinstance(tool, StructuredTool | Tool):
        return tool.coroutine is not None
    return type(tool)._arun is not BaseTool._arun or type(tool).ainvoke is not BaseTool.ainvoke


def _tool_call(
    request: ToolCallRequest, tool: BaseTool, input: Any, inner: Callable[[Any], Any], *, blocking: bool
) -> ToolCall:
    """`input` is a whole tool call, unless another middleware invokes the tool by itself with bare arguments."""
    is_whole = isinstance(input, dict) and input.get("type") == "tool_call"
    arguments = input["args"] if is_whole else input if isinstance(input, dict) else {"input": input}

    def invoke(key: dict[str, str]) -> Ending | Awaitable[Ending]:
        keyed = {**input, "args": arguments | key} if is_whole else arguments | key if key else input
        return _judged(inner(keyed), request)

    properties = tool.args_schema.get("properties", {}) if isinstance(tool.args_schema, dict) else tool.args
    # A whole call includes the injected arguments (state, store, runtime), which are no part of the identity.
    names = {*properties, *request.tool_call["args"]} if is_whole else arguments
    given = {name: value for name, value in arguments.items() if name in names}
    mcp = (tool.metadata or {}).get("mcp") or {}
    return ToolCall(
        tool.name,
        given,
        invoke,
        _origin(request),
        function=None if mcp else _function_of(tool, blocking=blocking),
        blocking=blocking,
        properties=properties,
        annotations=mcp.get("tool", {}).get("annotations"),
        server=mcp.get("server", {}).get("name", "") if mcp else None,
    )


def _function_of(tool: BaseTool, *, blocking: bool) -> Any:
    if isinstance(tool, StructuredTool | Tool):
        return tool.func if blocking else tool.coroutine
    return tool._run if blocking else tool._arun


def _handled_call(request: ToolCallRequest, handler: Handler, *, blocking: bool) -> ToolCall:
    """A call of a tool that is not registered, which a middleware further in may yet supply."""
    call = request.tool_call

    def invoke(key: dict[str, str]) -> Ending | Awaitable[Ending]:
        return _judged(handler(request.override(tool_call={**call, "args": call["args"] | key})), request)

    return ToolCall(call["name"], call["args"], invoke, _origin(request), blocking=blocking)


def _origin(request: ToolCallRequest) -> Origin:
    config = request.runtime.config if request.runtime else {}
    metadata = config.get("metadata", {})
    thread = config.get("configurable", {}).get("thread_id")
    agent = metadata.get("lc_agent_name") or "langchain"
    run = _invocation_id(request.state) if thread is None else str(thread)
    return Origin(agent, run, metadata.get("langgraph_step"), named=thread is not None)


def _invocation_id(state: Any) -> str:
    """The id of the model's first answer to the latest question. Earlier messages may be shared between users."""
    messages = state.get("messages") if isinstance(state, Mapping) else getattr(state, "messages", state)
    first_answer = None
    for message in reversed(messages if isinstance(messages, list) else []):
        if isinstance(message, HumanMessage):
            break
        if isinstance(message, AIMessage):
            first_answer = message.id
    return first_answer or uuid.uuid4().hex


def _judged(result: Any, request: ToolCallRequest) -> Ending | Awaitable[Ending]:
    async def later() -> Ending:
        return _judge(await result, request)

    return later() if inspect.isawaitable(result) else _judge(result, request)


def _judge(result: object, request: ToolCallRequest) -> Ending:
    value = (result, request.tool_call["id"])
    if not isinstance(result, ToolMessage):
        return _endings.answered(value, result)
    if result.status == "error":
        return _endings.errored(value, str(result.text))
    return _endings.answered(value, result.content)


def _reply(outcome: Outcome, request: ToolCallRequest) -> Any:
    call = request.tool_call
    if _calls.has_no_result(outcome):
        return ToolMessage(outcome.for_model(), tool_call_id=call["id"], name=call["name"], status="error")
    result, made_for = _calls.result_of(outcome)
    if not (remarks := _calls.remarks(outcome)):
        return result

    def readdress(message: ToolMessage) -> ToolMessage:
        """A late result answers the earlier call's id, which the graph would reject."""
        if message.tool_call_id != made_for:  # A handoff's command carries the whole history.
            return message
        said = message.content
        content = f"{said}\n\n{remarks}" if isinstance(said, str) else [*said, {"type": "text", "text": remarks}]
        return message.model_copy(update={"tool_call_id": call["id"], "content": content})

    return _with_messages(result, readdress)


def _with_messages(result: Any, change: Callable[[ToolMessage], ToolMessage]) -> Any:
    if isinstance(result, ToolMessage):
        return change(result)
    if isinstance(result, Command):
        return dataclasses.replace(result, update=_with_messages(result.update, change))
    if type(result) is dict:
        return {name: _with_messages(value, change) for name, value in result.items()}
    return [_with_messages(item, change) for item in result] if type(result) is list else result
