"""The host's side of a `tools/call`: it takes the guard's path, and the outcome becomes the reply."""

import math
from functools import partial
from typing import Any

from msgspec.structs import replace

from unhang.core.identity import identifying
from unhang.core.outcome import Outcome
from unhang.core.policy import Policy
from unhang.core.status import Effect, Reason, Status
from unhang.guard.engine import Submitted
from unhang.mcp import results, wire
from unhang.mcp.proxy import resolve_tool
from unhang.mcp.proxy.attempt import Shared, ToolWork
from unhang.mcp.proxy.catalog import Catalog
from unhang.mcp.proxy.consent import Answer, Consent
from unhang.mcp.proxy.guarding import Guarding
from unhang.mcp.proxy.receipts import Receipt, Receipts
from unhang.mcp.proxy.settings import Settings
from unhang.mcp.proxy.submission import Submission
from unhang.mcp.proxy.tickets import Ticket
from unhang.mcp.wire import Message


def is_tool_call(request: Message) -> bool:
    """A malformed one is left for the server to reject."""
    params = request.params
    return (
        request.method == "tools/call"
        and isinstance(params.get("name"), str)
        and isinstance(params.get("arguments") or {}, dict)
    )


class ToolCalls:
    def __init__(
        self, shared: Shared, guarding: Guarding, catalog: Catalog, consent: Consent, settings: Settings
    ) -> None:
        self._shared = shared
        self._world = shared.world
        self._guarding = guarding
        self._catalog = catalog
        self._consent = consent
        self._settings = settings
        self.receipts = Receipts(shared.world)

    def begin(self, ticket: Ticket) -> None:
        tool = ticket.request.params["name"]
        if self._settings.resolve_tool and tool == resolve_tool.NAME:
            self._guarding.in_background(partial(resolve_tool.serve, self._world, self._guarding, ticket))
        elif self._consent.takes(ticket):
            self._consent.go_on(ticket)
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

    def _submit(
        self,
        ticket: Ticket,
        request: Message,
        *,
        started: float | None = None,
        may_ask: bool = True,
        is_allowed: bool = False,
    ) -> None:
        if not ticket.open:
            return
        work, policy = ToolWork(self._shared, ticket, request), self._policy(ticket)
        work.continues = is_allowed
        submission = Submission(self._world, request, work, policy)

        def submit() -> Submitted:
            answer = partial(self._world.step, self._answer, ticket, submission, may_ask)
            return self._guarding.submit(request.params["name"], work, policy, answer, started)

        def leave(cancellation: Message | None) -> None:
            work.cancellation = (work.joined or work).cancellation = cancellation
            self._shared.order.leave(work)
            submission.with_call(lambda call: call.walk_away() if cancellation else call.detach())

        ticket.on_leave = leave
        self.receipts.asked_again(partial(_identity, submission))
        self._shared.order.join(work)
        self._world.afterwards(submission.make, submit)

    def _answer(self, ticket: Ticket, submission: Submission, may_ask: bool, outcome: Outcome) -> None:
        self._shared.order.leave(submission.work)
        ticket.on_leave = None
        if ticket.open and may_ask and outcome.reason is Reason.UNSAFE_REPEAT and self._consent.is_possible(ticket):
            self._consent.ask(ticket, outcome, partial(self._act_on_answer, submission, outcome))
        elif ticket.open:
            self._reply(ticket, outcome)
            self._expect_receipt(ticket, submission, outcome)

    def _act_on_answer(
        self, submission: Submission, refusal: Outcome, ticket: Ticket, request: Message, answer: Answer
    ) -> None:
        def run_again() -> None:
            is_allowed = not self._guarding.clear_the_way(refusal.repeat_of or "")
            self._world.step(partial(self._submit, ticket, request, may_ask=False, is_allowed=is_allowed))

        if answer is Answer.YES:
            self._guarding.in_background(run_again)
        elif answer is Answer.NO:  # This lifts nothing, not even a block that was for one repeat only.
            self._reply(ticket, replace(refusal, detail=None), "The user was asked, and does not want it run again.")
        else:
            self._expect_receipt(ticket, submission, refusal)
            self._reply(ticket, refusal, "The user was asked whether to run it again, and gave no answer.")

    def _expect_receipt(self, ticket: Ticket, submission: Submission, outcome: Outcome) -> None:
        can_block = submission.policy.effect is Effect.WRITE or submission.policy.key_arg is not None
        reply = outcome.value if isinstance(outcome.value, Message) else None
        lifts = outcome.late or outcome.repeat_of is not None
        if reply and results.asks_for_input(reply.result):  # Nothing was done, so a host that misses it starts afresh.
            submission.with_call(lambda call: call.heard())
        elif lifts or (can_block and outcome.status is Status.OK):
            size = len(submission.request.raw) + (len(reply.raw) if reply else 0)
            receipt = Receipt(submission.with_call, size, _identity(submission) if lifts else None)
            self.receipts.add(ticket.request.key, receipt)

    def _reply(self, ticket: Ticket, outcome: Outcome, *notes: str) -> None:
        if isinstance(outcome.value, Message):
            ticket.reply(self._annotated(outcome.value, outcome))
            return
        if self._settings.resolve_tool and not outcome.safe_to_retry and outcome.reason in resolve_tool.HELPS_WITH:
            notes += (resolve_tool.hint(outcome.repeat_of if outcome.status is Status.REFUSED else outcome.id),)
        if outcome.reason is Reason.DEADLINE and self._tells_of_restart():
            notes += (results.STATE_LOST,)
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
        elif self._tells_of_restart():
            result = results.with_note(result, results.STATE_LOST)
        if outcome.note:
            result = results.with_note(result, outcome.note)
        for name in ("content", "_meta"):
            if result.get(name) is not reply.result.get(name):
                reply = wire.patch(reply, ["result", name], result[name])
        return reply

    def _tells_of_restart(self) -> bool:
        """For a call that reached the server. True for the first one after a restart."""
        is_first, self._shared.link.state_lost = self._shared.link.state_lost, False
        return is_first


def _identity(submission: Submission) -> object:
    params, policy = submission.request.params, submission.policy
    return params["name"], identifying(wire.member(params, "arguments"), policy.identity, policy.key_arg, None)
