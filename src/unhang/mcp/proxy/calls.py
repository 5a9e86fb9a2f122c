"""The host's side of a `tools/call`: it takes the guard's path, and the outcome becomes the reply."""

import math
from functools import partial
from typing import TYPE_CHECKING, Any

from unhang.core.outcome import Outcome
from unhang.core.policy import Policy
from unhang.core.status import Reason, Status
from unhang.mcp import results, wire
from unhang.mcp.proxy import resolve_tool
from unhang.mcp.proxy.attempt import Line, ToolWork
from unhang.mcp.proxy.catalog import Catalog
from unhang.mcp.proxy.consent import Consent
from unhang.mcp.proxy.guarding import Guarding
from unhang.mcp.proxy.settings import Settings
from unhang.mcp.proxy.tickets import Ticket
from unhang.mcp.wire import Message

if TYPE_CHECKING:
    from unhang.guard.call import Call


def is_tool_call(request: Message) -> bool:
    """A malformed one is left for the server to reject."""
    params = request.params
    return (
        request.method == "tools/call"
        and isinstance(params.get("name"), str)
        and isinstance(params.get("arguments") or {}, dict)
    )


class ToolCalls:
    def __init__(self, line: Line, guarding: Guarding, catalog: Catalog, consent: Consent, settings: Settings) -> None:
        self._line = line
        self._world = line.world
        self._guarding = guarding
        self._catalog = catalog
        self._consent = consent
        self._settings = settings

    def begin(self, ticket: Ticket) -> None:
        tool = ticket.request.params["name"]
        if self._settings.resolve_tool and tool == resolve_tool.NAME:
            self._guarding.in_background(partial(resolve_tool.serve, self._world, self._guarding, ticket))
        elif self._consent.takes(ticket):
            self._consent.go_on(ticket, self._run_again, self._reply)
        elif self._catalog.is_ready_for(tool):
            self._submit(ticket, ticket.request)
        else:
            submit = partial(self._submit, ticket, ticket.request, started=self._world.now())
            self._catalog.fetch(self._policy(ticket).budget, submit)

    def _policy(self, ticket: Ticket) -> Policy:
        tool = ticket.request.params["name"]
        hints: dict[str, Any] = {}
        if effect := self._catalog.effect(tool):
            hints["effect"] = effect
        # Only a host that asked for progress restarts its own clock on it.
        if ticket.token is not None:
            hints["max_budget"] = "off" if self._settings.max_budget == math.inf else self._settings.max_budget
        return self._guarding.policy(tool, hints)

    def _submit(self, ticket: Ticket, request: Message, *, started: float | None = None, may_ask: bool = True) -> None:
        if not ticket.open:
            return
        work, policy = ToolWork(self._line, ticket, request), self._policy(ticket)
        handles: list[Call] = []

        def submit() -> None:
            answer = partial(self._world.step, self._answer, ticket, work, may_ask)
            handles.append(self._guarding.submit(request.params["name"], work, policy, answer, started))
            if work.left:  # The host left on another thread, and may have found no handle yet.
                let_go()

        def leave(cancellation: Message | None) -> None:
            work.cancellation = (work.joined or work).cancellation = cancellation
            work.left = True
            self._line.turns.leave(work)
            self._world.afterwards(let_go)

        def let_go() -> None:
            try:
                call = handles.pop()
            except IndexError:
                return
            if work.cancellation:
                call.walk_away()
            else:
                call.detach()

        ticket.on_leave = leave
        self._line.turns.join(work)
        self._world.afterwards(submit)

    def _answer(self, ticket: Ticket, work: ToolWork, may_ask: bool, outcome: Outcome) -> None:
        self._line.turns.leave(work)
        ticket.on_leave = None
        if ticket.open and may_ask and outcome.reason is Reason.UNSAFE_REPEAT and self._consent.is_possible(ticket):
            self._consent.ask(ticket, outcome, self._run_again, self._reply)
        elif ticket.open:
            self._reply(ticket, outcome)

    def _run_again(self, ticket: Ticket, request: Message, earlier: str) -> None:
        def resolve_and_submit() -> None:
            self._guarding.note_not_done(earlier)
            self._world.step(partial(self._submit, ticket, request, may_ask=False))

        self._guarding.in_background(resolve_and_submit)

    def _reply(self, ticket: Ticket, outcome: Outcome, *notes: str) -> None:
        if isinstance(outcome.value, Message):
            ticket.reply(self._annotated(outcome.value, outcome))
            return
        if self._settings.resolve_tool and not outcome.safe_to_retry and outcome.reason in resolve_tool.HELPS_WITH:
            notes += (resolve_tool.hint(outcome.repeat_of if outcome.status is Status.REFUSED else outcome.id),)
        result = results.made_up(outcome, notes)
        if "task" in ticket.request.params:  # The host expects a task's handle, and would reject any other result.
            ticket.fail(wire.NO_ANSWER, results.text_of(result))
        else:
            ticket.reply(wire.response(ticket.request.id, result))

    def _annotated(self, reply: Message, outcome: Outcome) -> Message:
        """The server's own reply. It keeps its bytes unless the model must be told something beside it."""
        result = reply.result
        if "content" not in result:
            return reply
        if outcome.late and outcome.status is Status.OK:
            result = results.marked_late(result, outcome, outcome.age or 0.0)
        elif self._line.link.state_lost:
            self._line.link.state_lost = False
            result = results.with_note(result, results.STATE_LOST)
        if outcome.note:
            result = results.with_note(result, outcome.note)
        for name in ("content", "_meta"):
            if result.get(name) is not reply.result.get(name):
                reply = wire.patch(reply, ["result", name], result[name])
        return reply
