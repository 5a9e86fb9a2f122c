"""Requests that go to the host: the server's, and our own."""

from collections.abc import Callable, Hashable
from typing import Any

from msgspec import Struct

from unhang.mcp import wire
from unhang.mcp.proxy.exchanges import Exchange, is_own, own_name
from unhang.mcp.proxy.link import Link
from unhang.mcp.proxy.world import World
from unhang.mcp.wire import Json, Message

MAX_QUESTIONS = 1024  # That the host has left unanswered. The oldest gets an error.
# A person answers these, or approves them first.
_FOR_A_PERSON = ("elicitation/create", "sampling/createMessage")
_MAY_ASK = ("tools/call", "prompts/get", "resources/read")


class _Question(Struct, eq=False):
    host_id: Any
    server_id: Any
    paused: list[Exchange]
    stale: bool = False  # The server that asked is gone.

    def resume(self) -> None:
        paused, self.paused = self.paused, []
        for exchange in paused:
            exchange.when_over = tuple(other for other in exchange.when_over if other != self.resume)
            exchange.resume()


class Questions:
    def __init__(self, world: World, link: Link) -> None:
        self._world = world
        self._link = link
        self._servers: dict[Hashable, _Question] = {}
        self._ours: dict[Hashable, Callable[[Json], None]] = {}

    def pass_on(self, request: Message, source: Exchange | None) -> None:
        """`source` is the request that the server was serving when it asked, where the transport tells."""
        if len(self._servers) >= MAX_QUESTIONS:
            self._give_up(next(iter(self._servers.values())))
        server_id = request.id
        if request.key in self._servers:  # A restarted server counts from the start again.
            request = wire.patch(request, ["id"], own_name())
        question = self._servers[request.key] = _Question(request.id, server_id, [])
        if request.method in _FOR_A_PERSON:
            # On stdio nothing says which request asked. Once one of them is over, the question may be nobody's.
            question.paused = [source] if source else [each for each in self._link.exchanges if _may_ask(each)]
        for exchange in question.paused:
            exchange.pause()
            exchange.when_over += (question.resume,)
        self._world.to_host(request, source and source.related)

    def ask(self, method: str, params: Json, related: Any, then: Callable[[Json], None]) -> str:
        """A question of our own. `then` gets the result, which is empty if the host answers with an error."""
        id: str = own_name()
        self._ours[id] = then
        self._world.to_host(wire.request(id, method, params), related)
        return id

    def retract(self, id: str, related: Any) -> None:
        if self._ours.pop(id, None):
            self._world.to_host(wire.cancellation(id, "The answer is no longer needed."), related)

    def answered(self, response: Message) -> None:
        if then := self._ours.pop(response.key, None):
            then(response.result)
        elif question := self._servers.get(response.key):
            self._close(question)
            if not question.stale:
                self._link.respond(wire.readdress(response, question.server_id))
        elif not is_own(response.id):
            self._link.respond(response)

    def withdrawn(self, cancellation: Message) -> Message:
        """The server no longer wants an answer. Returns its notification as the host must get it."""
        key = wire.id_key(cancellation.params.get("requestId"))
        for question in self._servers.values():
            if not question.stale and wire.id_key(question.server_id) == key:
                self._close(question)
                if is_own(question.host_id):
                    return wire.patch(cancellation, ["params", "requestId"], question.host_id)
                break
        return cancellation

    def server_lost(self) -> None:
        """The entries stay, so that a late answer cannot reach the next server as the answer to another question."""
        for question in self._servers.values():
            if not question.stale:
                question.stale = True
                self._world.to_host(wire.cancellation(question.host_id, "The server that asked is gone."))

    def _give_up(self, question: _Question) -> None:
        self._close(question)
        if not question.stale:
            text = f"The host has left {MAX_QUESTIONS} requests unanswered, and this was the oldest."
            self._link.respond(wire.error(question.server_id, wire.OVERLOADED, text))

    def _close(self, question: _Question) -> None:
        del self._servers[wire.id_key(question.host_id)]
        question.resume()


def _may_ask(exchange: Exchange) -> bool:
    return exchange.protected and exchange.request.method in _MAY_ASK
