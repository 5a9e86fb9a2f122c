"""A Python function, plain or async, with its arguments."""

from collections.abc import Awaitable, Callable, Mapping
from inspect import isawaitable, iscoroutine
from types import AsyncGeneratorType, GeneratorType
from typing import Any

from unhang.core.ending import Ending
from unhang.core.identity import without_context
from unhang.core.signatures import take_apart
from unhang.core.status import OK
from unhang.runners.context import CallContext
from unhang.runners.work import Work

GENERATORS = (GeneratorType, AsyncGeneratorType)
_PLAIN_VALUES = frozenset({type(None), str, int, float, bool, dict, list, tuple})


class FunctionWork(Work):
    """Raises TypeError for what cannot be guarded, such as a value that is not callable."""

    movable = True

    def __init__(self, fn: Callable[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> None:
        self.fn, self.args, self.kwargs = fn, args, kwargs
        self._callee = callee = take_apart(fn)
        self.function = callee.function
        self.parameters, self.yields = callee.signature.names, callee.signature.yields
        named = {**callee.kwargs, **kwargs} if callee.kwargs else kwargs
        self.arguments = without_context(callee.signature.bind(callee.args + args, named))
        if callee.signature.is_async:
            self.style = "async"

    def run(self, context: CallContext) -> Ending:
        value = self.fn(*self.args, **self.kwargs)
        kind = type(value)  # `isinstance` would ask a lazy proxy, whose error would pass for the tool's.
        if kind not in _PLAIN_VALUES and (hasattr(kind, "__await__") or (kind is GeneratorType and isawaitable(value))):
            raise StillToAwait(value)
        return Ending(OK, value)

    async def arun(self, context: CallContext) -> Ending:
        return Ending(OK, await self.fn(*self.args, **self.kwargs))

    def is_placeholder(self, name: str) -> bool:
        value = self.arguments.get(name)
        return not isinstance(value, str) and value is self._callee.signature.defaults.get(name)

    def set_argument(self, name: str, value: str) -> None:
        super().set_argument(name, value)
        passed_by_position = self._callee.signature.positional[len(self._callee.args) :][: len(self.args)]
        if name in passed_by_position:
            index = passed_by_position.index(name)
            self.args = (*self.args[:index], value, *self.args[index + 1 :])
        else:
            self.kwargs = {**self.kwargs, name: value}


class StillToAwait(BaseException):
    """A plain function returned something to await, as `lambda: fetch(url)` does, so its work is yet to come."""

    def __init__(self, awaitable: Awaitable[Any]) -> None:
        self._awaitable = awaitable
        self.movable = iscoroutine(awaitable)  # A future belongs to its loop.

    async def arun(self, context: CallContext) -> Ending:
        return Ending(OK, await self._awaitable)
