"""Proves that a harness cannot hang, with or without unhang's guard. Its pytest fixtures are in `plugin`."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from unhang.testing.assertions import assert_cancel_reaches, assert_not_repeated, assert_returns
    from unhang.testing.clock import MovableClock
    from unhang.testing.guard import RecordingGuard
    from unhang.testing.stubs import HttpStub, StdioStub
    from unhang.testing.tool import HangingTool

__all__ = [
    "HangingTool",
    "HttpStub",
    "MovableClock",
    "RecordingGuard",
    "StdioStub",
    "assert_cancel_reaches",
    "assert_not_repeated",
    "assert_returns",
]

# Every pytest run of our users imports this package, for the plugin. So nothing is imported until it is used.
_MODULES = {
    "HangingTool": "tool",
    "HttpStub": "stubs",
    "MovableClock": "clock",
    "RecordingGuard": "guard",
    "StdioStub": "stubs",
    "assert_cancel_reaches": "assertions",
    "assert_not_repeated": "assertions",
    "assert_returns": "assertions",
}


def __getattr__(name: str) -> object:
    if name in _MODULES:
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
