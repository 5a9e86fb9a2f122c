"""The environment of a command that nobody is there to answer."""

import os
import sys
from collections.abc import Mapping

# Having no terminal stops most prompts. These stop the ones that would open a window or wait anyway.
_NOBODY_THERE = {
    "PAGER": "more" if sys.platform == "win32" else "cat",
    "GIT_PAGER": "cat",
    "EDITOR": "false",
    "VISUAL": "false",
    "GIT_EDITOR": "false",
    "GIT_TERMINAL_PROMPT": "0",
}
# Whoever has set one of these meant it for scripts too.
_UNLESS_SET = {
    "GCM_INTERACTIVE": "never",
    "SSH_ASKPASS_REQUIRE": "never",
    "PYTHONUNBUFFERED": "1",  # Or what a Python program printed before it hung would die in its buffer.
}
if sys.platform == "win32":
    _UNLESS_SET["PYTHONIOENCODING"] = "utf-8"  # As we read it. Into a pipe, Python would write the ANSI code page.


def unattended(env: Mapping[str, str] | None) -> dict[str, str]:
    """The variables to set on top of `env`. One that `env` sets on purpose, and did not just copy from ours, stays."""
    if env is None:
        return _NOBODY_THERE | {name: value for name, value in _UNLESS_SET.items() if name not in os.environ}
    inherited = {name: value for name, value in _NOBODY_THERE.items() if env.get(name) in (None, os.environ.get(name))}
    return inherited | {name: value for name, value in _UNLESS_SET.items() if name not in env}
