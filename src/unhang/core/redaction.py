"""Turns whatever a tool takes, returns or raises into bounded text with no secrets in it.

Nothing here raises, and nothing calls a value's `__repr__`, which may raise, hang or leak.
"""

import math
from collections.abc import Collection, Iterable, Mapping
from itertools import islice
from typing import Any

import msgspec

from unhang.core import secret_text
from unhang.core.secret_text import MAX_NAME, compiled, is_secret_name
from unhang.core.values import BINARY, SEQUENCES, fields_of, items_of, plain_text

REDACTED = "[redacted]"
CUT = "…"

TEXT_LIMIT = 2000
ARGUMENTS_LIMIT = 4000
LOOKAHEAD = 512  # How far past a cut we read, to recognise a secret that the cut would split.
SHORT_TEXT = 80
MAX_DEPTH = 12
MAX_VALUES = 1000  # Looked at in one call, whether shown or not.
MAX_SECRETS = 64
MAX_SECRET_LENGTH = 16_384
MAX_CAUSES = 6
MIN_FOUND_IN_TEXT = 6  # "token: the" hides a word there, and must not hide it in the result too.
_BIG = 1 << 63


def redact_text(text: str, limit: int = TEXT_LIMIT, secrets: Collection[str] = ()) -> str:
    """`text` without its secrets, in at most `limit` characters that any database or encoder accepts."""
    return _redact(text, limit, secrets, None)


def _redact(text: str, limit: int, secrets: Collection[str], found: list[str] | None) -> str:
    size = len(text)
    if size <= SHORT_TEXT and size <= limit and not secrets and text.isprintable():  # noqa: SIM102
        if size < 6 or not secret_text.may_hold_secret(text):
            return text
    spans = list(secret_text.recognised(text[: limit + LOOKAHEAD]))
    if found is not None:
        found += [text[start:end] for start, end in spans if end - start >= MIN_FOUND_IN_TEXT]
    spans += secret_text.literal(text, secrets, limit)
    # Only characters before `limit` are ever shown, however much redaction shortens the text: those after it were
    # read without their own lookahead.
    pieces: list[str] = []
    position = 0
    for start, end in sorted(spans):
        if position <= start < min(end, limit):
            pieces += (text[position:start], REDACTED)
        if start < limit and start < end:
            position = max(position, end)
    shown = "".join(pieces) + text[position:limit]
    if len(shown) > limit or size > max(limit, position):
        shown = shown[: limit - 1] + CUT if limit > 0 else ""
    if not shown.isascii():
        shown = shown.encode(errors="replace").decode()
    return shown.replace("\0", "\ufffd")


def redact_arguments(
    arguments: Mapping[str, object], secret_args: Collection[str] = ()
) -> tuple[dict[str, object], tuple[str, ...]]:
    """A JSON-safe, bounded copy of a call's arguments, and the secrets that were found in them."""
    if not arguments:
        return {}, ()
    try:
        first = _Copier((), secret_args)
        copy = first.arguments(arguments)
        if not first.found:
            return copy, ()
        secrets = first.secrets()
        return _Copier(secrets, secret_args).arguments(arguments), secrets  # One argument may quote another.
    except Exception:
        return {CUT: "<unreadable>"}, ()


def describe_value(value: object, secrets: Collection[str] = (), limit: int = TEXT_LIMIT) -> str:
    """A result as text: a string as it is, anything else as JSON."""
    if value is None:
        return "null"
    if type(value) is str:
        return _redact(value, limit, secrets, None)
    if type(value) is int and not secrets and -_BIG < value < _BIG:
        return str(value)[:limit]
    copy = _Copier(secrets, (), limit).copy(value, 0)
    text = copy if isinstance(copy, str) else msgspec.json.encode(copy).decode()
    return text if len(text) <= limit else text[: max(limit - 1, 0)] + CUT


def describe_error(error: BaseException, secrets: Collection[str] = (), limit: int = TEXT_LIMIT) -> str:
    """An exception and its causes: `ValueError: no user; caused by KeyError: 7`."""
    chain = [error]
    for link in chain:
        cause = link.__cause__ if link.__cause__ is not None or link.__suppress_context__ else link.__context__
        members = link.exceptions[:MAX_CAUSES] if isinstance(link, BaseExceptionGroup) else ()
        for inner in (*members, cause):
            if inner is not None and len(chain) < MAX_CAUSES and not any(inner is known for known in chain):
                chain.append(inner)
    lines = dict.fromkeys(_describe_link(link, secrets, limit) for link in chain)
    text = "; caused by ".join(lines)
    return text if len(text) <= limit else text[: max(limit - 1, 0)] + CUT


def _describe_link(error: BaseException, secrets: Collection[str], limit: int) -> str:
    try:
        message = _redact(_message(error, secrets, limit), limit, secrets, None)
    except Exception:
        message = "<unreadable>"
    return f"{type(error).__name__}: {message}" if message else type(error).__name__


def _message(error: BaseException, secrets: Collection[str], limit: int, depth: int = 0) -> str:
    # The built-in `__str__` methods print their arguments with `repr`, so those get only plain values.
    inherited = next(cls for cls in type(error).__mro__ if "__str__" in vars(cls)).__module__ == "builtins"
    if not inherited or isinstance(error, BaseExceptionGroup | UnicodeError):
        return str(error)
    if isinstance(error, OSError) and type(error.errno) is int and type(error.strerror) is str:
        name = f": {describe_value(error.filename, secrets, limit)}" if error.filename is not None else ""
        return f"[Errno {error.errno}] {error.strerror}{name}"
    parts = []
    for argument in error.args[:MAX_CAUSES]:
        if type(argument) is str:
            parts.append(argument[: limit + MAX_SECRET_LENGTH])
        elif issubclass(type(argument), BaseException) and depth < MAX_CAUSES:
            parts.append(_message(argument, secrets, limit, depth + 1))
        else:
            parts.append(describe_value(argument, secrets, limit))
    return ", ".join(parts)


def printable(text: str) -> str:
    """`text` on one line, with whatever could steer a terminal or reorder the line written as an escape."""
    if text.isprintable():
        return text
    unsafe = compiled(r"[\x00-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufeff]")
    return str(unsafe.sub(lambda match: match[0].encode("unicode_escape").decode(), text))


def _json_size(text: str) -> int:
    return len(text) + 2 if len(text) <= SHORT_TEXT and text.isascii() else len(msgspec.json.encode(text))


class _Copier:
    """Copies values as JSON-safe ones until its room is used up, and notes the secrets that it meets."""

    __slots__ = ("found", "known", "path", "room", "secret_names", "values_left")

    def __init__(self, known: Collection[str], secret_names: Collection[str], room: int = ARGUMENTS_LIMIT) -> None:
        self.known = known
        self.secret_names = secret_names
        self.room = room
        self.values_left = MAX_VALUES
        self.found: list[str] = []
        self.path: list[int] = []

    def secrets(self) -> tuple[str, ...]:
        return tuple(islice(dict.fromkeys(secret[:MAX_SECRET_LENGTH] for secret in self.found), MAX_SECRETS))

    def arguments(self, arguments: Mapping[str, object]) -> dict[str, object]:
        copy: dict[str, object] = {}
        spare, left = self.room, len(arguments)
        for name, value in islice(arguments.items(), MAX_VALUES):
            # Each argument gets its share, so a long body does not crowd out the address after it.
            self.room = share = min(spare, max(spare // left, SHORT_TEXT))
            self.values_left = max(self.values_left, MAX_VALUES // len(arguments))
            self.add(copy, name, value, 0)
            spare -= share - self.room
            left -= 1
        return copy

    def copy(self, value: Any, depth: int) -> object:
        kind = type(value)
        if kind is str:
            return self.text(value)
        self.room -= 5
        if value is None or kind is bool:
            return value
        if kind is float or (kind is int and -_BIG < value < _BIG):
            digits = repr(value)
            self.room -= len(digits) - 4
            return REDACTED if digits in self.known else value if math.isfinite(value) else digits
        if depth >= MAX_DEPTH or id(value) in self.path:
            return CUT
        self.path.append(id(value))
        try:
            return self.compound(value, depth + 1)
        except Exception:  # Changed by another thread as we read it, for one.
            return self.text(f"<{kind.__name__}>")
        finally:
            self.path.pop()

    def text(self, text: str) -> str:
        shown = _redact(text, max(self.room, 1), self.known, self.found)
        if (size := _json_size(shown)) > max(self.room, 0) + SHORT_TEXT:  # Some characters take up to six bytes.
            shown = shown[: len(shown) * max(self.room, 0) // size] + CUT
        self.room -= _json_size(shown) + 1
        return shown

    def compound(self, value: Any, depth: int) -> object:
        if (fields := fields_of(value)) is not None:
            copy: dict[str, object] = {}
            for name, field in islice(fields, max(self.values_left, 0) + 1):
                self.add(copy, name, field, depth)
            return copy
        if issubclass(type(value), SEQUENCES):
            return self.sequence(items_of(value), depth)
        if issubclass(type(value), BINARY):
            return self.text(f"<{memoryview(value).nbytes} bytes>")
        text = plain_text(value)
        return self.text(f"<{type(value).__name__}>" if text is None else text)

    def add(self, copy: dict[str, object], key: object, value: object, depth: int) -> None:
        """Past the room, entries are still read for their secrets, which an error may quote."""
        self.values_left -= 1
        name = key if type(key) is str else plain_text(key) or f"<{type(key).__name__}>"
        fits = self.room > 0 and self.values_left >= 0
        label = _redact(name, MAX_NAME, self.known, None)
        self.room -= len(label) + 4 if fits else 0
        room = self.room
        shown = self.hide(value) if self.is_secret(name, value) else self.copy(value, depth)
        if fits:
            copy[label] = shown
        else:
            copy[CUT], self.room = CUT, room

    def is_secret(self, name: str, value: object) -> bool:
        if name in self.secret_names:
            return True
        if not is_secret_name(name[-MAX_NAME:]) or value is None or type(value) is bool:
            return False
        return not (name == "PWD" and type(value) is str and value.startswith("/"))

    def sequence(self, items: Iterable[object], depth: int) -> list[object]:
        copy: list[object] = []
        previous: object = None
        for index, item in enumerate(items):
            self.values_left -= 1
            if self.room <= 0 or self.values_left < 0:
                copy.append(CUT)
                break
            secret = type(previous) is str and self.introduces_secret(previous, item, index)
            copy.append(self.hide(item) if secret else self.copy(item, depth))
            previous = item
        return copy

    def introduces_secret(self, word: str, item: object, index: int) -> bool:
        """As in `["--token", X]`, `["-u", "me:X"]` and the header pair `("Authorization", X)`."""
        if word in ("-u", "-U", "--user", "--proxy-user"):
            return type(item) is str and ":" in item
        is_name = word.startswith("-") or (index == 1 and len(self.path) > 1)
        return is_name and len(word) <= MAX_NAME and "=" not in word and " " not in word and self.is_secret(word, item)

    def hide(self, value: object) -> str:
        self.room -= len(REDACTED) + 3
        pending = [value]
        for item in pending:
            if (fields := fields_of(item)) is not None:
                pending += (field for _, field in islice(fields, max(MAX_SECRETS - len(pending), 0)))
            elif issubclass(type(item), SEQUENCES):
                pending += islice(items_of(item), max(MAX_SECRETS - len(pending), 0))
            elif item is not None and type(item) is not bool and (text := plain_text(item)):
                text = text[:MAX_SECRET_LENGTH]
                self.found.append(text)
                # "Bearer X" and "user:X" are quoted by their last part alone.
                if (tail := compiled(r"[ :=]").split(text, maxsplit=1)[-1]) != text and len(tail) >= MIN_FOUND_IN_TEXT:
                    self.found.append(tail)
        return REDACTED
