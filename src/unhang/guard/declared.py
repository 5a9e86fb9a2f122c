"""What `@guard.tool` leaves on a function, so that it is guarded once however it is reached."""

from collections.abc import Callable, Mapping
from types import MethodType
from typing import Any

from unhang.guard.context import FlightContext
from unhang.runners.context import current_context

_MARK = "__unhang__"


class Declaration:
    def __init__(self, name: str, settings: Mapping[str, Any], fn: Callable[..., Any]) -> None:
        self.name, self.settings, self.fn = name, settings, fn

    def mark(self, wrapper: Callable[..., Any]) -> None:
        self.wrapper = wrapper
        setattr(wrapper, _MARK, self)

    def is_covered(self) -> bool:
        """Whether the call that we are in was made for this very function, as an adapter's is. True only once."""
        context = current_context.get()
        if type(context) is not FlightContext or context.flight.work.covers is not self or context.entered:
            return False
        context.entered = True
        return True


def declaration_of(fn: object) -> Declaration | None:
    """Also finds it through a method, and through other decorators that use `functools.wraps`."""
    found = getattr(fn, _MARK, None)
    return found if isinstance(found, Declaration) else None


def undecorated(fn: Callable[..., Any], declaration: Declaration) -> Callable[..., Any]:
    """`fn` without our wrapper, if that is outermost."""
    if fn is declaration.wrapper:
        return declaration.fn
    if isinstance(fn, MethodType) and fn.__func__ is declaration.wrapper:
        return MethodType(declaration.fn, fn.__self__)
    return fn
