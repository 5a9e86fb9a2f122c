"""Whether an MCP server works: one check, or repeated checks that alert."""

from unhang.journal.health import Check
from unhang.mcp.health.checking import Target, check_all
from unhang.mcp.health.watching import INTERVAL, HealthWatch

__all__ = ["INTERVAL", "Check", "HealthWatch", "Target", "check_all"]
