"""Proves that a harness cannot hang, with or without unhang's guard. Its pytest fixtures are in `plugin`."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from unhang.testing.assertions import assert_cancel_reaches as assert_cancel_reaches
    from unhang.testing.assertions import assert_not_repeated as assert_not_repeated
    from unhang.testing.assertions import assert_returns as assert_returns
    from unhang.testing.clock import MovableClock as MovableClock
    from unhang.testing.guard import RecordingGuard as RecordingGuard
    from unhang.testing.stubs import HttpStub as HttpStub
    from unhang.testing.stubs import StdioStub as StdioStub
    from unhang.testing.tool import HangingTool as HangingTool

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
__all__ = list(_MODULES)


def __getattr__(name: str) -> object:
    if name in _MODULES:
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
