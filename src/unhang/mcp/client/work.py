"""One `tools/call` through an SDK session, as the guard runs it."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, cast

from unhang.core.ending import Ending
from unhang.core.errors import Kind, classify
from unhang.core.outcome import Outcome
from unhang.core.signs import doubt_in
from unhang.core.status import Reason, Status
from unhang.mcp.client.connection import Connection
from unhang.mcp.client.sdk import lost_in_transit, rejected_result, rpc_error, to_wire
from unhang.mcp.credentials import Credentials
from unhang.mcp.endings import ending_of_error, ending_of_result
from unhang.mcp.results import Health
from unhang.mcp.wire import Json
from unhang.runners.context import CallContext
from unhang.runners.mcp_work import McpWork
from unhang.runners.work import Work

ProgressCallback = Callable[[float, float | None, str | None], Awaitable[None]]


class SessionCall(McpWork):
    style = "async"
    is_sampled = False
    is_seen_to_run = False

    def __init__(
        self,
        connection: Connection,
        client: Any,
        tool: str,
        arguments: Json | None,
        on_progress: ProgressCallback | None,
        options: Mapping[str, Any],
    ) -> None:
        self.arguments = arguments or {}
        self.meta = options.get("meta") or {}
        self.on_progress = on_progress
        self._connection, self._client, self._tool, self._options = connection, client, tool, options
        self._listener = self  # Whose caller hears of progress.
        self._has_arguments = arguments is not None
        self._loop = asyncio.get_running_loop()
        self._probe: asyncio.Task[Health] | None = None

    def add_meta(self, fields: Mapping[str, str]) -> None:
        self._options = {**self._options, "meta": {**self.meta, **fields}}

    def error_code(self, outcome: Outcome) -> object:
        return answer[0] if outcome.error and (answer := rpc_error(outcome.error)) else None

    async def arun(self, context: CallContext) -> Ending:
        sdk = self._connection.sdk
        if sdk.closed:
            return Ending(Status.REFUSED, reason=Reason.SERVER_DOWN, detail="The session is closed.")

        # Always given, since a server reports progress only when asked to.
        async def on_progress(done: float, total: float | None, message: str | None) -> None:
            context.progress(message)
            if forward := self._listener.on_progress:
                await forward(done, total, message)

        arguments = dict(self.arguments) if self.arguments or self._has_arguments else None
        options = {**self._options, "progress_callback": on_progress}
        self._connection.open_calls.add(context)
        try:
            result = await sdk.call_tool(self._client, self._tool, arguments, options)
        except Exception as error:
            return self._ending_of_error(error)
        finally:
            self._connection.open_calls.discard(context)
        return ending_of_result(to_wire(result), result, Credentials())

    def joined_by(self, repeat: Work) -> None:
        self._listener = cast(SessionCall, repeat)

    def nearly_due(self) -> None:
        with contextlib.suppress(RuntimeError):  # The loop is closed.
            self._loop.call_soon_threadsafe(self._start_probe)

    def overdue_detail(self) -> str | None:
        if self._connection.sdk.closed:
            return Health.GONE
        if self._probe is None or self._probe.cancelled():
            return None
        return self._probe.result() if self._probe.done() else Health.SILENT

    def _start_probe(self) -> None:
        self._probe = self._connection.probe()

    def _ending_of_error(self, error: Exception) -> Ending:
        if rejected_result(error):  # Finished work must not look safe to retry.
            detail = f"The tool finished, but its result was rejected: {error}"
            return Ending(Status.UNKNOWN, reason=Reason.CRASHED, detail=detail)
        answer = rpc_error(error)
        if answer is None:
            raise error
        code, message = answer
        if lost_in_transit(code, message):
            detail = Health.GONE if message == "Connection closed" else message
            return Ending(Status.UNKNOWN, reason=Reason.CONNECTION_LOST, detail=detail)
        if doubt := doubt_in(message, code):
            return ending_of_error(message, doubt)
        return Ending(Status.FAILED, error=error, control_flow=classify(error) is Kind.control_flow)
