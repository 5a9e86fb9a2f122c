"""What makes two calls the same.

Arguments are encoded with their types, so 1, 1.0, True and "1" all differ. Journals hold hashes of this encoding,
so changing it would let a repeat through after an upgrade.
"""

import os
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import Enum
from functools import cached_property, lru_cache
from hashlib import blake2b
from types import BuiltinMethodType, FunctionType, MappingProxyType, SimpleNamespace
from typing import Any

from msgspec import Struct

from unhang.core.value_objects import as_plain, package_of
from unhang.core.values import plain_text

DEEPEST = 100  # Levels of an argument. A deeper value counts by its type.
_LONG = 256
_SCALARS = frozenset({str, int, float, bool, type(None)})
_CONTAINERS = frozenset({dict, list, tuple})
_HAVE_EXACT_TEXT = frozenset({"datetime", "decimal", "fractions", "ipaddress", "pathlib", "uuid"})
_GENERATED = frozenset({"builtins", "datetime", "uuid"})  # The packages of fresh ids and times.
_FRAMEWORKS = frozenset({"agents", "fastmcp", "google", "langchain", "langgraph", "mcp", "pydantic_ai", "strands"})
_CONTEXTS = frozenset({"Context", "RunContext", "RunContextWrapper", "Runtime", "ToolContext", "ToolRuntime"})


class Identity(Struct, frozen=True):
    """Two calls are the same if they share `digest`, and `exact` where both have one."""

    digest: str  # What the journal looks up. Value objects count here only by their type, as in every release.
    exact: str = ""  # With value objects counted by value. Empty if there are none.
    former: str | None = None  # What release 0.1.0 has in place of `digest`, if that differs.
    opaque: tuple[object, ...] = ()  # The objects that could not be compared at all.
    is_comparable: bool = True  # Whether those are at most `self` and `cls`.


def identify(salt: bytes, place: tuple[str, ...], arguments: Mapping[str, Any]) -> Identity:
    """`place` is the call's scopes and tool."""
    start = _hasher_for(salt, place)
    hasher = start.copy()
    for name in sorted(arguments, key=str) if len(arguments) > 1 else arguments:
        if type(value := arguments[name]) not in _SCALARS:
            return _identify_objects(start, arguments)
        hasher.update(f",{name!a}={_scalar(value)}".encode(errors="surrogatepass"))
    return Identity(hasher.hexdigest())


def _identify_objects(hasher: blake2b, arguments: Mapping[str, Any]) -> Identity:
    encoder = first = _Encoder()
    digest = exact = _digest(hasher, arguments, first)
    if first.opaque:
        exact = _digest(hasher, arguments, encoder := _Encoder(by_value=True))
    former = _digest(hasher, arguments, _Encoder(all_fields=True)) if first.left_fields_out else None
    opaque = (*encoder.receivers, *encoder.opaque)
    return Identity(digest, "" if exact == digest else exact, former, opaque, not encoder.opaque)


def _digest(start: blake2b, arguments: Mapping[str, Any], encoder: "_Encoder") -> str:
    hasher = start.copy()
    for name in sorted(arguments, key=str):
        hasher.update(f",{name!a}={encoder.argument(name, arguments[name])}".encode(errors="surrogatepass"))
    return hasher.hexdigest()


def _whole(value: object) -> tuple[str, list[object]]:
    """The digest of all that one value holds, and the parts of it that could not be compared."""
    encoder = _Encoder(by_value=True, all_fields=True)
    return _digest(_hasher_for(b"", ()), {"": value}, encoder), encoder.opaque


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
    digest, opaque = _whole(key)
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
    return any(base.__name__ in _CONTEXTS and package_of(base) in _FRAMEWORKS for base in kind.__mro__)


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
            (first, first_opaque), (second, second_opaque) = _whole(a), _whole(b)
            if first != second or not same_objects(first_opaque, second_opaque):
                return True
    return False


class _Encoder:
    """`by_value` looks into value objects. `all_fields` keeps what pydantic filled in. `strict` fails if opaque."""

    def __init__(self, *, by_value: bool = False, all_fields: bool = False, strict: bool = False) -> None:
        self._by_value, self._all_fields, self._strict = by_value, all_fields, strict
        self.opaque: list[object] = []
        self.receivers: list[object] = []
        self.left_fields_out = False
        # Each container is read once, so a cycle ends and shared parts cannot blow up. Holding it keeps its id unique.
        self._seen: dict[int, tuple[object, str]] = {}

    def argument(self, name: str, value: object) -> str:
        if name in ("self", "cls") and type(value) not in _CONTAINERS and type(value) not in _SCALARS:
            self.receivers.append(value)  # Its fields are state, which the first call may have changed.
            return f"<{_name(type(value))}>"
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
        if self._strict:
            raise TypeError("It cannot be compared.")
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
        if package_of(type(value)) in _HAVE_EXACT_TEXT or type(value) in (range, complex):
            return ascii(str(value))
        if (fields := _fields(value)) is not None:
            if not self._all_fields and (filled_in := _filled_in(value, fields)):
                self.left_fields_out = True
                fields = {name: field for name, field in fields.items() if name not in filled_in}
            return self._pairs(fields.items(), depth)
        return self._value_object(value, depth) if self._by_value else None

    def _value_object(self, value: Any, depth: int) -> str | None:
        if (plain := as_plain(value)) is not None:
            return self._encode(plain, depth)
        if callable(value) or not any("__eq__" in vars(base) for base in type(value).__mro__[:-1]):
            return None
        # Its class says that equal ones are alike. But one that holds a session or a lock is more than a value.
        inner = self if self._strict else _Encoder(by_value=True, all_fields=self._all_fields, strict=True)
        return inner._encode(_state(value), depth)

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


def _filled_in(record: Any, fields: Mapping[str, object]) -> set[str]:
    """What a pydantic model holds that its caller did not set: a fresh id or time, or a `cached_property`.

    A fixed default stays, to equal the same value when it is given. So does what may have been changed in place.
    """
    if (given := getattr(record, "__pydantic_fields_set__", None)) is None:
        return set()
    declared = type(record).__pydantic_fields__
    return {
        name
        for name, value in fields.items()
        if name not in given and (_is_generated(value, declared[name]) if name in declared else _is_cache(record, name))
    }


def _is_generated(value: object, field: Any) -> bool:
    kind = type(value)
    is_scalar = package_of(kind) in _GENERATED and kind.__hash__ is not None and kind is not tuple
    return is_scalar and bool(value) and not field.is_required() and value != field.default


def _state(value: Any) -> object:
    """What pickle would keep of it, without its caches. Raises if it cannot be pickled."""
    _, made_from, *rest = value.__reduce_ex__(2)
    parts = [part for each in (*made_from, *rest) for part in (each if type(each) is tuple else [each])]
    return [_without_caches(value, part) if type(part) is dict else part for part in parts if part is not type(value)]


def _without_caches(owner: object, attributes: dict[object, object]) -> dict[object, object]:
    return {name: held for name, held in attributes.items() if not _is_cache(owner, name)}


def _is_cache(owner: object, name: object) -> bool:
    if type(name) is not str:
        return False
    is_named_so = name.startswith("_") and ("cache" in name or name.strip("_") == "hash")
    return is_named_so or isinstance(getattr(type(owner), name, None), cached_property)


def _name(kind: type) -> str:
    """Without its module, which differs between a script and its import, and between versions of Python."""
    return kind.__qualname__
