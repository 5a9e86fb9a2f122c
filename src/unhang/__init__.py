"""A tool call always comes back, says truthfully what is known about it, and is never repeated blind."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from unhang.agents.loops import Loop, LoopDetector
    from unhang.core.commands import ShellResult
    from unhang.core.diagnosis import Diagnosis
    from unhang.core.errors import NotDone
    from unhang.core.events import Event
    from unhang.core.outcome import CallRefused, Outcome, OutcomeUnknown
    from unhang.core.problems import ConfigError, UnhangError
    from unhang.core.record import CallRecord
    from unhang.core.status import Reason, Status
    from unhang.diagnosis.outside import diagnose
    from unhang.guard import Guard
    from unhang.runners.context import current

__all__ = [
    "CallRecord",
    "CallRefused",
    "ConfigError",
    "Diagnosis",
    "Event",
    "Guard",
    "Loop",
    "LoopDetector",
    "NotDone",
    "Outcome",
    "OutcomeUnknown",
    "Reason",
    "ShellResult",
    "Status",
    "UnhangError",
    "current",
    "diagnose",
]

# Each name is imported when it is first used, so that a process worker or the stub pays only for what it needs.
_HOMES = {
    "agents.loops": ("Loop", "LoopDetector"),
    "core.commands": ("ShellResult",),
    "core.diagnosis": ("Diagnosis",),
    "core.errors": ("NotDone",),
    "core.events": ("Event",),
    "core.outcome": ("CallRefused", "Outcome", "OutcomeUnknown"),
    "core.problems": ("ConfigError", "UnhangError"),
    "core.record": ("CallRecord",),
    "core.status": ("Reason", "Status"),
    "diagnosis.outside": ("diagnose",),
    "guard": ("Guard",),
    "runners.context": ("current",),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name == "mcp":
            return import_module("unhang.mcp")
        for home, names in _HOMES.items():
            if name in names:
                value = globals()[name] = getattr(import_module(f"unhang.{home}"), name)
                return value
        raise AttributeError(f"module 'unhang' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
