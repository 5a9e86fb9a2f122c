"""Turns whatever a tool takes, returns or raises into bounded text with no secrets in it.

Nothing here raises, and nothing calls a value's `__repr__`, which may raise, hang or leak.
"""

from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any

import msgspec

from unhang.core.copier import BIG, MAX_SECRET_LENGTH, Copier
from unhang.core.secret_text import CUT, MAX_NAME, REDACTED, compiled, is_plain, is_secret_name, mask

__all__ = [
    "CUT",
    "REDACTED",
    "describe_error",
    "describe_value",
    "error_message",
    "one_line",
    "printable",
    "redact_arguments",
    "redact_text",
]

TEXT_LIMIT = 2000  # Characters of a stored result or error.
FEW_ARGUMENTS = 12
MAX_CAUSES = 6


def redact_text(text: str, limit: int = TEXT_LIMIT, secrets: Collection[str] = ()) -> str:
    """`text` without its secrets, in at most `limit` characters that any database or encoder accepts."""
    return mask(text, limit, secrets, None)


def redact_arguments(
    arguments: Mapping[str, object], secret_args: Collection[str] = (), known: tuple[str, ...] = ()
) -> tuple[dict[str, object], tuple[str, ...]]:
    """A JSON-safe, bounded copy of a call's arguments, and the secrets: those found in them, then those `known`."""
    try:
        if not secret_args and not known and _are_plain(arguments):
            return dict(arguments), ()
        first = Copier((), secret_args)
        copy = first.arguments(arguments)
        if not first.found and not known:
            return copy, ()
        secrets = tuple(dict.fromkeys(first.secrets() + known))
        return Copier(secrets, secret_args).arguments(arguments), secrets  # One argument may quote another.
    except Exception:
        return {CUT: "<unreadable>"}, known


def _are_plain(arguments: Mapping[str, Any]) -> bool:
    """Most calls have a few numbers and short words, and for those the full copy costs more than the call."""
    if len(arguments) > FEW_ARGUMENTS:
        return False
    for name, value in arguments.items():
        kind = type(value)
        if kind is str:
            plain = is_plain(value)
        else:
            plain = value is None or kind is bool or ((kind is int or kind is float) and -BIG < value < BIG)
        if not (plain and type(name) is str and len(name) <= MAX_NAME and _is_plain_name(name)):
            return False
    return True


@lru_cache(maxsize=1024)
def _is_plain_name(name: str) -> bool:
    return mask(name, MAX_NAME, (), None) == name and not is_secret_name(name)


def describe_value(value: object, secrets: Collection[str] = (), limit: int = TEXT_LIMIT) -> str:
    """A result as text: a string as it is, anything else as JSON."""
    if value is None:
        return "null"
    if type(value) is str:
        return mask(value, limit, secrets, None)
    if type(value) is int and not secrets and -BIG < value < BIG:
        return str(value)[:limit]
    copy = Copier(secrets, (), limit).copy(value, 0)
    return _cut(copy if isinstance(copy, str) else msgspec.json.encode(copy).decode(), limit)


def describe_error(error: BaseException, secrets: Collection[str] = (), limit: int = TEXT_LIMIT) -> str:
    """An exception and its causes: `ValueError: no user; caused by KeyError: 7`."""
    chain = [error]
    for link in chain:
        cause = link.__cause__ if link.__cause__ is not None or link.__suppress_context__ else link.__context__
        members = link.exceptions[:MAX_CAUSES] if isinstance(link, BaseExceptionGroup) else ()
        for inner in (*members, cause):
            if inner is not None and len(chain) < MAX_CAUSES and not any(inner is known for known in chain):
                chain.append(inner)
    return _cut("; caused by ".join(dict.fromkeys(_describe_link(link, secrets, limit) for link in chain)), limit)


def _cut(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: max(limit - 1, 0)] + CUT


def _describe_link(error: BaseException, secrets: Collection[str], limit: int) -> str:
    try:
        message = mask(error_message(error, secrets, limit), limit, secrets, None)
    except Exception:
        message = "<unreadable>"
    return f"{type(error).__name__}: {message}" if message else type(error).__name__


def error_message(error: BaseException, secrets: Collection[str] = (), limit: int = TEXT_LIMIT, depth: int = 0) -> str:
    """Like `str(error)`, and not yet redacted. It may raise."""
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
            parts.append(error_message(argument, secrets, limit, depth + 1))
        else:
            parts.append(describe_value(argument, secrets, limit))
    return ", ".join(parts)


def one_line(text: str, limit: int, secrets: Collection[str] = ()) -> str:
    """Redacted and printable, in at most `limit` characters."""
    return printable(redact_text(text, limit, secrets))[:limit]  # Escapes make it longer again.


def printable(text: str) -> str:
    """`text` on one line, with whatever could steer a terminal or reorder the line written as an escape."""
    if text.isprintable():
        return text
    unsafe = compiled(r"[\x00-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufeff]")
    return str(unsafe.sub(lambda match: match[0].encode("unicode_escape").decode(), text))
