"""Digests that are equal when two calls, or two results, differ only by timestamps, counters and fresh ids.

A value that cannot be compared within the bounds gets a digest that equals no other. Doubt therefore counts as news,
and raises no false alarm.

In arguments, only clock readings and names such as `request_id` are ignored, so deleting many rows by id is no loop. A
loop whose results change in more than such noise is not seen, and a poll that changes only in it looks like a loop.
"""

import enum
import os
import re
import weakref
from collections.abc import Callable
from functools import cache
from hashlib import blake2b
from types import FunctionType
from typing import Any, NamedTuple

MAX_ITEMS = 4096
MAX_DEPTH = 32
MAX_CHARACTERS = 4_000_000
LONGEST_RECEIPT = 120
MASKED_EDGE = 2048  # Noise is looked for in this many characters at each end. The middle must match exactly.

_TIME = r"""
    \d{4}-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d(?:[.,]\d+)?)? | \d\d?:\d\d:\d\d(?:[.,]\d+)?
  | 1[5-9]\d{8}(?:\d{3}){0,3}(?:\.\d+)?\b  # since 1970, in seconds to nanoseconds
"""
_ANY_TIME = rf"(?x)\b(?=\d)(?:{_TIME})"
# A time on the full minute, or at the end of a day, was chosen. Any other was read from a clock.
_CLOCK_READING = (
    r"\b(?:(?:\d{4}-\d\d-\d\d[T ])?(?!23:59:59)\d\d?:\d\d:(?!00(?![.,]0*[1-9]))\d\d(?:[.,]\d+)?|1\d{9}\.\d+)"
)
_RESULT_NOISE = rf"""(?x)
    \b(?: (?=\d)(?: {_TIME} | \d++\.\d++[ ]?(?:s|secs?|seconds)\b | \d++(?:\.\d++)?[ ]?ms\b )
        | (?=[\w-]{{16}})(?:
              [0-9a-fA-F]{{8}}(?:-[0-9a-fA-F]{{4}}){{3}}-[0-9a-fA-F]{{12}}
            | (?:[a-z]{{2,8}}_)?(?!0x)(?=[a-zA-Z]*+\d++[a-zA-Z]++\d)[0-9a-zA-Z]{{16,64}}\b  # a hash, or req_8fK2…
          )
        | \w++(?:(?<=[dD])(?:(?<=\b(?i:id))|(?<=\b(?i:pid))|(?<=_(?i:id))|(?<=[a-z]I[dD]))|(?<=\bts)|(?<=timestamp))
          (?:["']?[:=][ ]?["']?|[ ](?=\d))[\w.-]+  # id=7, "ticketId": "T7"
        | [ ](?:\#\d+\b|at[ ]0x\w+>)
      )
"""
# How often and for how long something was tried says nothing new about why it fails.
_TRIED = ("attempt", "try", "trie", "after", "took", "elapsed", "wait")
_DURATION = r"(?:\d++(?:\.\d++)?[ ]?(?:[hms]|(?:sec(?:ond)?|min(?:ute)?|hour)s?)(?![a-z])[ ]?)++"
_COUNTERS = rf"""(?xi)
    \b(?: (?:attempts?|(?:re)?tr(?:y|ies|ying|ied))(?:[ _]?(?:count|number|no|left))?[\s\#:=("'.]{{1,4}}\d++
        | \d++(?:st|nd|rd|th|/\d++)?[ ](?:\w++[ ])?(?:attempts?|(?:re)?tr(?:y|ies))\b
        | (?:after|took|elapsed|wait(?:ed|ing)?)[:= ]{{1,2}}{_DURATION} )
"""
_ANY_DURATION = rf"\b(?=\d){_DURATION}"
_WAITING_TOOL = r"sleep|wait|pause|delay"
_SLEEP_COMMAND = r"sleep[ (]+(?:-\w+ )?\d"
_FOUND_NOTHING = (
    r"(?i)^[^\w~]*$|\b(?:no(?! err)|not|nothing|empty)\b|\b(?:0 |(?=\w+\W+\[\]))(?:result|match|hit|item|row|file)"
)
_RECEIPT = r"(?i)~|^\d+$|\b(?:ok|done|clean|sent|true|none|written|success\w*|\w{3,}ed)\b"

# Other ids among the arguments say what the call is about: deleting a hundred rows by id is no loop.
_NOISY_ARGUMENT = r"(?i)_?(?:ts|now|timestamp|nonce|(?:request|req|trace|correlation|call)[_-]?id|idempotency[_-]?key)"
_VALUE_MODULES = frozenset({"datetime", "decimal", "fractions", "ipaddress", "pathlib", "uuid"})

_compiled = cache(re.compile)  # On first use: a hook is a new process for each call, and needs few of them.


class CallDigest(NamedTuple):
    exact: int
    timeless: int  # Leaves out every time, even a chosen one.
    waits: bool = False  # It is a sleep, or has one in its command.
    objects: tuple[Any, ...] = ()  # Weak references.

    def comparable(self) -> bool:
        """Opaque arguments count by address, which names the same object only for as long as that object lives."""
        return all(reference() is not None for reference in self.objects)


class ResultDigest(NamedTuple):
    value: int
    is_receipt: bool = False  # Such as "ok": bulk work gets it again and again.
    is_empty: bool = False  # Such as "no results for …".


def digest_call(tool: str, args: object) -> CallDigest:
    try:
        writer = _Writer(arguments=True)
        text = writer.text((tool, args))
        timeless = _hash(without_times := _masked(text, _ANY_TIME))
        exact = timeless if without_times == text else _hash(_masked(text, _CLOCK_READING))
        start = text[:MASKED_EDGE].lower()
        waits = _compiled(_WAITING_TOOL).search(start.partition("\0")[0]) or _compiled(_SLEEP_COMMAND).search(start)
        return CallDigest(exact, timeless, bool(waits), tuple(writer.objects))
    except Exception:  # Too big, or the user's own container raised.
        return CallDigest(_unique(), _unique())


def held_by_lambda(function: Callable[..., object] | None) -> list[object]:
    """Stands in for the arguments of `lambda: save(row)`. An object counts by address: the call may change it."""
    if type(function) is not FunctionType or function.__code__.co_name != "<lambda>":
        return []
    from unhang.core.identity import captured  # Not at the top, where every hook would pay for it.

    code, constants, *held = captured(function) or ((), ())
    return [
        hash((code, constants)),
        *(each if isinstance(each, str | bytes | int | float) else id(each) for each in held),
    ]


def digest_result(result: object, *, error: bool) -> ResultDigest:
    try:
        text = _masked(_Writer(arguments=False).text(result), _RESULT_NOISE)
    except Exception:
        return ResultDigest(_unique())
    ends = (text if len(text) <= 2 * MASKED_EDGE else text[:MASKED_EDGE] + text[-MASKED_EDGE:]).lower()
    if any(map(ends.__contains__, _TRIED)):
        text = _masked(text, _COUNTERS)
    if error:
        text = _masked(text, _ANY_DURATION)
    if error or len(text) > LONGEST_RECEIPT:
        return ResultDigest(_hash(text))
    is_empty = bool(_compiled(_FOUND_NOTHING).search(text))
    return ResultDigest(_hash(text), not is_empty and bool(_compiled(_RECEIPT).search(text)), is_empty)


def _masked(text: str, noise: str) -> str:
    mask = _compiled(noise).sub
    if len(text) <= 2 * MASKED_EDGE:
        return mask("~", text)
    return mask("~", text[:MASKED_EDGE]) + text[MASKED_EDGE:-MASKED_EDGE] + mask("~", text[-MASKED_EDGE:])


def _hash(text: str) -> int:
    """The same in every process, unlike `hash`."""
    return int.from_bytes(blake2b(text.encode(errors="surrogatepass"), digest_size=7).digest())


def _unique() -> int:
    return int.from_bytes(os.urandom(7))


class _Writer:
    """Writes a value as text without its `repr`, which may be slow or hide a difference."""

    def __init__(self, *, arguments: bool) -> None:
        self.objects: list[weakref.ref[object]] = []
        self._arguments = arguments
        self._items_left = MAX_ITEMS
        self._characters_left = MAX_CHARACTERS

    def text(self, value: object, depth: int = 0) -> str:
        self._items_left -= 1
        if self._items_left < 0 or depth > MAX_DEPTH:
            raise OverflowError
        if isinstance(value, (str, bytes, bytearray)):
            self._characters_left -= len(value)
            if self._characters_left < 0:
                raise OverflowError
            return value if isinstance(value, str) else value.decode("latin-1")
        if value is None or isinstance(value, (int, float)):
            return str(value)
        if isinstance(value, (list, tuple)):
            return "[" + "\0".join([self.text(item, depth + 1) for item in value]) + "]"
        if isinstance(value, dict):  # Any other mapping may be a view of a database.
            return self._mapping(value, depth + 1)
        if isinstance(value, (set, frozenset)):
            return "{" + "\0".join(sorted(self.text(item, depth + 1) for item in value)) + "}"
        return self._object(value, depth + 1)

    def _mapping(self, mapping: dict[object, object], depth: int) -> str:
        entries = []
        for key, value in dict.items(mapping):
            name = self.text(key, depth)
            if not (self._arguments and _compiled(_NOISY_ARGUMENT).fullmatch(name)):
                entries.append(f"{name}={self.text(value, depth)}")
        return "{" + "\0".join(sorted(entries)) + "}"

    def _object(self, value: object, depth: int) -> str:
        kind = type(value)
        if isinstance(value, enum.Enum) or kind.__module__.partition(".")[0] in _VALUE_MODULES:
            return str(value)
        if isinstance(value, BaseException):
            return kind.__name__ + self.text((value.args or str(value), getattr(value, "filename", None)), depth)
        for listing in ("__dataclass_fields__", "__struct_fields__", "__pydantic_fields__"):
            if (fields := getattr(kind, listing, None)) is not None:
                held = getattr(value, "__dict__", None)  # On a mapped row, reading an attribute may run a query.
                content = {name: held.get(name) if held else getattr(value, name) for name in fields}
                return kind.__name__ + self._mapping(content, depth)
        if not self._arguments:
            raise TypeError("an opaque result may hold anything")
        self.objects.append(weakref.ref(value))
        return f"<{id(value):x}>"
