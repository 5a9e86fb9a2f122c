"""Routes each message between one host and its server. What it has no reason to touch, it passes on as it came."""

import logging
from typing import Any

from unhang.core.redaction import one_line
from unhang.mcp import wire
from unhang.mcp.proxy import notes
from unhang.mcp.proxy.attempt import Shared
from unhang.mcp.proxy.calls import ToolCalls, is_tool_call
from unhang.mcp.proxy.catalog import Catalog
from unhang.mcp.proxy.consent import Consent
from unhang.mcp.proxy.exchanges import Exchange
from unhang.mcp.proxy.guarding import Guarding
from unhang.mcp.proxy.handshake import Handshake
from unhang.mcp.proxy.link import SHOWN_CHARACTERS, Link
from unhang.mcp.proxy.plain import PlainRequest
from unhang.mcp.proxy.questions import Questions
from unhang.mcp.proxy.settings import Settings
from unhang.mcp.proxy.tickets import MAX_OPEN, Ticket, Tickets
from unhang.mcp.proxy.world import World
from unhang.mcp.transport import Failure
from unhang.mcp.wire import Invalid, Message

# Lines of a server's stdout that are not protocol, such as a banner, are logged: so many.
MAX_STRAY_LINES = 100

log = logging.getLogger("unhang")


class Relay:
    def __init__(self, world: World, guarding: Guarding, settings: Settings) -> None:
        self._world = world
        self._settings = settings
        self._tickets = Tickets(world)
        self._handshake = Handshake()
        self.link = Link(world, self._handshake, settings, self._server_lost)
        self._questions = Questions(world, self.link)
        self._catalog = Catalog(world, self.link, self._handshake)
        consent = Consent(world, self._handshake, self._questions, guarding, settings)
        shared = Shared(world, self.link, self._handshake, settings)
        self._tasks = shared.tasks
        self._calls = ToolCalls(shared, guarding, self._catalog, consent)
        self._stray_lines = 0

    # From the host.

    def from_host(self, message: Message) -> None:
        if message.kind == "request":
            self._begin(self._tickets.issue(message))
        elif message.kind == "response":
            self._questions.answered(message)
        elif message.method != "notifications/cancelled":
            self.link.notify(message)
        elif ticket := self._tickets.find(id := message.params.get("requestId")):
            ticket.leave(message)
        elif not self._calls.receipts.missed(id) and not self.link.exchanges.by_id(id):
            # Otherwise it crossed our own reply. If the call is in its grace, a cancel would forfeit the late result.
            self.link.notify(message)

    def abandon(self, id: Any) -> None:
        if ticket := self._tickets.find(id):
            ticket.leave(None)
        else:
            self._calls.receipts.missed(id)

    def close(self) -> None:
        self._calls.receipts.close()
        self._tasks.server_lost()
        self.link.close()

    def _begin(self, ticket: Ticket) -> None:
        self._handshake.asked(ticket.request)
        self._calls.receipts.taken(ticket.request.key)  # A cancel that names this id is for this request from now on.
        if self._tickets.count > MAX_OPEN:
            ticket.fail(wire.OVERLOADED, f"{MAX_OPEN} requests are open already. Wait for some, or cancel them.")
        elif is_tool_call(ticket.request):
            self._calls.begin(ticket)
        elif answer := self._tasks.answer_to(ticket.request):
            ticket.reply(answer)
        else:
            PlainRequest(self._world, self.link, self._settings, ticket, self._review).begin()

    def _review(self, request: Message, reply: Message) -> Message:
        if request.method.startswith("tasks/"):
            return self._tasks.review(request, reply)
        if reply.error is not None:
            return reply
        self._handshake.succeeded(request, reply)
        if request.method != "tools/list":
            return reply
        self._catalog.learn(reply.result)
        if notes.reads_only_structure(self._handshake.host_name(request)):
            reply = notes.with_room_in_listing(reply)
        return self._calls.own_tools.listed(reply)

    # From the server.

    def from_server(self, message: Message, related: Any = None) -> None:
        self.link.hear()
        if message.kind == "response":
            self.link.replied(message)
            return
        source = None if related is None else self.link.exchanges.by_id(related)
        if message.kind == "request":
            self._questions.pass_on(message, source)
        elif message.method == "notifications/progress":
            self._progress(message, source)
        else:
            self._notification(message, source)

    def invalid_from_server(self, invalid: Invalid) -> None:
        if invalid.kind == "response" and invalid.id is not None:
            self.link.failed(Failure(invalid.id, "connection_lost", f"the server's reply {invalid.problem}"))
        elif invalid.kind == "request":
            self.link.respond(wire.error(invalid.id, invalid.code, f"This request {invalid.problem}."))
        self._stray_lines += 1
        if self._stray_lines <= MAX_STRAY_LINES:
            head = invalid.head.decode(errors="replace") if invalid.kind is None else ""
            shown = one_line(head, SHOWN_CHARACTERS, self._settings.credentials.secrets)
            self._world.afterwards(log.warning, "A line from the server %s. %s", invalid.problem, shown)

    def _progress(self, notification: Message, source: Exchange | None) -> None:
        token = notification.params.get("progressToken")
        if exchange := self.link.exchanges.by_token(token):
            exchange.on_progress(notification)
        elif not self.link.exchanges.is_spent(token):  # A task goes on reporting after its call has returned.
            self._world.to_host(notification, source and source.related)

    def _notification(self, notification: Message, source: Exchange | None) -> None:
        if notification.method == "notifications/tools/list_changed":
            self._catalog.clear()
        elif notification.method.startswith("notifications/tasks"):
            self._tasks.learn(notification.params)
        elif notification.method == "notifications/cancelled":
            notification = self._questions.withdrawn(notification)
            stream = self.link.exchanges.by_id(notification.params.get("requestId"))
            if isinstance(stream, PlainRequest) and stream.request.method == "subscriptions/listen":
                self._world.to_host(notification, stream.related)
                stream.end_without_reply()
                return
        self._world.to_host(notification, source and source.related)

    def _server_lost(self) -> None:
        self._questions.server_lost()
        self._tasks.server_lost()
        self._catalog.clear()
