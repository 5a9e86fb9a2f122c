"""`guard_session`: the guard around a client of the official MCP SDK."""

import contextlib
import hashlib
import time
from collections.abc import Mapping
from datetime import timedelta
from typing import Any, Self, TypeVar, Unpack, cast

from msgspec.structs import replace

from unhang.core.outcome import Outcome, late_notice
from unhang.core.policy import Policy, PolicyKeywords
from unhang.core.status import Status
from unhang.guard import Guard
from unhang.guard.policies import checked
from unhang.mcp import results
from unhang.mcp.client.connection import Connection
from unhang.mcp.client.sdk import to_wire, tool_result
from unhang.mcp.client.work import ProgressCallback, SessionCall
from unhang.mcp.wire import Json

S = TypeVar("S")

# The most of a call's budget that is spent waiting for the tool's annotations.
LISTING_SHARE = 0.5


def guard_session(session: S, guard: Guard, *, name: str | None = None, **policy: Unpack[PolicyKeywords]) -> S:
    """Wraps a `ClientSession` or `Client`, so that its `call_tool` always comes back.

    A call with no result gives an `isError` result, with text for the model and `_meta["unhang/outcome"]`. `name` says
    which server this is, across sessions and processes. `policy` holds for each of its tools.
    """
    if isinstance(session, GuardedSession):
        session = session.__wrapped__
    if not hasattr(session, "call_tool") or not isinstance(guard, Guard):
        raise TypeError("guard_session takes a ClientSession or Client of the MCP SDK, and then a Guard.")
    checked("guard_session", policy)
    return cast(S, GuardedSession(session, guard, name, policy))


class GuardedSession:
    """Stands in for the session that it wraps."""

    def __init__(self, client: Any, guard: Guard, name: str | None, policy: Mapping[str, Any]) -> None:
        self.__wrapped__ = client
        self._engine, self._name, self._policy = guard.engine, name, policy
        self._address = _address_digest(client)
        # This takes the session's place now: the order of wrapping is the same in each run, that of calls is not.
        with contextlib.suppress(RuntimeError):  # A `Client` has no session until it is opened.
            self._scope()

    async def __aenter__(self) -> Self:
        await self.__wrapped__.__aenter__()
        return self

    async def __aexit__(self, *exc_info: object) -> Any:
        return await self.__wrapped__.__aexit__(*exc_info)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "__wrapped__"), name)

    async def call_tool(
        self,
        name: str,
        arguments: Json | None = None,
        read_timeout_seconds: float | timedelta | None = None,
        progress_callback: ProgressCallback | None = None,
        **options: Any,
    ) -> Any:
        started = time.monotonic()
        limit = self._connection.sdk.read_timeout(read_timeout_seconds)
        patience = self._policy_for(name, None, limit).budget * LISTING_SHARE
        effect = await self._connection.effect(name, patience)

        work = SessionCall(self._connection, self.__wrapped__, name, arguments, progress_callback, options)
        work.scope = self._scope()
        # Without a name, another session may reach another server. It is held back from a repeat, but sees no result.
        if not self._name:
            work.bound_to, work.private_to = (self._connection,), self._connection.id
        policy = self._policy_for(name, effect, limit)
        try:
            return _result_of(await self._engine.arun(name, work, policy, started=started))
        finally:
            work.on_progress = None

    @property
    def _connection(self) -> Connection:
        return Connection.of(getattr(self.__wrapped__, "session", self.__wrapped__))

    def _policy_for(self, tool: str, effect: str | None, limit: float) -> Policy:
        policy = self._engine.policies.resolve(tool, declared=self._policy, hints={"effect": effect} if effect else {})
        return replace(policy, budget=min(policy.budget, limit), max_budget=min(policy.max_budget, limit))

    def _scope(self) -> str:
        server = self._name or self._address or f"{self._connection.sdk.server_name}#{self._connection.place()}"
        return f"mcp:{server}"


def _address_digest(client: object) -> str | None:
    """Of the URL or command that a `Client` was made from. Either may hold a secret."""
    address = getattr(client, "server", None)
    if isinstance(address, str) or hasattr(address, "command"):
        return hashlib.sha256(repr(address).encode()).hexdigest()[:12]
    return None


def _result_of(outcome: Outcome) -> Any:
    if outcome.value is None:
        if outcome.status is Status.FAILED and outcome.error:
            raise outcome.error
        return tool_result(results.made_up(outcome))
    untouched = outcome.status is not Status.UNKNOWN and not outcome.late and not outcome.note
    if untouched or not hasattr(outcome.value, "content"):  # A question or a task's handle has no room for a note.
        return outcome.value

    wire = to_wire(outcome.value)
    if outcome.status is Status.UNKNOWN:
        advice = replace(outcome, value=None, detail=None, note=None).for_model()
        wire = results.with_outcome(results.with_note(wire, advice), outcome)
    elif outcome.late:
        wire = results.with_outcome(results.with_note(wire, late_notice(outcome) or ""), outcome)
    return tool_result(results.with_note(wire, outcome.note) if outcome.note else wire)
