"""How a trace gets into an MCP request. It imports nothing of OpenTelemetry's, so MCP code can always use it."""

from collections.abc import Mapping
from typing import Any

from unhang.runners.work import Work


class McpWork(Work):
    """A `tools/call` request."""

    meta: Mapping[str, Any]  # Its `_meta`, as the caller gave it.

    def add_meta(self, fields: Mapping[str, str]) -> None:
        """Called before it starts."""
        raise NotImplementedError
