"""Gives each argument of a call its name, so that `f(1)`, `f(x=1)` and a default of 1 are the same call."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from types import CodeType, FunctionType, MethodType
from typing import Any, Literal
from weakref import WeakKeyDictionary

from msgspec import Struct

MOST_KNOWN = 4096
_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


class Signature(Struct, frozen=True):
    """What `inspect.signature` knows, in a form that binds ten times faster and never rejects a call."""

    positional: tuple[str, ...] = ()
    defaults: dict[str, Any] = {}
    rest: str = "args"
    names: frozenset[str] | None = None  # None if it takes any keyword.
    is_async: bool = False
    yields: Literal["sync", "async"] | None = None
    # What it has inside another decorator, which may or may not have changed its kind.
    wraps_async: bool = False

    def bind(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        bound = {**self.defaults, **kwargs}
        if args:
            named = dict(zip(self.positional, args, strict=False))
            if len(args) > len(self.positional):
                named[self.rest] = args[len(self.positional) :]
            for name, value in named.items():
                bound["*" + name if name in kwargs else name] = value  # `f(x, /, **more)` can take two called x.
        return bound


class Callee(Struct, frozen=True):
    """A callable taken apart: the function at its heart, and what a method or a partial passes before our arguments."""

    function: Callable[..., Any]
    signature: Signature
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = {}


_known: WeakKeyDictionary[FunctionType | CodeType, Signature] = WeakKeyDictionary()


def take_apart(fn: Callable[..., Any]) -> Callee:
    """Raises TypeError for what cannot be guarded."""
    if type(fn) is FunctionType:
        return Callee(fn, _known.get(fn) or _learn(fn))
    if isinstance(fn, partial):
        inner = take_apart(fn.func)
        return Callee(inner.function, inner.signature, inner.args + fn.args, inner.kwargs | fn.keywords)
    if isinstance(fn, MethodType):
        inner = take_apart(fn.__func__)
        return Callee(inner.function, inner.signature, (*inner.args, fn.__self__), inner.kwargs)
    if not callable(fn):
        raise TypeError(f"A tool must be a function or another callable, not {type(fn).__name__}.")
    if isinstance(type(fn).__call__, FunctionType) and not hasattr(fn, "__wrapped__"):
        return take_apart(MethodType(type(fn).__call__, fn))
    return Callee(fn, _read(fn))


def _learn(fn: FunctionType) -> Signature:
    """A lambda or closure is often new for each call. With no defaults and no attributes, its code says it all."""
    if len(_known) >= MOST_KNOWN:
        _known.clear()  # A default that refers to its own function would keep that entry for ever.
    key = fn if fn.__defaults__ or fn.__kwdefaults__ or fn.__dict__ else fn.__code__
    signature = _known[fn] = _known[key] = _known.get(key) or _read(fn)
    return signature


def _read(fn: Callable[..., Any]) -> Signature:
    is_async = inspect.iscoroutinefunction(fn) or inspect.iscoroutinefunction(type(fn).__call__)
    try:
        parameters = list(inspect.signature(fn).parameters.values())
    except (TypeError, ValueError):  # Some built-in functions have none.
        return Signature(is_async=is_async)
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters)
    return Signature(
        positional=tuple(p.name for p in parameters if p.kind in _POSITIONAL),
        defaults={p.name: p.default for p in parameters if p.default is not p.empty},
        rest=next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), "args"),
        names=None if takes_any else frozenset(p.name for p in parameters),
        is_async=is_async,
        yields="sync" if inspect.isgeneratorfunction(fn) else "async" if inspect.isasyncgenfunction(fn) else None,
        wraps_async=inspect.iscoroutinefunction(inspect.unwrap(fn)),
    )
