"""Any request of the host's but a tool call: it is passed on, and gets an error if its deadline passes."""

import math
from collections.abc import Callable
from typing import Any

from unhang.core.durations import format_duration
from unhang.mcp import wire
from unhang.mcp.proxy.exchanges import Exchange
from unhang.mcp.proxy.link import HANDSHAKE_BUDGET, Link
from unhang.mcp.proxy.settings import LONGEST_PAUSE, Settings
from unhang.mcp.proxy.tickets import Ticket
from unhang.mcp.proxy.world import Alarm, World
from unhang.mcp.transport import Failure
from unhang.mcp.wire import Message

HANDSHAKES = ("initialize", "server/discover")
# These are meant to stay open.
STREAMS = ("subscriptions/listen", "tasks/result")


class PlainRequest(Exchange):
    """`review` sees the reply, and returns it as the host is to get it."""

    def __init__(
        self,
        world: World,
        link: Link,
        settings: Settings,
        ticket: Ticket,
        review: Callable[[Message, Message], Message],
    ) -> None:
        super().__init__(ticket.request)
        self._link = link
        self._ticket = ticket
        self._review = review
        self._budget = self._budget_for(settings)
        self._max_budget = max(settings.max_budget, self._budget)
        self._deadline = Alarm(world)
        self._cap = Alarm(world)
        self._pauses = 0
        self.protected = self.request.method not in STREAMS

    @property
    def related(self) -> Any:
        return self.request.id if self._ticket.open else None

    def begin(self) -> None:
        self._ticket.on_leave = self._leave
        self._start_clock()
        self._link.open(self)

    def on_reply(self, reply: Message) -> None:
        self._stop_clock()
        self._ticket.reply(self._review(self.request, reply))

    def on_failure(self, failure: Failure) -> None:
        self._stop_clock()
        fate = {"server_down": "was not sent", "turned_away": "was turned away"}.get(failure.reason, "got no reply")
        self._ticket.fail(wire.UPSTREAM_FAILED, f"{self.request.method} {fate}: {failure.detail}.")

    def on_progress(self, notification: Message) -> None:
        self._ticket.progress(notification, self.sent)
        if self._deadline.pending and not self._pauses:
            self._deadline.set(self._budget, self._expire)

    def pause(self) -> None:
        self._pauses += 1
        if self._deadline.pending and self._pauses == 1:
            self._stop_clock()
            self._deadline.set(LONGEST_PAUSE, self._expire)

    def resume(self) -> None:
        self._pauses -= 1
        if self._deadline.pending and not self._pauses:
            self._start_clock()

    def end_without_reply(self) -> None:
        self._ticket.close()
        self._link.forget(self)

    def end_with(self, reply: Message) -> None:
        self._ticket.reply(reply)
        self._link.give_up(self)

    def _budget_for(self, settings: Settings) -> float:
        if self.request.method in STREAMS or settings.observes:
            return math.inf
        # In the stateless era any request may be the one that waits for the server to start.
        if self.request.method in HANDSHAKES or (self.request.modern and not self._link.warm):
            return max(settings.budget, HANDSHAKE_BUDGET)
        return settings.budget

    def _start_clock(self) -> None:
        if self._budget < math.inf:
            self._deadline.set(self._budget, self._expire)
            if self._ticket.token is not None and self._max_budget < math.inf:
                self._cap.set(self._max_budget, self._expire)

    def _stop_clock(self) -> None:
        self._deadline.clear()
        self._cap.clear()

    def _expire(self) -> None:
        self._stop_clock()
        if self._link.withdraw(self):
            self.on_failure(Failure(self.request.id, "server_down", self._link.trouble))
        else:
            text = (
                f"The server gave no reply to {self.request.method} within its budget, {format_duration(self._budget)}."
            )
            self._ticket.fail(wire.NO_ANSWER, f"{text} {self._link.complaint_since(self) or ''}".rstrip())
            self._link.give_up(self)
        self._link.probe()

    def _leave(self, cancellation: Message | None) -> None:
        if cancellation is not None:
            self._stop_clock()
            self._link.give_up(self, cancellation)
        elif self._budget == math.inf:  # It has no deadline that would end it.
            self._link.give_up(self)
