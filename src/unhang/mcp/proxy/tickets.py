"""The host's open requests. This is the one place that replies to them, so none is answered twice."""

import math
from collections.abc import Callable, Hashable
from typing import Any

from unhang.mcp import wire
from unhang.mcp.proxy.world import World
from unhang.mcp.wire import Message

MAX_OPEN = 4096


class Ticket:
    """The host's right to one reply."""

    def __init__(self, tickets: "Tickets", request: Message) -> None:
        self._tickets = tickets
        self.request = request
        self.token = request.meta.get("progressToken")
        self.open = True
        self.was_retried = False
        self.on_handle: Callable[[], None] = lambda: None
        self._furthest: tuple[float, object] = -math.inf, None
        # Takes the host's cancellation, or None if the host just went away. Set by whoever is working on the request.
        self.on_leave: Callable[[Message | None], None] | None = None

    def reply(self, reply: Message) -> None:
        if self.close():
            self._tickets.world.to_host(wire.readdress(reply, self.request.id), self.request.id)

    def reply_for_now(self, handle: Message) -> None:
        """The work goes on. A cancel that crosses this reply, or follows it, still reaches that work."""
        on_leave = self.on_leave
        if self.open and on_leave:
            self.on_handle()
            self.reply(handle)
            self.on_leave = on_leave
            self._tickets.going_on[self.request.key] = self

    def fail(self, code: int, text: str) -> None:
        self.reply(wire.error(self.request.id, code, text))

    def progress(self, notification: Message, about: Message | None) -> None:
        """`about` is the request that the server reports on. A retry counts anew, but the host's count must rise."""
        if self.open and self.token is not None:
            done, key = notification.params.get("progress"), about and about.key
            if isinstance(done, int | float):
                if key != self._furthest[1] and done <= self._furthest[0]:
                    return
                self._furthest = done, key
            given = notification.params.get("progressToken")
            if wire.id_key(given) != wire.id_key(self.token):
                notification = wire.patch(notification, ["params", "progressToken"], self.token)
            self._tickets.world.to_host(notification, self.request.id)

    def leave(self, cancellation: Message | None) -> None:
        on_leave = self.on_leave
        self.close()
        self.end_work()
        if on_leave:
            on_leave(cancellation)

    def end_work(self) -> None:
        self.on_leave, self.on_handle = None, lambda: None
        if self._tickets.going_on.get(self.request.key) is self:
            del self._tickets.going_on[self.request.key]

    def close(self) -> bool:
        """Whether it was still open."""
        was_open, self.open = self.open, False
        if was_open:
            self.on_leave = None
            self._tickets.remove(self)
        return was_open


class Tickets:
    def __init__(self, world: World) -> None:
        self.world = world
        # A host should not use one id twice at once. If it does, it still gets a reply to each.
        self._by_id: dict[Hashable, list[Ticket]] = {}
        self.count = 0
        self.going_on: dict[Hashable, Ticket] = {}

    def issue(self, request: Message) -> Ticket:
        ticket = Ticket(self, request)
        self.going_on.pop(request.key, None)
        self._by_id.setdefault(request.key, []).append(ticket)
        self.count += 1
        return ticket

    def find(self, id: Any) -> Ticket | None:
        same = self._by_id.get(wire.id_key(id))
        return same[-1] if same else self.going_on.get(wire.id_key(id))

    def remove(self, ticket: Ticket) -> None:
        key = ticket.request.key
        self._by_id[key].remove(ticket)
        self.count -= 1
        if not self._by_id[key]:
            del self._by_id[key]
