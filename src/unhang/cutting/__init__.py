"""Frees a tool that was told to stop and is still blocked: by its socket, its child process or its query."""

from unhang.cutting.cutter import cut_when_blocked
from unhang.cutting.leash import Cut

__all__ = ["Cut", "cut_when_blocked"]
