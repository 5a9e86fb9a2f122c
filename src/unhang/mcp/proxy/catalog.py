"""What the server's tools say about themselves."""

import math
from collections.abc import Callable

from msgspec import Struct

from unhang.mcp import results, wire
from unhang.mcp.proxy import notes
from unhang.mcp.proxy.exchanges import OwnRequest
from unhang.mcp.proxy.handshake import Handshake
from unhang.mcp.proxy.link import Link
from unhang.mcp.proxy.world import Alarm, World
from unhang.mcp.transport import Failure
from unhang.mcp.wire import Json, Message

# A call waits for the list this many seconds, or half its budget if that is less. Then it counts as a write.
LONGEST_WAIT = 5.0
MAX_PAGES = 100
MAX_TOOLS = 100_000
# Seconds for which a list is believed even if it says less, so that a burst of calls shares one.
SHORTEST_LIFE = 1.0
# Gemini CLI adds this to the arguments of every tool, and passes it on.
HOSTS_ARGUMENTS = frozenset(["wait_for_previous"])


class Tool(Struct, frozen=True):
    """With no arguments, one that the server has not listed."""

    effect: str | None = None
    parameters: frozenset[str] = frozenset()
    takes_others: bool = True
    # Empty if it has none.
    output_schema: Json | None = None
    expires: float = math.inf

    @classmethod
    def read(cls, listed: Json, expires: float) -> "Tool":
        schema, effect = wire.member(listed, "inputSchema"), results.effect_of(listed.get("annotations"))
        parameters = frozenset(wire.member(schema, "properties"))
        # A schema that lists nothing is often a lazy way to take anything.
        takes_others = schema.get("additionalProperties", not parameters) is not False
        return cls(
            effect,
            parameters,
            takes_others or not notes.is_transparent(schema),
            wire.member(listed, "outputSchema"),
            expires if effect in ("read", "idempotent") else math.inf,  # To take a tool for a write is always safe.
        )

    def without_the_hosts(self, arguments: Json) -> Json:
        return {name: arguments[name] for name in arguments if name in self.parameters or name not in HOSTS_ARGUMENTS}

    def only_its_own(self, arguments: Json) -> Json:
        return (
            arguments if self.takes_others else {name: arguments[name] for name in arguments.keys() & self.parameters}
        )


UNLISTED = Tool()


class Catalog:
    def __init__(self, world: World, link: Link, handshake: Handshake) -> None:
        self._world = world
        self._link = link
        self._handshake = handshake
        self._tools: dict[str, Tool] = {}
        self._listed = False
        self._listing: OwnRequest | None = None
        self._waiting: list[Callable[[], None]] = []
        self._patience = Alarm(world)

    def tool(self, name: str) -> Tool:
        return self._tools.get(name, UNLISTED)

    def is_ready_for(self, name: str) -> bool:
        if self.tool(name).expires < self._world.now():
            self.clear()
        # Once one call waits, those behind it do too, so that the server gets them in the host's order.
        return not self._waiting and (self._listed or name in self._tools)

    def fetch(self, budget: float, then: Callable[[], None]) -> None:
        """Lists the tools ourselves: clients often call one first."""
        self._waiting.append(then)
        if not self._patience.pending:
            self._patience.set(min(LONGEST_WAIT, budget / 2), self._release)
            self._ask(None, MAX_PAGES)

    def learn(self, listing: Json) -> None:
        tools, life = listing.get("tools"), listing.get("ttlMs")
        expires = (
            self._world.now() + max(life / 1000, SHORTEST_LIFE) if type(life) is int and life < 2**53 else math.inf
        )
        for tool in tools if isinstance(tools, list) else ():
            if isinstance(tool, dict) and isinstance(tool.get("name"), str) and len(self._tools) < MAX_TOOLS:
                self._tools[tool["name"]] = Tool.read(tool, expires)

    def clear(self) -> None:
        """The list has changed, or the server has: what was a read may be a write now."""
        self._tools.clear()
        self._listed = False

    def _ask(self, cursor: object, pages_left: int) -> None:
        def answered(reply: Message | Failure) -> None:
            listing = reply.result if isinstance(reply, Message) else {}
            self.learn(listing)
            if listing.get("nextCursor") and pages_left > 1:
                self._ask(listing["nextCursor"], pages_left - 1)
            else:
                self._release(ask_again=isinstance(reply, Failure))

        if self._listing:
            self._link.give_up(self._listing)
        params = None if cursor is None else {"cursor": cursor}
        self._listing = OwnRequest(self._handshake.request("tools/list", params), answered)
        self._link.open(self._listing)

    def _release(self, *, ask_again: bool = False) -> None:
        self._listed = not ask_again
        self._patience.clear()
        waiting, self._waiting = self._waiting, []
        for then in waiting:
            then()
