"""Finds and reads config files, however they were saved. An error's message continues the name of the file."""

import os
import re
import stat
from typing import Any

from unhang.core.problems import ConfigError
from unhang.system.directories import config_directory

LARGEST_TOML = 2**20
# tomllib takes time and memory that grow with the square of a dotted key's length: gigabytes for a file of 50 KB.
MOST_KEY_PARTS = 32
_LONG_KEY = rf"""(?:\.[ \t]*+(?:[\w-]++|"(?>(?:[^"\\\n]++|\\.)*)"|'[^'\n]*+')[ \t]*+){{{MOST_KEY_PARTS}}}"""


def find_file(*, search_cwd: bool) -> str | None:
    for directory in _upward() if search_cwd else []:
        if path := _file_in(directory, "unhang.toml"):
            return path
        if (path := _file_in(directory, "pyproject.toml")) and _has_our_table(path):
            return path
    return _file_in(config_directory(), "unhang.toml")


def read_file(path: str) -> tuple[Any, str | None]:
    """Our table, and its name if the file holds more than that."""
    data = parse_toml(_read_text(path))
    tool = data.get("tool")
    if isinstance(tool, dict) and "unhang" in tool:
        return tool["unhang"], "tool.unhang"
    return ({} if os.path.basename(path).lower() == "pyproject.toml" else data), None


def read_bytes(path: str | os.PathLike[str], most: int) -> bytes:
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):  # Opening a named pipe would hang.
            raise ConfigError("is not a regular file. Give the path of the config file itself.")
        with open(path, "rb") as file:
            data = file.read(most + 1)
    except OSError as error:
        raise ConfigError(f"cannot be read ({error.strerror}). Check the path and its permissions.") from None
    if len(data) > most:
        raise ConfigError(f"is larger than {most >> 20} MB, the limit for such a file. Check that it is the right one.")
    return data


def decode(data: bytes, errors: str = "strict") -> str:
    from json import detect_encoding

    try:
        return data.decode(detect_encoding(data), errors)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"is not UTF-8 text at line {line}. Save it as UTF-8.") from None


def parse_toml(text: str) -> dict[str, Any]:
    import tomllib

    if long_key := re.search(_LONG_KEY, text):
        line = text.count("\n", 0, long_key.start()) + 1
        raise ConfigError(f"has a key of more than {MOST_KEY_PARTS} parts at line {line}. Shorten it.")
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise ConfigError("is not valid TOML: it is nested too deeply. Check that it is the right file.") from None
    except ValueError as error:
        raise ConfigError(f"is not valid TOML: {error}. {_remedy(text, str(error))}") from None


def _remedy(text: str, complaint: str) -> str:
    """Text that is pasted from a page or a word processor may hold a character that looks like the right one."""
    import unicodedata

    place = re.search(r"at line (\d+), column (\d+)", complaint)
    culprit = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1] if place else ""
    if culprit.isascii():
        return 'Mend that line; text needs "plain quotes".'
    return f"There is a {unicodedata.name(culprit, 'stray character').lower()} there. Type that line again."


def _upward() -> list[str]:
    from pathlib import Path  # Not at the top, where every hook would pay for it.

    try:
        return [str(directory) for directory in (Path.cwd(), *Path.cwd().parents)]
    except OSError:  # The working directory was deleted.
        return []


def _file_in(directory: str, name: str) -> str | None:
    paths = (os.path.join(directory, spelling) for spelling in (name, name.capitalize(), name.upper()))
    return next((path for path in paths if os.path.lexists(path)), None)


def _has_our_table(path: str) -> bool:
    """Another project's pyproject.toml is none of our business, even if it is broken."""
    text = ""
    try:
        text = _read_text(path)
        return "unhang" in text and read_file(path)[1] is not None
    except ConfigError:
        return "[tool.unhang" in text


def _read_text(path: str) -> str:
    return decode(read_bytes(path, LARGEST_TOML)).replace("\r\n", "\n").replace("\r", "\n")
