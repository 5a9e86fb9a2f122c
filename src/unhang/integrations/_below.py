"""Lets the one line reach an agent that a tool runs by itself.

No framework links such an agent to its caller, so we wrap one method that every run goes through. It looks for a guard
above it. Outside a guarded call there is none, and nothing changes.
"""

import functools
import inspect
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from unhang.guard import Guard
from unhang.integrations import _needs

guard_above: ContextVar[Guard | None] = ContextVar("unhang_guard_above", default=None)


@functools.cache
def intercept(
    extra: str, owner: type, name: str, parameter: str, adjust: Callable[[Guard, dict[str, Any]], object]
) -> None:
    """Under a guard, `adjust` first gets the method's arguments by name, to read or change `parameter`."""
    _needs.require(extra, owner, name)
    method = getattr(owner, name)
    signature = inspect.signature(method)
    _needs.require_among(extra, f"{owner.__name__}.{name}", signature.parameters, parameter)

    @functools.wraps(method)
    def intercepted(*args: Any, **kwargs: Any) -> Any:
        if (guard := guard_above.get()) is None:
            return method(*args, **kwargs)
        bound = signature.bind(*args, **kwargs)
        adjust(guard, bound.arguments)
        return method(*bound.args, **bound.kwargs)

    setattr(owner, name, intercepted)
