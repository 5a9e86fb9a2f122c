"""Whether an MCP server works: one check, and the record that repeated checks leave in the journal."""

from unhang.mcp.health.checking import check_all
from unhang.mcp.health.model import Check, ServerHealth, Step, Target
from unhang.mcp.health.watching import INTERVAL, HealthWatch, list_health

__all__ = ["INTERVAL", "Check", "HealthWatch", "ServerHealth", "Step", "Target", "check_all", "list_health"]
