"""Asks the person whether a repeat that would be refused may run."""

from collections.abc import Callable

from unhang.core.outcome import Outcome
from unhang.core.redaction import describe_value, printable, redact_arguments
from unhang.mcp import wire
from unhang.mcp.proxy.exchanges import is_own, own_name
from unhang.mcp.proxy.guarding import Guarding
from unhang.mcp.proxy.handshake import Handshake
from unhang.mcp.proxy.questions import Questions
from unhang.mcp.proxy.settings import DEFAULT_BUDGET, Settings
from unhang.mcp.proxy.tickets import Ticket
from unhang.mcp.proxy.world import World
from unhang.mcp.wire import Json, Message

# Questions of the stateless era whose answer has not come back yet.
MAX_UNANSWERED = 64
SHOWN_CHARACTERS = 300

_FIELD = "run_again"
_SCHEMA = {
    "type": "object",
    "properties": {
        _FIELD: {
            "type": "boolean",
            "title": "Run it again",
            "description": "Say yes only if the earlier call did not take effect, or doing it twice does no harm.",
            "default": False,
        }
    },
    "required": [_FIELD],
}


# Takes the ticket that is to get the reply, the request as it would be sent, and whether it may be.
Then = Callable[[Ticket, Message, bool], None]


class Consent:
    def __init__(
        self, world: World, handshake: Handshake, questions: Questions, guarding: Guarding, settings: Settings
    ) -> None:
        self._world = world
        self._handshake = handshake
        self._questions = questions
        self._guarding = guarding
        # The host's own clock runs on meanwhile, so the refusal must still beat it.
        self._patience = max(settings.budget, DEFAULT_BUDGET)
        self._unanswered: dict[str, tuple[Message, Then]] = {}

    def is_possible(self, ticket: Ticket) -> bool:
        return self._handshake.can_elicit(ticket.request)

    def ask(self, ticket: Ticket, refusal: Outcome, then: Then) -> None:
        params = {"message": self._question(ticket.request, refusal), "requestedSchema": _SCHEMA}
        if ticket.request.modern:
            self._ask_by_result(ticket, params, then)
            return

        def answered(answer: Json) -> None:
            stop_waiting(None)
            then(ticket, ticket.request, _is_yes(answer))

        def stop_waiting(_: Message | None) -> None:
            timer.cancel()
            self._questions.retract(question, ticket.request.id)

        timer = self._world.later(self._patience, lambda: answered({}))
        question = self._questions.ask("elicitation/create", params, ticket.request.id, answered)
        ticket.on_leave = stop_waiting

    def takes(self, ticket: Ticket) -> bool:
        """Whether this is a stateless host coming back with the answer to our question."""
        return is_own(ticket.request.params.get("requestState"))

    def go_on(self, ticket: Ticket) -> None:
        params = ticket.request.params
        request, then = self._unanswered.pop(params["requestState"], (None, None))
        if not request or not then or any(params.get(key) != request.params.get(key) for key in ("name", "arguments")):
            ticket.fail(wire.INVALID_PARAMS, "This requestState is not that of an open question. Make the call anew.")
            return
        answer = wire.member(wire.member(params, "inputResponses"), _FIELD)
        request = wire.patch(wire.readdress(request, ticket.request.id), ["params", "_meta"], ticket.request.meta)
        then(ticket, request, _is_yes(answer))

    def _ask_by_result(self, ticket: Ticket, params: Json, then: Then) -> None:
        state = own_name()
        self._unanswered[state] = ticket.request, then
        if len(self._unanswered) > MAX_UNANSWERED:
            del self._unanswered[next(iter(self._unanswered))]
        requests = {_FIELD: {"method": "elicitation/create", "params": {"mode": "form", **params}}}
        result = {"resultType": "input_required", "inputRequests": requests, "requestState": state}
        ticket.reply(wire.response(ticket.request.id, result))

    def _question(self, request: Message, refusal: Outcome) -> str:
        secret_args = self._guarding.policy(refusal.tool, {}).secret_args
        shown, secrets = redact_arguments(wire.member(request.params, "arguments"), secret_args)
        call = printable(f"{refusal.tool[:SHOWN_CHARACTERS]} {describe_value(shown, secrets, SHOWN_CHARACTERS)}")
        return (
            f"An earlier call ({refusal.repeat_of}) gave no result, so it may have been carried out, or may yet be. "
            f"The model wants to repeat it. Run it again? The call is: {call}"
        )


def _is_yes(answer: Json) -> bool:
    """Only an explicit yes counts: some hosts accept a form without showing it."""
    return answer.get("action") == "accept" and wire.member(answer, "content").get(_FIELD) is True
