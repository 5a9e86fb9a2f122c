"""What the proxy and `guard_session` have in common, so that tracing can reach a request without importing either."""

from collections.abc import Mapping
from typing import Any

from unhang.core.outcome import Outcome
from unhang.runners.work import Work


class McpWork(Work):
    """A `tools/call` request."""

    meta: Mapping[str, Any]  # Its `_meta`, as the caller gave it.

    def facts(self) -> Mapping[str, str | None]:
        """What is known about the request and its server, by OpenTelemetry's names."""
        return {}

    def error_code(self, outcome: Outcome) -> object:
        """That of the JSON-RPC error with which the server answered, if it did."""
        raise NotImplementedError

    def add_meta(self, fields: Mapping[str, str]) -> None:
        """Called before it starts."""
        raise NotImplementedError
