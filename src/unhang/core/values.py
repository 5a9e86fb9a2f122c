"""Looks inside a value of any type without running code of that type's own, which may raise or hang."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from enum import Enum
from types import MemberDescriptorType, SimpleNamespace
from typing import Any, cast

from msgspec import Struct

Fields = Iterable[tuple[object, object]]

SEQUENCES = (list, tuple, set, frozenset, deque)
BINARY = (bytes, bytearray, memoryview)

MAX_DECODED = 16_384
MAX_INT_BITS = 4096
_PRINTS_PLAINLY = frozenset({"datetime", "decimal", "fractions", "ipaddress", "pathlib", "pathlib._local", "uuid"})


def fields_of(value: Any) -> Fields | None:
    """The entries of a dict, or the fields of a record that its own `repr` would show. None for anything else."""
    kind = type(value)
    if issubclass(kind, dict):
        return cast(Fields, dict.items(value))
    if kind is list or kind is str:
        return None
    if kind is type(os.environ):
        return cast(Fields, value.items())
    if kind is SimpleNamespace:
        return cast(Fields, vars(value).items())
    if issubclass(kind, tuple):
        names = _of_class(kind, "_fields")
        return zip(names, items_of(value), strict=False) if type(names) is tuple else None
    if type(declared := _declared_fields(kind)) is dict:
        return _attributes(value, [name for name, field in declared.items() if field.repr])
    if issubclass(kind, Struct):
        return _attributes(value, kind.__struct_fields__)
    return None


def unshown_fields(value: object) -> Iterable[tuple[str, object]]:
    """What a record keeps out of its `repr`, and what one of pydantic's secrets holds."""
    kind = type(value)
    if kind is dict or kind is list or kind is str:
        return ()
    if type(declared := _declared_fields(kind)) is dict:
        return _attributes(value, [name for name, field in declared.items() if not field.repr])
    if _of_class(kind, "get_secret_value") is not None:
        return [("secret", held) for _, held in _attributes(value, ["_secret_value"])]
    return ()


def items_of(value: Any) -> Iterator[object]:
    """The items of one of the `SEQUENCES`, whatever a subclass has made of `__iter__`."""
    base: Any = next(base for base in SEQUENCES if issubclass(type(value), base))
    return cast("Iterator[object]", base.__iter__(value))


def plain_text(value: Any) -> str | None:
    """A string, number, enum, path, date or the like as text. None for anything else."""
    kind = type(value)
    if issubclass(kind, str):
        return str.__str__(value)
    if value is None or kind is bool or kind.__module__ in _PRINTS_PLAINLY:
        return str(value)
    if issubclass(kind, Enum):
        return f"{kind.__name__}.{value._name_}"
    if issubclass(kind, int):
        return int.__repr__(value) if int.bit_length(value) <= MAX_INT_BITS else None
    if issubclass(kind, float):
        return float.__repr__(value)
    if kind is bytes or kind is bytearray:
        return str(value[:MAX_DECODED], errors="replace")
    return None


def _declared_fields(kind: type) -> Any:
    return _of_class(kind, "__dataclass_fields__") or _of_class(kind, "__pydantic_fields__")


def _of_class(kind: type, name: str) -> Any:
    return next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), None)


def _attributes(value: object, names: Iterable[str]) -> Iterator[tuple[str, object]]:
    kind = type(value)
    own = object.__getattribute__(value, "__dict__") if _of_class(kind, "__dict__") is not None else {}
    for name in names:
        if name in own:
            yield name, own[name]
        elif type(slot := _of_class(kind, name)) is MemberDescriptorType:
            try:
                yield name, slot.__get__(value)
            except AttributeError:  # A slot that was never set.
                continue
