"""Frees a tool that was told to stop and is still blocked: by its socket, its child process or its query."""

from unhang.system.forks import ForkGate

with ForkGate():  # A worker loads this at the first cut, while the program may fork.
    from unhang.cutting.cutter import cut_when_blocked
    from unhang.cutting.leash import Cut

__all__ = ["Cut", "cut_when_blocked"]
