"""What a command leaves behind, and which commands are safe to repeat."""

import re
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

# Quotes are no excuse for these: sh -c, ssh and docker exec hand their arguments to another shell.
_COMPOUND = re.compile(r"[;&|<>`\n\r]|\$[({\[']")
_MERGED_STREAMS = " 2>&1"
LONGEST_MATCHED = 32_768  # shlex takes time that grows with the square of a word's length.


@dataclass(frozen=True, slots=True)
class ShellResult:
    """`returncode` is None while the command runs, and minus the signal's number if a signal ended it."""

    returncode: int | None
    stdout: str
    stderr: str
    truncated: bool = False


def is_safe(command: str | Sequence[str], patterns: Iterable[str]) -> bool:
    """Whether one of `patterns`, such as "pytest *", covers everything that `command` does.

    A command that chains, pipes, redirects or substitutes is covered only by a pattern that spells it out exactly.
    """
    text = command.strip() if isinstance(command, str) else shlex.join(command)
    simple = text.removesuffix(_MERGED_STREAMS)
    words = [] if len(simple) > LONGEST_MATCHED or _COMPOUND.search(simple) else _words(simple)
    return any(text == pattern.strip() or _covers(_words(pattern), words) for pattern in patterns)


def _words(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError:  # An open quote.
        return []


def _covers(pattern: list[str], words: list[str]) -> bool:
    """Word by word, so that `git log*` cannot cover `git logout --all`. A last `*` stands for any further words."""
    if not pattern or not words:
        return False
    if pattern[-1] == "*":
        pattern = pattern[:-1]
        words = words[: len(pattern)]
    return len(words) == len(pattern) and all(map(fnmatchcase, words, pattern))
