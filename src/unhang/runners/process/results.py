"""Pickles a result or an exception for the way back, with the exception's causes and traceback."""

import pickle
import sys
import traceback
import weakref
from types import TracebackType
from typing import Any

from unhang.runners.process.calls import Pickler, sent_classes

MAX_FRAMES = 200  # The innermost of a traceback.

# In a worker: the caller's id for each class that came by value.
received_classes: "weakref.WeakKeyDictionary[type, int]" = weakref.WeakKeyDictionary()

_NO_COLUMNS = b"\xe8\x00"  # An entry of a location table: one instruction, on the same line.
_SCALARS = (type(None), bool, int, float)

Place = tuple[str, str, int, str]  # Module, file, line, function.


class ResultPickler(Pickler):
    def reducer_override(self, value: Any) -> Any:
        # By value again, cloudpickle would overwrite the methods of the caller's own class with copies.
        if isinstance(value, type) and value in received_classes:
            return _callers_class, (received_classes[value],)
        if isinstance(value, BaseException):
            return _reduce_error(value)
        return super().reducer_override(value)


class _Trial(Pickler):
    """Leaves out exceptions, which see to their own parts, and may well lead back to the one that is being tried."""

    def reducer_override(self, value: Any) -> Any:
        return (tuple, ()) if isinstance(value, BaseException) else super().reducer_override(value)


def dumps_result(value: object) -> bytes:
    if type(value) in _SCALARS:  # The commonest results, and they need no pickler of ours.
        return pickle.dumps(value)
    return ResultPickler().dumps(value)


def portable(value: object) -> object:
    """The value if it can be pickled, and otherwise the name of its type."""
    try:
        _Trial().dumps(value)
    except Exception:
        return f"<{type(value).__name__}>"
    return value


def _callers_class(key: int) -> type:
    return sent_classes[key]


def _reduce_error(error: BaseException) -> tuple[Any, ...]:
    kind = type(error)
    builtin: Any = next(base for base in kind.__mro__ if base.__module__ == "builtins" and hasattr(base, "args"))
    reduced: Any = error.__reduce__()
    make, arguments, *rest = reduced
    state = rest[0] if rest else None
    if kind.__reduce__ is builtin.__reduce__:
        # Plain pickle would call the class with `args`, which breaks on any __init__ that takes something else.
        if isinstance(error, BaseExceptionGroup):
            arguments = (error.message, error.exceptions)
        make, arguments = _bare_error, (kind, builtin, tuple(map(portable, arguments)))
    if isinstance(state, dict):
        state = {name: portable(value) for name, value in state.items()}
    places = [
        (str(frame.f_globals.get("__name__")), frame.f_code.co_filename, line or 0, frame.f_code.co_name)
        for frame, line in traceback.walk_tb(error.__traceback__)
    ]
    links = {name: getattr(error, name) for name in ("__cause__", "__context__", "__suppress_context__")}
    return make, arguments, (state, links, places[-MAX_FRAMES:]), None, None, _restore_error


def _bare_error(kind: type, builtin: Any, arguments: tuple[object, ...]) -> object:
    error = builtin.__new__(kind, *arguments)
    builtin.__init__(error, *arguments)
    return error


def _restore_error(error: BaseException, saved: tuple[Any, dict[str, Any], list[Place]]) -> None:
    state, links, places = saved
    if state and type(error).__setstate__ is not BaseException.__setstate__:
        error.__setstate__(state)
    elif state:
        links = {**state, **links}
    for name, value in links.items():
        object.__setattr__(error, name, value)  # An exception may be a frozen dataclass.
    BaseException.with_traceback(error, _traceback(places))


def _traceback(places: list[Place]) -> TracebackType | None:
    """A real traceback, so that logging, debuggers and our own reading of errors treat it like any other."""
    stub = compile("frame()", "", "eval")
    stub = stub.replace(co_linetable=_NO_COLUMNS * (len(stub.co_code) // 2))  # Or it would underline the wrong words.
    inner = None
    for module, file, line, function in reversed(places):
        code = stub.replace(co_filename=file, co_name=function, co_qualname=function, co_firstlineno=line)
        frame = eval(code, {"__name__": module, "frame": sys._getframe})
        inner = TracebackType(inner, frame, 0, line)
    return inner
