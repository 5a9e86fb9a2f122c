"""What the server's tools say about their own effect."""

from collections.abc import Callable

from unhang.mcp import results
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


class Catalog:
    def __init__(self, world: World, link: Link, handshake: Handshake) -> None:
        self._link = link
        self._handshake = handshake
        self._effects: dict[str, str | None] = {}
        self._listed = False
        self._listing: OwnRequest | None = None
        self._waiting: list[Callable[[], None]] = []
        self._patience = Alarm(world)

    def effect(self, tool: str) -> str | None:
        return self._effects.get(tool)

    def is_ready_for(self, tool: str) -> bool:
        # Once one call waits, those behind it do too, so that the server gets them in the host's order.
        return not self._waiting and (self._listed or tool in self._effects)

    def fetch(self, budget: float, then: Callable[[], None]) -> None:
        """Lists the tools ourselves: clients often call one first."""
        self._waiting.append(then)
        if not self._patience.pending:
            self._patience.set(min(LONGEST_WAIT, budget / 2), self._release)
            self._ask(None, MAX_PAGES)

    def learn(self, listing: Json) -> None:
        tools = listing.get("tools")
        for tool in tools if isinstance(tools, list) else ():
            if isinstance(tool, dict) and isinstance(tool.get("name"), str) and len(self._effects) < MAX_TOOLS:
                self._effects[tool["name"]] = results.effect_of(tool.get("annotations"))

    def clear(self) -> None:
        """The list has changed, or the server has: what was a read may be a write now."""
        self._effects.clear()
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
