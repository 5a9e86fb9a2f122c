"""Says why a call or a process hangs: takes samples, and judges them."""

from unhang.diagnosis.probe import Probe, prepare

# The watchdog imports this package while deadlines are near, so it must get these and nothing more.
__all__ = ["Probe", "prepare"]
