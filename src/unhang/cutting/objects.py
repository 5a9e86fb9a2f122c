"""Finds the objects that a thread is working with, without running any of their code."""

import dis
import functools
import gc
import inspect
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from types import CodeType, FrameType, FunctionType, ModuleType, NoneType

MOST_ATTRIBUTES = 200  # of one object

# A pool keeps its connections in one of these. Whatever has one in a plain attribute is part of that connection.
_NOT_FOLLOWED = (dict, list, set, frozenset, tuple, deque, str, bytes, int, NoneType, type, ModuleType, FunctionType)
_VARIABLES = ("LOAD_FAST", "LOAD_DEREF", "LOAD_GLOBAL", "LOAD_NAME", "STORE_FAST_LOAD_FAST")


def self_of(frame: FrameType) -> object:
    return frame.f_locals.get("self") if frame.f_code.co_varnames[:1] == ("self",) else None


def within(held: object, depth: int) -> Iterator[object]:
    """The object, and what its attributes lead to in so many steps."""
    yield held
    if depth and not issubclass(type(held), _NOT_FOLLOWED):
        values = gc.get_referents(held)
        if dict in map(type, values):  # Its attributes may be in one of those.
            with suppress(AttributeError):
                values += list(object.__getattribute__(held, "__dict__").values())
        for each in values[:MOST_ATTRIBUTES]:
            if not issubclass(type(each), _NOT_FOLLOWED):  # isinstance() could run a proxy's __class__
                yield from within(each, depth - 1)


def named_in_call(frame: FrameType) -> Iterator[object]:
    """What the call in progress names, from the left: for `self.db.execute(text)`, first `self`, then `self.db`.

    None stands for what cannot be had without running code. Built-in names are left out.
    """
    for variable, *attributes in _names(frame.f_code, frame.f_lasti):
        if (held := frame.f_locals.get(variable, frame.f_globals.get(variable))) is not None:
            yield held
            for attribute in attributes:
                found = inspect.getattr_static(held, attribute, None)
                yield (held := getattr(held, attribute, None) if inspect.ismemberdescriptor(found) else found)


@functools.lru_cache(maxsize=256)
def _names(code: CodeType, offset: int) -> list[list[str]]:
    chains: list[list[str]] = []
    is_open = False
    for each in _expression(code, offset):
        if each.opname in ("LOAD_ATTR", "LOAD_METHOD") and is_open:
            chains[-1].append(each.argval)
        elif is_open := each.opname.startswith(_VARIABLES):
            names = each.argval if isinstance(each.argval, tuple) else (each.argval,)
            chains += [[name] for name in names[each.opname.startswith("STORE") :]]
    return chains


def _expression(code: CodeType, offset: int) -> Iterable[dis.Instruction]:
    """The instructions of the call at that offset: back to where they add up to one value on the stack."""
    steps = list(dis.get_instructions(code))
    last = max(number for number, each in enumerate(steps) if each.offset <= offset)
    last += {"PRECALL": 1, "FOR_ITER": -1}.get(steps[last].opname, 0)
    values = 0
    for first in range(last, -1, -1):
        stores = steps[first].opname == "STORE_FAST_LOAD_FAST"  # its first half ends the statement before
        values += stores or dis.stack_effect(steps[first].opcode, steps[first].arg, jump=False)
        if values >= 1:
            return steps[first : last + 1]
    return ()
