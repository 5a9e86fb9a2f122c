"""The tools that the proxy adds to the server's: one to settle a call, and one to wait for a job in the background."""

import math
from collections.abc import Callable
from functools import partial

from unhang.core.outcome import RESULT_TOOL, Outcome
from unhang.core.problems import ResolveError, UnhangError
from unhang.core.status import Reason, Status
from unhang.mcp import results, wire
from unhang.mcp.proxy.catalog import UNLISTED, Catalog
from unhang.mcp.proxy.guarding import Guarding
from unhang.mcp.proxy.receipts import ANY_CALL, Receipt, Receipts
from unhang.mcp.proxy.settings import DEFAULT_BUDGET, Settings
from unhang.mcp.proxy.tickets import Ticket
from unhang.mcp.proxy.world import World
from unhang.mcp.wire import Message

RESOLVE_TOOL = "unhang_resolve"

_RESOLVE_HELPS_WITH = (Reason.DEADLINE, Reason.CONNECTION_LOST, Reason.TOOL_TIMEOUT, Reason.UNSAFE_REPEAT)
_CALL_ID = {"type": "string", "description": "The id of that call."}
_RESULT = {
    "name": RESULT_TOOL,
    "description": "Waits for the result of an earlier call to this server that is still running in the background.",
    "inputSchema": {"type": "object", "properties": {"call_id": _CALL_ID}, "required": ["call_id"]},
    "annotations": {"readOnlyHint": True, "openWorldHint": False},
}
_RESOLVE = {
    "name": RESOLVE_TOOL,
    "description": (
        "Settles an earlier call to this server that gave no result. "
        "Use it only after you have checked whether that call took effect."
    ),
    "inputSchema": {
        "type": "object",
        "properties": {
            "call_id": _CALL_ID,
            "done": {"type": "boolean", "description": "True if you saw that it took effect, false if it did not."},
        },
        "required": ["call_id", "done"],
    },
    "annotations": {"readOnlyHint": False, "idempotentHint": True, "openWorldHint": False},
}


class OwnTools:
    def __init__(
        self, world: World, guarding: Guarding, catalog: Catalog, receipts: Receipts, settings: Settings
    ) -> None:
        self._world, self._guarding, self._catalog, self._receipts = world, guarding, catalog, receipts
        self._patience = DEFAULT_BUDGET if settings.budget == math.inf else settings.budget
        self._offered = {
            **({RESOLVE_TOOL: _RESOLVE} if settings.resolve_tool else {}),
            **({RESULT_TOOL: _RESULT} if settings.has_jobs else {}),
        }

    def listed(self, reply: Message) -> Message:
        """A page of the server's tool list, with ours added if it is the last."""
        tools = reply.result.get("tools")
        ours = [tool for name, tool in self._offered.items() if self._catalog.tool(name) is UNLISTED]
        if not ours or not isinstance(tools, list) or reply.result.get("nextCursor"):
            return reply
        return wire.patch(reply, ["result", "tools"], [*tools, *ours])

    def hints(self, outcome: Outcome) -> tuple[str, ...]:
        is_in_doubt = outcome.reason in _RESOLVE_HELPS_WITH and not (outcome.safe_to_retry or outcome.running)
        if RESOLVE_TOOL not in self._offered or not is_in_doubt:
            return ()
        id = outcome.repeat_of if outcome.status is Status.REFUSED else outcome.id
        return (f'Once you have checked, say what you found with the tool {RESOLVE_TOOL} (call_id "{id}").',)

    def serve(self, ticket: Ticket, pass_on: Callable[[], None]) -> None:
        """Answers a tool call if it is for us, and otherwise calls `pass_on`."""
        name, arguments = ticket.request.params["name"], wire.member(ticket.request.params, "arguments")
        if name not in self._offered:
            pass_on()
        elif name == RESULT_TOOL:
            self._wait_for(ticket, arguments.get("call_id"), pass_on)
        else:
            self._guarding.in_background(
                partial(self._resolve, ticket, arguments.get("call_id"), arguments.get("done"))
            )

    def _resolve(self, ticket: Ticket, call_id: object, done: object) -> None:
        """Waits for the journal, so it runs outside the relay."""
        text = self._guarding.resolve_for_model(call_id, done)
        self._world.step(ticket.reply, _said(text, is_error=text.startswith("Nothing was changed")))

    def _wait_for(self, ticket: Ticket, call_id: object, pass_on: Callable[[], None]) -> None:
        wait = self._guarding.result_wait(call_id, self._patience)

        def answer(outcome: Outcome | UnhangError) -> None:
            if isinstance(outcome, Outcome):
                if ticket.open:
                    heard = partial(self._world.afterwards, wait.heard, outcome)
                    self._receipts.add(ticket.request.key, Receipt(heard, unblocks=ANY_CALL))
                ticket.reply(_reply_with(outcome))
            elif not isinstance(outcome, ResolveError):
                ticket.reply(_said("The result cannot be looked up just now. Try again later.", is_error=True))
            elif self._catalog.tool(RESULT_TOOL) is UNLISTED:
                ticket.reply(_said(str(outcome), is_error=True))
            else:  # The server is guarded too, and has jobs of its own.
                pass_on()

        ticket.on_leave = lambda _: wait.detach()
        self._world.afterwards(wait.start, partial(self._world.step, answer))


def _reply_with(outcome: Outcome) -> Message:
    if not isinstance(reply := outcome.value, Message):
        reply = _said(outcome.for_model(), is_error=outcome.status is not Status.OK and not outcome.running)
    elif "content" not in reply.result and reply.error is None:  # A question or a handle, which is of no use here.
        reply = _said("It gave no result, and needs the same call to be made again.", is_error=True)
    if reply.error is not None:
        return reply
    return wire.patch(reply, ["result", "_meta", results.OUTCOME_KEY], results.details_of(outcome))


def _said(text: str, *, is_error: bool) -> Message:
    return wire.response(
        None, {"content": [{"type": "text", "text": text}], "isError": is_error, "resultType": "complete"}
    )
