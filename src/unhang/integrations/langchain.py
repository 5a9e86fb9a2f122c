"""LangChain: `create_agent(..., middleware=[GuardMiddleware(guard)])`. Its two methods also fit a `ToolNode`."""

import dataclasses
import inspect
import uuid
from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from functools import partial
from typing import Any

from msgspec.structs import replace

from unhang.core.ending import Ending
from unhang.core.status import Status
from unhang.guard import Guard
from unhang.integrations import _calls, _endings, _needs
from unhang.integrations._below import guard_above, intercept
from unhang.integrations._calls import Key, Reply, Server, StandIn, ToolCall
from unhang.integrations._runs import Origin, run_id, setting
from unhang.integrations._schemas import parameters_of
from unhang.runners.context import current

with _needs.importing("langchain"):
    from langchain.agents.middleware import AgentMiddleware
    from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
    from langchain_core.tools import BaseTool, StructuredTool, Tool, ToolException
    from langchain_core.tools.base import _handle_tool_error
    from langchain_core.utils.pydantic import model_json_schema
    from langgraph.prebuilt.tool_node import ToolCallRequest, ToolNode, ToolRuntime
    from langgraph.runtime import Runtime
    from langgraph.types import Command

__all__ = ["GuardMiddleware"]

Handler = Callable[[ToolCallRequest], Any]

_GUARDED = "_is_guarded"

# The runtime of a call whose whole handler is guarded already.
_handled: ContextVar[object] = ContextVar("handled", default=None)


class GuardMiddleware(AgentMiddleware[Any, Any]):
    """Guards every tool of an agent, and of the agents that its tools run."""

    def __init__(self, guard: Guard | None = None) -> None:
        _needs.require("langchain", BaseTool, "_run", "_arun")
        for name in ("_execute_tool_sync", "_execute_tool_async"):
            intercept("langchain", ToolNode, name, "request", _guard_below)
        self._guard = guard or Guard()

    def wrap_tool_call(self, request: ToolCallRequest, handler: Handler) -> Any:
        with setting(guard_above, self._guard):
            if request.tool is not None:
                return handler(_guarded(self._guard, request))
            with setting(_handled, request.runtime):
                return _reply(_calls.run(self._guard, _handled_call(request, handler, blocking=True)), request)

    async def awrap_tool_call(self, request: ToolCallRequest, handler: Handler) -> Any:
        with setting(guard_above, self._guard):
            if request.tool is not None:
                return await handler(_guarded(self._guard, request))
            with setting(_handled, request.runtime):
                return _reply(await _calls.arun(self._guard, _handled_call(request, handler, blocking=False)), request)


def _guard_below(guard: Guard, arguments: dict[str, Any]) -> None:
    """For a sub-agent's tool, and for one that a later middleware swaps in."""
    if arguments["request"].runtime is not _handled.get():
        arguments["request"] = _guarded(guard, arguments["request"])


def _guarded(guard: Guard, request: ToolCallRequest) -> ToolCallRequest:
    """The guard goes around the tool and not around the handler.

    So other middleware keeps its thread and its loop, a wait for approval there is not timed, each of its
    retries meets the repeat rule, and we see the tool's exception before `handle_tool_errors` makes it text.
    """
    tool = request.tool
    if tool is None or _GUARDED in vars(tool):
        return request

    def invoke(input: Any, config: Any = None, **kwargs: Any) -> Any:
        call = _tool_call(guard, request, tool, input, {"config": config, **kwargs}, blocking=True)
        return _reply(_calls.run(guard, call), request)

    async def ainvoke(input: Any, config: Any = None, **kwargs: Any) -> Any:
        call = _tool_call(guard, request, tool, input, {"config": config, **kwargs}, blocking=not _has_coroutine(tool))
        return _reply(await _calls.arun(guard, call), request)

    return request.override(tool=tool.model_copy(update={"invoke": invoke, "ainvoke": ainvoke, _GUARDED: True}))


def _has_coroutine(tool: BaseTool) -> bool:
    if isinstance(tool, StructuredTool | Tool):
        return tool.coroutine is not None
    return type(tool)._arun is not BaseTool._arun or type(tool).ainvoke is not BaseTool.ainvoke


def _tool_call(
    guard: Guard, request: ToolCallRequest, tool: BaseTool, input: Any, options: dict[str, Any], *, blocking: bool
) -> ToolCall:
    """`input` is a whole tool call, unless another middleware invokes the tool by itself with bare arguments."""
    is_whole = isinstance(input, dict) and input.get("type") == "tool_call"
    arguments = input["args"] if is_whole else input if isinstance(input, dict) else {"input": input}
    field = _function_field(tool, blocking=blocking)

    def invoke(key: Key, stand_in: StandIn) -> Ending | Awaitable[Ending]:
        keyed: Any = {**input, "args": arguments | key} if is_whole else arguments | key if key else input
        doubts: list[Ending] = []
        changes: dict[str, Any] = {} if stand_in is None else {field: stand_in}
        if tool.handle_tool_error and type(tool) in (StructuredTool, Tool):  # A subclass may keep state in itself.
            changes["handle_tool_error"] = partial(_note_doubt, guard, tool, doubts)
        twin = tool.model_copy(update=changes) if changes else tool
        if is_whole:
            keyed["args"] = {name: _with_progress(value) for name, value in keyed["args"].items()}
        configured = options | {"config": _config_with_progress(options["config"])}
        start = twin.invoke if call.style == "blocking" else twin.ainvoke
        return _judged(start(keyed, **configured), request, doubts)

    parameters = parameters_of(_schema(tool))
    # A whole call includes the injected arguments (state, store, runtime), which are no part of the identity.
    names = {*(parameters.names or ()), *request.tool_call["args"]} if is_whole else arguments
    given = {name: value for name, value in arguments.items() if name in names}
    server = None
    if mcp := (tool.metadata or {}).get("mcp"):
        server = Server(mcp.get("server", {}).get("name", ""), None, mcp.get("tool", {}).get("annotations"))
    function, origin = getattr(tool, field), _origin(request)
    call = ToolCall(
        tool.name, given, invoke, origin, function=function, blocking=blocking, parameters=parameters, server=server
    )
    return call


def _with_progress(runtime: Any) -> Any:
    """What a tool writes to the graph's stream restarts its budget."""
    if not isinstance(runtime, Runtime | ToolRuntime):
        return runtime
    call, write = current(), runtime.stream_writer

    def note_and_write(chunk: object) -> None:
        call.progress(chunk if isinstance(chunk, str) else None)
        write(chunk)

    return dataclasses.replace(runtime, stream_writer=note_and_write)


def _config_with_progress(config: Any) -> Any:
    """`get_stream_writer()` looks for the runtime here."""
    if not config or "configurable" not in config:
        return config
    return {**config, "configurable": {name: _with_progress(one) for name, one in config["configurable"].items()}}


def _schema(tool: BaseTool) -> dict[str, Any]:
    """`tool.args` leaves out the definitions of nested records."""
    if isinstance(tool.args_schema, dict):
        return tool.args_schema
    if isinstance(tool, Tool) and tool.args_schema is None:
        return {"properties": tool.args}
    shown = tool.tool_call_schema
    return shown if isinstance(shown, dict) else model_json_schema(shown)


def _function_field(tool: BaseTool, *, blocking: bool) -> str:
    if isinstance(tool, StructuredTool | Tool):
        return "func" if blocking else "coroutine"
    return "_run" if blocking else "_arun"


def _note_doubt(guard: Guard, tool: BaseTool, doubts: list[Ending], error: ToolException) -> Any:
    """The tool's own handler makes a text of its error. An MCP tool's leaves out what happened, and advises a retry."""
    ending = _endings.unanswered(error) or guard.engine.ending_for(error.__cause__ or error)
    if ending.status is Status.UNKNOWN:
        doubts.append(ending)
    return _handle_tool_error(error, flag=tool.handle_tool_error)  # type: ignore[arg-type]


def _handled_call(request: ToolCallRequest, handler: Handler, *, blocking: bool) -> ToolCall:
    """A call of a tool that is not registered, which a middleware further in may yet supply."""
    call = request.tool_call

    def invoke(key: Key, stand_in: StandIn) -> Ending | Awaitable[Ending]:
        return _judged(handler(request.override(tool_call={**call, "args": call["args"] | key})), request, [])

    return ToolCall(call["name"], call["args"], invoke, _origin(request), blocking=blocking)


def _origin(request: ToolCallRequest) -> Origin:
    config = request.runtime.config if request.runtime else {}
    metadata = config.get("metadata", {})
    thread = config.get("configurable", {}).get("thread_id")
    agent = metadata.get("lc_agent_name") or "langchain"
    state = request.state
    messages = state.get("messages") if isinstance(state, Mapping) else getattr(state, "messages", state)
    messages = messages if isinstance(messages, list) else []
    run = _invocation_id(messages) if thread is None else str(thread)
    answers = sum(isinstance(message, AIMessage) for message in messages)
    # A task runs again, under the same name, after an interrupt, an error or a crash. It may hold several turns.
    task = metadata.get("langgraph_checkpoint_ns")
    delivery = (str(thread), task, str(answers), str(request.tool_call["id"])) if task else ()
    step, checkpoints = metadata.get("langgraph_step"), config.get("configurable", {}).get("checkpoint_map")
    return Origin(agent, run, step, named=thread is not None, invocation=(checkpoints, answers), delivery=delivery)


def _invocation_id(messages: list[Any]) -> str:
    """The ids of the latest question and of the model's first answer to it.

    Either alone may be shared between users: the question by a constant prompt, and the answer by a cache.
    """
    question = first_answer = None
    for message in reversed(messages):
        if isinstance(message, HumanMessage):
            question = message.id
            break
        if isinstance(message, AIMessage):
            first_answer = message.id
    return run_id(question, first_answer) if first_answer else uuid.uuid4().hex


def _judged(result: Any, request: ToolCallRequest, doubts: list[Ending]) -> Ending | Awaitable[Ending]:
    def judge(result: object) -> Ending:
        return replace(doubts[0], value=(result, request.tool_call["id"])) if doubts else _judge(result, request)

    async def later() -> Ending:
        return judge(await result)

    return later() if inspect.isawaitable(result) else judge(result)


def _judge(result: object, request: ToolCallRequest) -> Ending:
    value = (result, request.tool_call["id"])
    if not isinstance(result, ToolMessage):
        return _endings.answered(value, result)
    if result.status == "error":
        return _endings.errored(value, str(result.text))
    return _endings.answered(value, result.content)


def _reply(reply: Reply, request: ToolCallRequest) -> Any:
    call = request.tool_call
    if text := reply.error or reply.text:
        return ToolMessage(
            text, tool_call_id=call["id"], name=call["name"], status="error" if reply.error else "success"
        )
    result, made_for = reply.result()
    if not (remarks := reply.remarks):
        return result

    def readdress(message: ToolMessage) -> ToolMessage:
        """A late result answers the earlier call's id, which the graph would reject."""
        if message.tool_call_id != made_for:  # A handoff's command carries the whole history.
            return message
        said = message.content
        content = f"{said}\n\n{remarks}" if isinstance(said, str) else [*said, {"type": "text", "text": remarks}]
        # Two repeats may get the same result, and of two messages with one id the graph keeps only the last.
        own_id = message.id if made_for == call["id"] else None
        return message.model_copy(update={"id": own_id, "tool_call_id": call["id"], "content": content})

    return _with_messages(result, readdress)


def _with_messages(result: Any, change: Callable[[ToolMessage], ToolMessage]) -> Any:
    if isinstance(result, ToolMessage):
        return change(result)
    if isinstance(result, Command):
        return dataclasses.replace(result, update=_with_messages(result.update, change))
    if type(result) is dict:
        return {name: _with_messages(value, change) for name, value in result.items()}
    return [_with_messages(item, change) for item in result] if type(result) is list else result
