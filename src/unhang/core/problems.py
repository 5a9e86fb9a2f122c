"""Errors that a person can put right. Each message names the cause, then the remedy."""

import os
import sys
from collections.abc import Iterable

# By the file that each leaves in an environment of its making. Such an environment has no pip.
_TOOL_INSTALLERS = {"uv-receipt.toml": "uv tool install", "pipx_metadata.json": "pipx install --force"}


class UnhangError(Exception):
    """Bad input or a bad setup. The command line prints it as one line and exits with 2."""


class ConfigError(UnhangError, ValueError):
    """A setting is wrong, in a file, in the environment or in code."""


class JournalError(UnhangError):
    """The journal is locked, full, away, damaged or from a newer version."""


class ResolveError(UnhangError, ValueError):
    """An id names no single call, or the call cannot be resolved that way."""


def missing_extra(feature: str, extra: str) -> UnhangError:
    remedy = f'In a clone of unhang, install it with: pip install ".[{extra}]"'
    for receipt, install in _TOOL_INSTALLERS.items():
        if os.path.exists(os.path.join(sys.prefix, receipt)):
            remedy = (
                "Install unhang again from the same URL, and list any extras that you have beside it: "
                f'{install} "unhang[{extra}] @ git+URL"'
            )
    return UnhangError(f'{feature} needs the "{extra}" extra. {remedy}')


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    from difflib import get_close_matches

    names = list(choices)
    if close := get_close_matches(word[:100], names, n=1):
        return f'Did you mean "{close[0]}"?'
    return f"Use one of: {', '.join(names[:50])}."
