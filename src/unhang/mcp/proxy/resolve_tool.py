"""The tool that `--resolve-tool` adds, with which a model settles a call after it has checked."""

from unhang.core.status import Reason
from unhang.mcp import wire
from unhang.mcp.proxy.guarding import Guarding
from unhang.mcp.proxy.tickets import Ticket
from unhang.mcp.proxy.world import World
from unhang.mcp.wire import Message

NAME = "unhang_resolve"
HELPS_WITH = (Reason.DEADLINE, Reason.CONNECTION_LOST, Reason.TOOL_TIMEOUT, Reason.UNSAFE_REPEAT)

_TOOL = {
    "name": NAME,
    "description": (
        "Settles an earlier call to this server that gave no result. "
        "Use it only after you have checked whether that call took effect."
    ),
    "inputSchema": {
        "type": "object",
        "properties": {
            "call_id": {"type": "string", "description": "The id of that call."},
            "done": {"type": "boolean", "description": "True if you saw that it took effect, false if it did not."},
        },
        "required": ["call_id", "done"],
    },
    "annotations": {"readOnlyHint": False, "idempotentHint": True, "openWorldHint": False},
}


def listed(reply: Message) -> Message:
    """A page of the server's tool list, with our tool added if it is the last."""
    tools = reply.result.get("tools")
    if not isinstance(tools, list) or reply.result.get("nextCursor"):
        return reply
    return wire.patch(reply, ["result", "tools"], [*tools, _TOOL])


def hint(call_id: str | None) -> str:
    return f'Once you have checked, say what you found with the tool {NAME} (call_id "{call_id}").'


def serve(world: World, guarding: Guarding, ticket: Ticket) -> None:
    """Waits for the journal, so it runs outside the relay."""
    arguments = wire.member(ticket.request.params, "arguments")
    text = guarding.resolve_for_model(arguments.get("call_id"), arguments.get("done"))
    failed = text.startswith("Nothing was changed")
    result = {"content": [{"type": "text", "text": text}], "isError": failed, "resultType": "complete"}
    world.step(ticket.reply, wire.response(ticket.request.id, result))
