"""`@guard.tool`, and the mark that it leaves on a function so that it is guarded once however it is reached."""

from collections.abc import Callable, Mapping
from contextlib import aclosing, suppress
from functools import cached_property, partial, wraps
from types import FunctionType, MethodType
from typing import Any, Protocol

from unhang.core.policy import Policy
from unhang.core.signatures import take_apart
from unhang.core.status import Effect
from unhang.guard.endings import value_of
from unhang.guard.engine import Engine
from unhang.guard.policies import check_names, checked
from unhang.runners.context import current_context
from unhang.runners.function import FunctionWork
from unhang.system.loops import running_loop

_MARK = "__unhang__"


class Guard(Protocol):
    engine: Engine


class Declaration:
    """It holds nothing that cannot be pickled, since a decorated function may be sent to a process worker."""

    wrapper: Callable[..., Any]

    def __init__(self, guard: Guard, name: str, settings: Mapping[str, Any], fn: Callable[..., Any]) -> None:
        self.guard, self.name, self.settings, self.fn = guard, name, settings, fn

    @cached_property
    def policy(self) -> Policy:
        return self.guard.engine.policies.resolve(self.name, declared=self.settings)

    def call(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        if (fn := current_context.get()._unguarded(self)) is not None:
            return fn(*args, **kwargs)
        work = function_work(self.policy, self.fn, args, kwargs)
        return value_of(self.guard.engine.run(self.name, work, self.policy))

    async def acall(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        if (fn := current_context.get()._unguarded(self)) is not None:
            return await fn(*args, **kwargs)
        work = function_work(self.policy, self.fn, args, kwargs)
        return value_of(await self.guard.engine.arun(self.name, work, self.policy))

    def stream(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        if (fn := current_context.get()._unguarded(self)) is not None:
            return fn(*args, **kwargs)
        work = function_work(self.policy, self.fn, args, kwargs)
        return self.guard.engine.stream(self.name, work, self.policy, is_async=work.yields == "async")

    def stays_guarded_in(self, fn: Callable[..., Any], name: str) -> bool:
        """A write in a partial or an object is on record under its own name, and only there are its repeats seen."""
        if name == self.name or hasattr(fn, _MARK):
            return False
        return self.policy.effect not in (Effect.READ, Effect.IDEMPOTENT)

    def work_for(
        self, policy: Policy, fn: Callable[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]
    ) -> FunctionWork:
        """For a caller who guards `fn` itself. It is the wrapper, a method of it, or something else around it."""
        if fn is self.wrapper:
            return function_work(policy, self.fn, args, kwargs)
        if isinstance(fn, MethodType) and fn.__func__ is self.wrapper:
            return function_work(policy, MethodType(self.fn, fn.__self__), args, kwargs)
        work = function_work(policy, fn, args, kwargs)
        work.covers = self
        return work


def declaration_of(fn: object) -> Declaration | None:
    """Also finds it through a method, a partial, an object's `__call__`, and decorators that use `functools.wraps`."""
    found = getattr(fn, _MARK, None)
    if found is None and type(fn) is not FunctionType:
        if isinstance(fn, partial):
            return declaration_of(fn.func)
        found = getattr(type(fn).__call__, _MARK, None)
    return found if isinstance(found, Declaration) else None


def decorate(guard: Guard, fn: Any, name: str | None, settings: Mapping[str, Any]) -> Any:
    if isinstance(fn, staticmethod | classmethod):
        return type(fn)(decorate(guard, fn.__func__, name, settings))
    signature = take_apart(fn).signature
    name = name or _name_of(fn)
    check_names(name, checked(name, settings), signature.names)
    declaration, may_be_awaited = Declaration(guard, name, settings, fn), signature.wraps_async

    def guarded(*args: Any, **kwargs: Any) -> Any:
        if may_be_awaited and running_loop():
            return declaration.acall(args, kwargs)
        return declaration.call(args, kwargs)

    async def aguarded(*args: Any, **kwargs: Any) -> Any:
        return await declaration.acall(args, kwargs)

    def streamed(*args: Any, **kwargs: Any) -> Any:
        return (yield from declaration.stream(args, kwargs))

    async def astreamed(*args: Any, **kwargs: Any) -> Any:
        async with aclosing(declaration.stream(args, kwargs)) as items:
            sent = None
            with suppress(StopAsyncIteration):
                while True:
                    sent = yield await items.asend(sent)

    # Frameworks ask what kind of function a tool is, so the wrapper is of the same kind.
    of_its_kind = {"sync": streamed, "async": astreamed, None: aguarded if signature.is_async else guarded}
    wrapper = declaration.wrapper = wraps(fn)(of_its_kind[signature.yields])
    if not hasattr(fn, "__name__"):
        wrapper.__name__ = wrapper.__qualname__ = name
    setattr(wrapper, _MARK, declaration)
    return wrapper


def function_work(
    policy: Policy, fn: Callable[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]
) -> FunctionWork:
    if policy.isolation != "process":
        return FunctionWork(fn, args, kwargs)
    from unhang.runners.process.work import ProcessWork

    return ProcessWork(fn, args, kwargs)


def _name_of(fn: object) -> str:
    while not hasattr(fn, "__name__") and hasattr(fn, "func"):
        fn = fn.func
    return str(getattr(fn, "__name__", type(fn).__name__))
