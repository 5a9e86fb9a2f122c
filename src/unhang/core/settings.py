"""Small readers that turn a table of settings into checked values, or say which key is wrong and why."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from unhang.core.problems import ConfigError, did_you_mean

# Raises ConfigError with a message that continues the name of the key, such as "must be text."
Reader = Callable[[Any], Any]


class SettingError(ConfigError):
    def __init__(self, key: str, problem: str) -> None:
        super().__init__(key, problem)
        self.key, self.problem = key, problem

    def __str__(self) -> str:
        return f"{self.key} {self.problem}"


@contextmanager
def under(key: str) -> Iterator[None]:
    """Puts `key` in front of the name in any error raised inside."""
    try:
        yield
    except SettingError as error:
        raise SettingError(f"{key}.{error.key}", error.problem) from None
    except ConfigError as error:
        raise SettingError(key, str(error)) from None


def plain_key(key: object) -> str:
    return str(key).strip().lower().replace("-", "_")


def table(value: object) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise ConfigError("must be a table of settings, with one `key = value` on each line below its heading.")
    return value


def read_table(value: object, readers: Mapping[str, Reader]) -> dict[str, Any]:
    """Keys may be in any letter case. A value of None, which only Python can give, counts as not set."""
    read: dict[str, Any] = {}
    for written, item in table(value).items():
        key = plain_key(written)
        with under(str(written)[:100]):
            if key not in readers:
                raise ConfigError(f"is not a setting. {did_you_mean(key, readers)}")
            if key in read:
                raise ConfigError("is set twice. Remove one of them.")
            if item is not None:
                read[key] = readers[key](item)
    return read


def text(value: object) -> str:
    if not isinstance(value, str) or not value.strip():
        raise ConfigError("must be text in quotes, and not empty.")
    return _without_nul(value.strip())


def texts(value: object) -> tuple[str, ...]:
    items = [value] if isinstance(value, str) else value
    if not isinstance(items, list | tuple | set | frozenset) or not all(isinstance(item, str) for item in items):
        raise ConfigError('must be a list of texts, such as ["a", "b"].')
    return tuple(map(_without_nul, items))


def _without_nul(value: str) -> str:
    if "\0" in value:
        raise ConfigError("holds a NUL character. Remove it.")
    return value


def flag(value: object) -> bool:
    if isinstance(value, str) and value.strip().lower() in ("true", "false"):
        return value.strip().lower() == "true"
    if not isinstance(value, bool):
        raise ConfigError("must be true or false.")
    return value


def whole_number(least: int, most: int) -> Reader:
    def read(value: object) -> int:
        if isinstance(value, str) and len(value) < 20 and value.strip().isdecimal():
            value = int(value)
        if isinstance(value, bool) or not isinstance(value, int | float) or not least <= value <= most or value % 1:
            raise ConfigError(f"must be a whole number from {least} to {most}.")
        return int(value)

    return read


def one_of(*choices: str) -> Reader:
    def read(value: object) -> str:
        word = value.strip().lower() if isinstance(value, str) else ""
        if word not in choices:
            raise ConfigError(f"has a value that is not allowed. {did_you_mean(word, choices)}")
        return word

    return read
