"""The host's side of a `tools/call`: it takes the guard's path, and the outcome becomes the reply."""

import math
from functools import partial
from typing import Any

from unhang.core.identity import identifying
from unhang.core.outcome import Outcome, late_notice
from unhang.core.policy import Policy
from unhang.core.status import Effect, Reason, Status
from unhang.guard.engine import Submitted
from unhang.mcp import results, wire
from unhang.mcp.proxy import host_clock, notes
from unhang.mcp.proxy.attempt import Shared, ToolWork
from unhang.mcp.proxy.catalog import Catalog, Tool
from unhang.mcp.proxy.consent import Consent
from unhang.mcp.proxy.guarding import Guarding
from unhang.mcp.proxy.own_tools import OwnTools
from unhang.mcp.proxy.receipts import Receipt, Receipts
from unhang.mcp.proxy.submission import Submission
from unhang.mcp.proxy.tickets import Ticket
from unhang.mcp.wire import Json, Message

# With no person there, a host answers our question itself, and nothing tells us so.
NOT_ALLOWED = "The host was asked for permission to run it again, and none was given."


def is_tool_call(request: Message) -> bool:
    """A malformed one is left for the server to reject."""
    params = request.params
    return (
        request.method == "tools/call"
        and isinstance(params.get("name"), str)
        and isinstance(params.get("arguments") or {}, dict)
    )


class ToolCalls:
    def __init__(self, shared: Shared, guarding: Guarding, catalog: Catalog, consent: Consent) -> None:
        self._shared = shared
        self._world = shared.world
        self._guarding = guarding
        self._catalog = catalog
        self._consent = consent
        self._settings = shared.settings
        self._host_clock = host_clock.HostClock()
        self.receipts = Receipts(shared.world)
        self.own_tools = OwnTools(shared.world, guarding, catalog, self.receipts, shared.settings)

    def begin(self, ticket: Ticket) -> None:
        if self._consent.takes(ticket):
            self._consent.go_on(ticket)
        else:
            self.own_tools.serve(ticket, partial(self._submit_once_listed, ticket))

    def _submit_once_listed(self, ticket: Ticket) -> None:
        if self._catalog.is_ready_for(ticket.request.params["name"]):
            self._submit(ticket, ticket.request)
        else:
            submit = partial(self._submit, ticket, ticket.request, started=self._world.now())
            self._catalog.fetch(self._policy(ticket).budget, submit)

    def _policy(self, ticket: Ticket) -> Policy:
        tool = ticket.request.params["name"]
        hints: dict[str, Any] = {}
        if effect := self._catalog.tool(tool).effect:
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
        policy, began = self._policy(ticket), started or self._world.now()
        work = ToolWork(self._shared, ticket, request, self._catalog.tool(request.params["name"]), policy)
        work.continues = is_allowed
        submission = Submission(self._world, request, work, policy)

        def submit() -> Submitted:
            answer = partial(self._world.step, self._answer, ticket, submission, may_ask)
            return self._guarding.submit(request.params["name"], work, policy, answer, started)

        def leave(cancellation: Message | None) -> None:
            running, now = work.joined or work, self._world.now()
            self._shared.order.leave(work)
            if cancellation and not running.task and self._host_clock.has_run_out(cancellation, began, now):
                running.why_overdue = host_clock.advice(now - began)
                submission.with_call(lambda call: call.time_out())
            else:
                work.cancellation = running.cancellation = cancellation
                submission.with_call(lambda call: call.walk_away() if cancellation else call.detach())

        ticket.on_leave = leave
        # The host would not know the handle of a second try.
        ticket.on_handle = partial(submission.with_call, lambda call: call.forgo_retries())
        self.receipts.asked_again(partial(_identity, submission))
        self._shared.order.join(work)
        self._world.afterwards(submission.make, submit)

    def _answer(self, ticket: Ticket, submission: Submission, may_ask: bool, outcome: Outcome) -> None:
        self._shared.order.leave(submission.work)
        ticket.end_work()
        if not ticket.open and (task := (submission.work.joined or submission.work).task):
            submission.with_call(lambda call: call.heard())
            if outcome.reason is Reason.DEADLINE:
                self._shared.tasks.answer_for(task, results.made_up(outcome))
        elif ticket.open and may_ask and outcome.reason is Reason.UNSAFE_REPEAT and self._consent.is_possible(ticket):
            self._consent.ask(ticket, outcome, partial(self._act_on_answer, submission, outcome))
        elif ticket.open and submission.work.error_code(outcome) == wire.HEADER_MISMATCH and not ticket.was_retried:
            # Over HTTP the tool list says which arguments go into headers too, and ours is out of date.
            ticket.was_retried = True
            self._catalog.clear()
            self._submit_once_listed(ticket)
        elif ticket.open:
            self._reply(ticket, submission, outcome)
            self._expect_receipt(ticket, submission, outcome)

    def _act_on_answer(
        self, submission: Submission, refusal: Outcome, ticket: Ticket, request: Message, says_yes: bool
    ) -> None:
        def run_again() -> None:
            is_allowed = not self._guarding.clear_the_way(refusal.repeat_of or "")
            self._world.step(partial(self._submit, ticket, request, may_ask=False, is_allowed=is_allowed))

        if says_yes:
            self._guarding.in_background(run_again)
        else:
            self._reply(ticket, submission, refusal, NOT_ALLOWED)

    def _expect_receipt(self, ticket: Ticket, submission: Submission, outcome: Outcome) -> None:
        can_block = submission.policy.effect is Effect.WRITE or submission.policy.key_arg is not None
        reply = outcome.value if isinstance(outcome.value, Message) else None
        unblocks = outcome.late or outcome.repeat_of is not None
        if reply and results.asks_for_input(reply.result):  # Nothing was done, so a host that misses it starts afresh.
            submission.with_call(lambda call: call.heard())
        elif unblocks or (can_block and outcome.status is Status.OK):
            size = len(submission.request.raw) + (len(reply.raw) if reply else 0)
            heard, missed = (partial(submission.with_call, act) for act in (Submitted.heard, Submitted.walk_away))
            receipt = Receipt(heard, missed, size, _identity(submission) if unblocks else None)
            self.receipts.add(ticket.request.key, receipt)

    def _reply(self, ticket: Ticket, submission: Submission, outcome: Outcome, *remarks: str) -> None:
        wants_task = "task" in ticket.request.params
        if isinstance(outcome.value, Message):
            reply = self._annotated(outcome.value, outcome, self._output_schema(ticket, submission.work.tool))
            # A repeat may be of the other kind than the call that it repeats, and its host would reject that reply.
            if outcome.late and not ticket.request.modern and wants_task != bool(results.task_in(reply.result)):
                ticket.fail(
                    wire.NO_ANSWER, f"{late_notice(outcome)} {wire.encode(reply.result or reply.error).decode()}"
                )
            else:
                ticket.reply(reply)
            return
        remarks += self.own_tools.hints(outcome)
        if outcome.reason is Reason.DEADLINE and self._tells_of_restart():
            remarks += (results.STATE_LOST,)
        result = results.made_up(outcome, remarks)
        if wants_task:  # The host expects a task's handle, and would reject any other result.
            ticket.fail(wire.NO_ANSWER, results.text_of(result))
        else:
            ticket.reply(wire.response(ticket.request.id, result))

    def _output_schema(self, ticket: Ticket, tool: Tool) -> Json | None:
        """As this host was shown it."""
        if tool.output_schema and notes.reads_only_structure(self._shared.handshake.host_name(ticket.request)):
            return notes.with_room(tool.output_schema)
        return tool.output_schema

    def _annotated(self, reply: Message, outcome: Outcome, schema: Json | None) -> Message:
        """The server's own reply. It keeps its bytes unless the model must be told something beside it."""
        if outcome.note and isinstance(error := reply.body.get("error"), dict):
            return wire.patch(reply, ["error", "message"], f"{error.get('message')}\n\n{outcome.note}")
        if "content" not in reply.result:
            return reply
        remarks = [outcome.note]
        if outcome.late and outcome.status is Status.OK:
            reply = wire.patch(reply, ["result", "_meta", results.OUTCOME_KEY], results.details_of(outcome))
            remarks.insert(0, late_notice(outcome))
        elif self._tells_of_restart():
            remarks.insert(0, results.STATE_LOST)
        return notes.added_to(reply, list(filter(None, remarks)), schema) if any(remarks) else reply

    def _tells_of_restart(self) -> bool:
        """For a call that reached the server. True for the first one after a restart."""
        is_first, self._shared.link.state_lost = self._shared.link.state_lost, False
        return is_first


def _identity(submission: Submission) -> object:
    work, policy = submission.work, submission.policy
    arguments = work.as_sent or work.arguments
    return submission.request.params["name"], identifying(arguments, policy.identity, policy.key_arg, None)
