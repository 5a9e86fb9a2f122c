"""What makes two calls the same.

Arguments are encoded with their types, so 1, 1.0, True and "1" all differ. Journals hold hashes of this encoding,
so changing it would let a repeat through after an upgrade.
"""

import os
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import Enum
from functools import lru_cache
from hashlib import blake2b
from types import BuiltinMethodType, FunctionType, MappingProxyType, SimpleNamespace
from typing import Any

from msgspec import Struct

from unhang.core.values import plain_text

DEEPEST = 100
_LONG = 256
_SCALARS = frozenset({str, int, float, bool, type(None)})
_CONTAINERS = frozenset({dict, list, tuple})
_HAVE_EXACT_TEXT = frozenset({"datetime", "decimal", "fractions", "ipaddress", "pathlib", "uuid"})
_FRAMEWORKS = frozenset({"agents", "fastmcp", "google", "langchain", "langgraph", "mcp", "pydantic_ai", "strands"})
_CONTEXTS = frozenset({"Context", "RunContext", "RunContextWrapper", "Runtime", "ToolContext", "ToolRuntime"})


def identify(salt: bytes, place: tuple[str, ...], arguments: Mapping[str, Any]) -> tuple[str, tuple[object, ...]]:
    """The identity of a call, and the arguments that counted only by their type. `place` is its scopes and tool."""
    hasher = _hasher_for(salt, place).copy()
    encoder = None
    for name in sorted(arguments, key=str) if len(arguments) > 1 else arguments:
        value = arguments[name]
        if type(value) in _SCALARS:
            text = _scalar(value)
        else:
            encoder = encoder or _Encoder()
            text = encoder.argument(name, value)
        hasher.update(f",{name!a}={text}".encode(errors="surrogatepass"))
    return hasher.hexdigest(), tuple(encoder.opaque) if encoder else ()


@lru_cache(maxsize=1024)
def _hasher_for(salt: bytes, place: tuple[str, ...]) -> blake2b:
    return blake2b(ascii(place).encode(), digest_size=16, key=salt)


def salted(salt: bytes, text: str) -> str:
    return blake2b(text.encode(errors="surrogatepass"), digest_size=16, key=salt).hexdigest()


def key_text(key: object) -> str | None:
    """An idempotency key as text that no other key has. None if it cannot be told from another of its type."""
    if isinstance(key, str):
        return key
    if not isinstance(key, bytes | bytearray) and (text := plain_text(key)):
        return text
    digest, opaque = identify(b"", (), {"": key})
    return None if opaque else digest


def identifying(
    arguments: Mapping[str, Any], names: Sequence[str] | None, key_arg: str | None, parameters: frozenset[str] | None
) -> Mapping[str, Any]:
    """The arguments that count. Names that do not fit the tool are set aside, or unlike calls would look the same."""
    if names is not None:
        fit = parameters.issuperset(names) if parameters is not None else not arguments.keys().isdisjoint(names)
        if fit or not names:
            arguments = {name: arguments[name] for name in names if name in arguments}
    return arguments if key_arg is None else {name: value for name, value in arguments.items() if name != key_arg}


def without_context(arguments: dict[str, Any]) -> dict[str, Any]:
    """Leaves out a framework's own context argument, which is new for each call."""
    for value in arguments.values():
        if type(value) not in _SCALARS and _is_context(value):
            return {name: value for name, value in arguments.items() if not _is_context(value)}
    return arguments


def _is_context(value: object) -> bool:
    kind: type = type(value)
    return _is_context_type(kind)


@lru_cache(maxsize=256)
def _is_context_type(kind: type) -> bool:
    return any(base.__name__ in _CONTEXTS and _package(base) in _FRAMEWORKS for base in kind.__mro__)


def same_objects(ours: Sequence[object], theirs: Sequence[object]) -> bool:
    return len(ours) == len(theirs) and all(a is b for a, b in zip(ours, theirs, strict=True))


def captured(function: Callable[..., Any] | None) -> tuple[object, ...]:
    """The shape of a function, then what it holds: `lambda: send(to)` has no arguments, and yet its calls differ."""
    if type(function) is not FunctionType:
        return ("built in", function.__self__) if isinstance(function, BuiltinMethodType) else ()
    code = function.__code__
    try:
        cells = [cell.cell_contents for cell in function.__closure__] if function.__closure__ else ()
    except ValueError:  # A variable that has no value yet.
        return ()
    if code.co_name != "<lambda>":
        return code.co_name, function.__module__, *cells
    return (code.co_code, code.co_names), code.co_consts, *map(function.__globals__.get, code.co_names), *cells


def closures_differ(ours: tuple[object, ...], theirs: tuple[object, ...]) -> bool:
    """Functions of different shapes are left to the name of the tool, which says that they do the same."""
    if not ours or not theirs or ours[0] != theirs[0]:
        return False
    if len(ours) != len(theirs):
        return True
    for a, b in zip(ours, theirs, strict=True):
        if a is not b:
            (first, first_opaque), (second, second_opaque) = (identify(b"", (), {"": value}) for value in (a, b))
            if first != second or not same_objects(first_opaque, second_opaque):
                return True
    return False


class _Encoder:
    def __init__(self) -> None:
        self.opaque: list[object] = []
        # Each container is read once, so a cycle ends and shared parts cannot blow up. Holding it keeps its id unique.
        self._seen: dict[int, tuple[object, str]] = {}

    def argument(self, name: str, value: object) -> str:
        if name in ("self", "cls") and type(value) not in _CONTAINERS:
            return self._by_type(value)  # Its fields are state, which the first call may have changed.
        return self._encode(value, 0)

    def _encode(self, value: Any, depth: int) -> str:
        kind = type(value)
        if kind in _SCALARS:
            return _scalar(value)
        if id(value) in self._seen:
            return self._seen[id(value)][1]
        self._seen[id(value)] = value, f"^{depth}"
        try:
            inside = self._inside(value, depth + 1) if depth < DEEPEST else None
        except Exception:  # Its own code raised, or another thread changed it.
            inside = None
        if inside is None:
            text = self._by_type(value)
        else:
            text = f"{_name(kind)}({inside if len(inside) <= _LONG else '#' + salted(b'', inside)})"
        self._seen[id(value)] = value, text
        return text

    def _by_type(self, value: object) -> str:
        self.opaque.append(value)
        return f"<{_name(type(value))}>"

    def _inside(self, value: Any, depth: int) -> str | None:
        if isinstance(value, dict | MappingProxyType) or value is os.environ:
            return self._pairs(value.items(), depth)
        if isinstance(value, list | tuple | deque):
            if len(value) > _LONG and _SCALARS.issuperset(map(type, value)):
                return ascii(list(value))
            return ",".join([self._encode(item, depth) for item in value])
        if isinstance(value, set | frozenset):
            return ",".join(sorted([self._encode(item, depth) for item in value]))
        if isinstance(value, bytes | bytearray | memoryview):
            return blake2b(bytes(value), digest_size=16).hexdigest()
        if isinstance(value, Enum):
            return self._encode(value.value, depth)
        if isinstance(value, str):
            return self._encode(str.__str__(value), depth)
        if isinstance(value, int | float):
            return hex(value) if isinstance(value, int) else float.__repr__(value)
        if _package(type(value)) in _HAVE_EXACT_TEXT or type(value) in (range, complex):
            return ascii(str(value))
        fields = _fields(value)
        return None if fields is None else self._pairs(fields.items(), depth)

    def _pairs(self, pairs: Iterable[tuple[object, object]], depth: int) -> str:
        by_key = sorted([(self._encode(key, depth), item) for key, item in pairs], key=lambda pair: pair[0])
        return ",".join([f"{key}:{self._encode(item, depth)}" for key, item in by_key])


def _scalar(value: object) -> str:
    if type(value) is str:
        return ascii(value) if len(value) <= _LONG else "#" + salted(b"", value)
    return hex(value) if type(value) is int else repr(value)


def _fields(value: object) -> Mapping[str, object] | None:
    """Every field of a dataclass, msgspec, attrs or pydantic record, shown in its `repr` or not."""
    kind = type(value)
    if kind is SimpleNamespace:
        return vars(value)
    if hasattr(kind, "__pydantic_fields__"):
        return vars(value) | (getattr(value, "__pydantic_extra__", None) or {})
    if isinstance(value, Struct):
        names: Iterable[str] = value.__struct_fields__
    elif hasattr(kind, "__attrs_attrs__"):
        names = [field.name for field in kind.__attrs_attrs__]
    elif hasattr(kind, "__dataclass_fields__"):
        names = kind.__dataclass_fields__
    else:
        return None
    return {name: getattr(value, name, None) for name in names}


def _package(kind: type) -> str:
    return str(kind.__module__).partition(".")[0]


def _name(kind: type) -> str:
    """Without its module, which differs between a script and its import, and between versions of Python."""
    return kind.__qualname__
