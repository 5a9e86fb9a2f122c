"""Reads a model's request for a tool, in the shapes that the SDKs give it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import msgspec

from unhang.core.ending import Ending
from unhang.core.policy import Policy, merge
from unhang.core.problems import did_you_mean
from unhang.core.record import LONGEST_NAME
from unhang.core.signatures import take_apart
from unhang.core.status import Effect, Status
from unhang.runners.context import CallContext
from unhang.runners.work import Work


class Mistake(Work):
    """A request that cannot be run. It takes the usual path, so that it is recorded and a loop of them is noticed."""

    def __init__(self, tool: str, raw: object, problem: str) -> None:
        self.tool, self._problem = tool, problem
        self.arguments = raw if isinstance(raw, dict) else {"arguments": raw}

    def policy(self, secret_args: tuple[str, ...]) -> Policy:
        """Arguments that could not be parsed have no names, so if any is secret they all are."""
        return merge({"effect": Effect.READ, "secret_args": (*secret_args, "arguments") if secret_args else ()})

    def run(self, context: CallContext) -> Ending:
        return Ending(Status.FAILED, error=ValueError(self._problem), detail=f"Nothing was run: {self._problem}")


def read_tool_call(
    tool_call: object, tools: Mapping[str, Callable[..., Any]]
) -> tuple[str, Callable[..., Any], dict[str, Any]] | Mistake:
    """The name, the function and its arguments."""
    if isinstance(tools, Sequence) or not hasattr(tools, "__getitem__"):
        raise TypeError(f'tools must be a mapping such as {{"name": function}}, not {type(tools).__name__}.')
    # OpenAI's Chat Completions nests them; its Responses, Anthropic and the rest do not.
    custom = _field(tool_call, "custom")
    request = _field(tool_call, "function") or custom or tool_call
    name = _field(request, "name")
    raw = next((value for key in ("args", "arguments", "input") if (value := _field(request, key)) is not None), None)
    if not isinstance(name, str) or not name:
        return Mistake("unnamed", raw, f"the call names no tool. {did_you_mean('', tools)}")
    if name not in tools:
        return Mistake(
            name[:LONGEST_NAME], _parsed_if_possible(raw), f"there is no such tool. {_other_tools(name, tools)}"
        )
    fn = tools[name]
    if isinstance(raw, str) and (custom is not None or _field(tool_call, "type") == "custom_tool_call"):
        callee = take_apart(fn)  # A custom tool takes free text, as its first argument.
        return name, fn, {next(iter(callee.signature.positional[len(callee.args) :]), "input"): raw}
    try:
        arguments = _parsed(raw)
    except (ValueError, RecursionError) as error:
        problem = "they are nested too deeply" if isinstance(error, RecursionError) else str(error)
        return Mistake(name, raw, f"its arguments are not valid JSON ({problem}). Send them as one JSON object.")
    if not isinstance(arguments, Mapping):
        return Mistake(name, arguments, 'its arguments must be one JSON object, such as {"name": "value"}.')
    return name, fn, dict(arguments)


def _field(holder: object, name: str) -> Any:
    return holder.get(name) if isinstance(holder, Mapping) else getattr(holder, name, None)


def _parsed(raw: object) -> object:
    if isinstance(raw, str | bytes):
        raw = msgspec.json.decode(raw) if raw.strip() else None
    return {} if raw is None else raw


def _parsed_if_possible(raw: object) -> object:
    try:
        return _parsed(raw)
    except (ValueError, RecursionError):
        return raw


def _other_tools(name: str, tools: Mapping[str, object]) -> str:
    hint, every = did_you_mean(name, tools), did_you_mean("", tools)
    return every if hint == every else f"{hint} {every}"
