"""What the proxy and `guard_session` have in common, so that tracing can reach a request without importing either."""

from collections.abc import Mapping
from typing import Any

from unhang.runners.work import Work


class McpWork(Work):
    """A `tools/call` request."""

    meta: Mapping[str, Any]  # Its `_meta`, as the caller gave it.

    def add_meta(self, fields: Mapping[str, str]) -> None:
        """Called before it starts."""
        raise NotImplementedError
