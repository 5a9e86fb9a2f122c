"""Says why a call or a process hangs: takes samples, and judges them."""

from typing import TYPE_CHECKING, Any

from unhang.diagnosis.probe import Probe, prepare

if TYPE_CHECKING:
    from unhang.diagnosis.outside import diagnose

__all__ = ["Probe", "diagnose", "prepare"]


def __getattr__(name: str) -> Any:
    # The watchdog imports this package while deadlines are near, so it must get Probe and nothing more.
    if name == "diagnose":
        from unhang.diagnosis.outside import diagnose

        return diagnose
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
