"""Copies any value as a small JSON-safe one, without its secrets."""

import math
from collections.abc import Collection, Iterable, Mapping
from itertools import islice
from typing import Any

import msgspec

from unhang.core.secret_text import (
    CUT,
    MAX_NAME,
    MIN_FOUND_IN_TEXT,
    REDACTED,
    SHORT_TEXT,
    compiled,
    is_secret_name,
    mask,
    recognised,
)
from unhang.core.value_objects import as_plain
from unhang.core.values import BINARY, SEQUENCES, fields_of, items_of, plain_text, unshown_fields

ARGUMENTS_LIMIT = 4000  # Characters of a call's stored arguments, roughly.
MAX_DEPTH = 12
MAX_VALUES = 1000  # Looked at in one call, whether shown or not.
MAX_SECRETS = 64  # Further ones are hidden in the arguments, but not where a result quotes them.
MAX_SECRET_LENGTH = 16_384
BIG = 1 << 63
_PASSWORD_FLAG_USERS = ("mysql", "mysqldump", "mariadb", "sshpass", "docker", "redis-cli")  # Elsewhere -p is a port.


def _json_size(text: str) -> int:
    return len(text) + 2 if len(text) <= SHORT_TEXT and text.isascii() else len(msgspec.json.encode(text))


class Copier:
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
        if kind is float or (kind is int and -BIG < value < BIG):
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
        shown = mask(text, max(self.room, 1), self.known, self.found)
        if (size := _json_size(shown)) > max(self.room, 0) + SHORT_TEXT:  # Some characters take up to six bytes.
            shown = shown[: len(shown) * max(self.room, 0) // size] + CUT
        self.room -= _json_size(shown) + 1
        return shown

    def compound(self, value: Any, depth: int) -> object:
        for hidden_name, hidden in unshown_fields(value):  # Never copied, but an error may quote it.
            if self.is_secret(hidden_name, hidden):
                self.hide(hidden)
        if (fields := fields_of(value)) is not None:
            copy: dict[str, object] = {}
            for name, field in islice(fields, max(self.values_left, 0) + 1):
                self.add(copy, name, field, depth)
            # As in {"name": "API_KEY", "value": X}.
            label = copy.get("name") or copy.get("key")
            if "value" in copy and type(label) is str and type(value) is dict and self.is_secret(label, value["value"]):
                copy["value"] = self.hide(value["value"])
            return copy
        if issubclass(type(value), SEQUENCES):
            return self.sequence(items_of(value), depth)
        if issubclass(type(value), BINARY):
            return self.text(f"<{memoryview(value).nbytes} bytes>")
        if (plain := as_plain(value, max(self.values_left, 0) + 1)) is not None:
            return self.copy(plain, depth)
        text = plain_text(value)
        return self.text(f"<{type(value).__name__}>" if text is None else text)

    def add(self, copy: dict[str, object], key: object, value: object, depth: int) -> None:
        """Past the room, entries are still read for their secrets, which an error may quote."""
        self.values_left -= 1
        name = key if type(key) is str else plain_text(key) or f"<{type(key).__name__}>"
        fits = self.room > 0 and self.values_left >= 0
        label = mask(name, MAX_NAME, self.known, None)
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
        if copy and copy[0] in _PASSWORD_FLAG_USERS:
            command = " ".join(word for word in copy if type(word) is str)
            self.found += {command[start:end] for start, end in recognised(command)} - {REDACTED}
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
            pending += (field for _, field in islice(unshown_fields(item), max(MAX_SECRETS - len(pending), 0)))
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
            elif len(pending) < MAX_SECRETS and (plain := as_plain(item, MAX_SECRETS)) is not None:
                pending.append(plain)
        return REDACTED
