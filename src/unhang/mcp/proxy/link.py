"""The server as the relay sees it: one place to send to, through crashes, restarts and hangs.

A server that runs one thing at a time looks down while it is busy, so it is left alone until the call's grace is over.
One that answers probes while every call hangs, as Node does once its four I/O threads are stuck, is not restarted.
"""

import logging
from collections.abc import Callable
from enum import Enum, auto

from unhang.core.redaction import one_line
from unhang.mcp import wire
from unhang.mcp.proxy.exchanges import Backlog, Exchange, Exchanges, OwnRequest
from unhang.mcp.proxy.handshake import Handshake
from unhang.mcp.proxy.outages import Outages
from unhang.mcp.proxy.settings import Settings
from unhang.mcp.proxy.world import Alarm, World
from unhang.mcp.transport import Failure, Upstream
from unhang.mcp.wire import Message

# Seconds. A cold `npx` is slow, so a handshake gets this long whatever the budget.
HANDSHAKE_BUDGET = 50.0
FIRST_BACKOFF = 0.1
LONGEST_BACKOFF = 30.0
# A server that has been up this long starts again from the first backoff.
STABLE_AFTER = 30.0
# While the wait for the next start is longer than this, requests are refused at once.
LONGEST_HOLD = 5.0
# A server is stuck once it has left probes unanswered for one budget, within these bounds.
STUCK_AFTER = (3.0, 10.0)
# A request that could not be sent is tried once more after this long: the connection may just have been lost.
RESEND_AFTER = 0.05
SHOWN_CHARACTERS = 300

log = logging.getLogger("unhang")


class State(Enum):
    """Only in UP does a message go out. In the others it is held, so it provably has not been sent."""

    STARTING = auto()  # → GREETING, UP, DOWN
    GREETING = auto()  # We are repeating the host's handshake. → UP, DOWN
    UP = auto()  # → STUCK, DOWN
    STUCK = auto()  # It answers nothing, and is restarted once no request protects it. → UP, DOWN
    DOWN = auto()  # Backing off. → STARTING, IDLE
    IDLE = auto()  # It has never worked, so it is started only when needed. → STARTING
    CLOSED = auto()


class Link:
    def __init__(self, world: World, handshake: Handshake, settings: Settings, on_lost: Callable[[], None]) -> None:
        self._world = world
        self._handshake = handshake
        self._on_lost = on_lost
        self._stuck_after = min(max(settings.budget, STUCK_AFTER[0]), STUCK_AFTER[1])
        self._observes = settings.observes
        self._state = State.STARTING
        self._upstream: Upstream | None = None
        self._held = Backlog()
        self._backoff = 0.0
        self._next_start = Alarm(world)
        self._stable = Alarm(world)
        self._silence = Alarm(world)
        self._probes: list[Exchange] = []
        self._has_worked = False
        self._credentials = settings.credentials
        # Messages to the server are numbered. These are the last of all, of those that expect no reply, and of the
        # requests that have had theirs.
        self._last_sent = self._last_notice = self._last_answered = 0
        self._complaint = 0, ""
        self._outages = Outages(world, settings)
        self.exchanges = Exchanges()
        # Counts the messages from the server, so that anyone can tell whether it has spoken since.
        self.heard = 0
        # Whether the present server has answered anything yet.
        self.warm = False
        # Set when a server that had been working is lost; whoever tells the model clears it.
        self.state_lost = False
        # Why nothing can be sent just now.
        self.trouble = "the server is still starting"

    @property
    def pid(self) -> int | None:
        upstream = self._upstream
        return upstream.pid if upstream else None

    @property
    def is_down(self) -> bool:
        return self._state is State.DOWN

    # To the server.

    def open(self, exchange: Exchange) -> None:
        if self._state is State.UP:
            self._transmit(exchange)
        elif not self._hold(exchange):
            exchange.on_failure(Failure(exchange.request.id, "server_down", self.trouble))

    def notify(self, notification: Message) -> None:
        if self._state is State.UP:
            self._transmit(notification)
        else:
            self._hold(notification)

    def respond(self, response: Message) -> None:
        if self._upstream:
            self._count_notice()
            self._upstream.send(response)

    def withdraw(self, exchange: Exchange) -> bool:
        """True if the server has not had the request. It then never will."""
        if self._held.remove(exchange):
            return True
        if (
            self._upstream
            and exchange.sent
            and exchange in self.exchanges
            and self._upstream.withdraw(exchange.sent.id)
        ):
            self.exchanges.remove(exchange)
            self._restart_if_free()
            return True
        return False

    def cancel(self, exchange: Exchange, notification: Message) -> None:
        """Tells the server to stop. We go on listening until `forget`."""
        if self._upstream and exchange.sent and exchange in self.exchanges:
            if wire.id_key(notification.params.get("requestId")) != exchange.sent.key:
                notification = wire.patch(notification, ["params", "requestId"], exchange.sent.id)
            self._count_notice()
            self._upstream.cancel(notification)
        exchange.protected = False
        exchange.over()
        self._restart_if_free()

    def forget(self, exchange: Exchange) -> None:
        if not self._held.remove(exchange) and exchange in self.exchanges:
            self.exchanges.retire(exchange)
            self._restart_if_free()

    def give_up(self, exchange: Exchange, notification: Message | None = None) -> None:
        """Cancels a request whose reply is of no more use."""
        if not self.withdraw(exchange) and exchange.request.method != "initialize":
            self.cancel(exchange, notification or wire.cancellation(exchange.request.id, "No reply came in time."))
        self.forget(exchange)

    def probe(self) -> None:
        """Asks for a sign of life. Any message from the server counts as one."""
        if self._state is not State.UP or self._silence.pending:
            return
        while self._probes:
            self.give_up(self._probes.pop())
        patience = (self._stuck_after if self.warm else HANDSHAKE_BUDGET) / 2

        def ask_again() -> None:
            # Some hand-written servers ignore `ping` at the best of times.
            self._send_probe("tools/list")
            self._silence.set(patience, self._declare_stuck)

        self._send_probe("ping")
        self._silence.set(patience, ask_again)

    def complaint_since(self, exchange: Exchange) -> str | None:
        """An error without an id that came after this request was sent, and so may have been meant for it."""
        number, text = self._complaint
        return f"The server sent an error that names no request: {text}" if 0 < exchange.number <= number else None

    def close(self) -> None:
        self._state = State.CLOSED
        self._outages.close()
        self._drop("the proxy is shutting down")
        self._next_start.clear()
        self._fail_held()

    # From the server.

    def connected(self, upstream: Upstream) -> None:
        self._upstream = upstream
        if opening := self._handshake.opening():
            self._state = State.GREETING
            self._transmit(OwnRequest(opening, self._greeted))
            self._next_start.set(HANDSHAKE_BUDGET, lambda: self.lost("the server did not answer the handshake"))
        else:
            self._go_up()
            if self._has_worked:
                self.probe()  # In the stateless era nothing else would tell us that it is back.

    def hear(self) -> None:
        self.heard += 1
        self._silence.clear()
        if self._state is State.STUCK:
            self._go_up()

    def replied(self, reply: Message) -> None:
        """One that nobody listens for any more is dropped: the host has then had its one reply."""
        exchange = self.exchanges.answered_by(reply.id)
        if not exchange and reply.id is None and reply.error is not None:
            exchange = self._blame(str(reply.error.get("message")))
        if not exchange:
            return
        self._last_answered = max(self._last_answered, exchange.number)
        self.exchanges.remove(exchange)
        exchange.on_reply(reply)
        if self._state is State.UP:
            self._note_working()

    def failed(self, failure: Failure) -> None:
        if not (exchange := self.exchanges.answered_by(failure.id)):
            return
        self.exchanges.remove(exchange)
        if failure.reason == "server_down" and exchange.protected and not exchange.retried:
            exchange.retried = True
            self.trouble = failure.detail
            if self._hold(exchange):
                self._world.later(RESEND_AFTER, self._flush)
                return
        if failure.reason == "server_down":
            self._outages.down(failure.detail)
        elif failure.reason == "turned_away":
            self._outages.up()
        exchange.on_failure(failure)
        self._restart_if_free()

    def lost(self, detail: str) -> None:
        if self._state in (State.DOWN, State.IDLE, State.CLOSED):
            return
        never_got_going = self._state in (State.STARTING, State.GREETING)
        # A remote session that merely expired is no outage, unless we cannot get another.
        if self.pid or self._state is not State.UP:
            self._outages.down(detail)
        self.state_lost |= self.warm
        self._state = State.DOWN
        self._backoff = min(max(2 * self._backoff, FIRST_BACKOFF), LONGEST_BACKOFF)
        self._next_start.set(self._backoff, self._end_backoff)
        self._drop(detail)
        if never_got_going or self._backoff > LONGEST_HOLD:
            self._fail_held()
        self._on_lost()

    # Its own business.

    def _transmit(self, item: Exchange | Message) -> None:
        assert self._upstream is not None
        if isinstance(item, Exchange):
            item.number = self._last_sent = self._last_sent + 1
            self._upstream.send(self.exchanges.add(item))
        else:
            self._count_notice()
            self._handshake.sent(item)
            self._upstream.send(item)

    def _count_notice(self) -> None:
        self._last_notice = self._last_sent = self._last_sent + 1

    def _blame(self, text: str) -> Exchange | None:
        """Finds the request that an error with a null id answers. Many servers also answer a notification so."""
        may_be_for_a_notice, self._last_notice = self._last_notice > self._last_answered, 0
        if not may_be_for_a_notice and (exchange := self.exchanges.only_one()):
            return exchange
        self._complaint = self._last_sent, one_line(self._credentials.hide_in(text), SHOWN_CHARACTERS)
        self._world.afterwards(log.warning, "The server sent an error that names no request: %s", self._complaint[1])
        return None

    def _hold(self, item: Exchange | Message) -> bool:
        hopeless = self._state is State.CLOSED or (self._state is State.DOWN and self._backoff > LONGEST_HOLD)
        if hopeless or not self._held.add(item):
            return False
        if self._state is State.IDLE:
            self._start()
        return True

    def _flush(self) -> None:
        if self._state is State.UP:
            for item in self._held.take():
                self._transmit(item)

    def _fail_held(self) -> None:
        for item in self._held.take():
            if isinstance(item, Exchange):
                item.on_failure(Failure(item.request.id, "server_down", self.trouble))

    def _drop(self, detail: str) -> None:
        self.trouble, self.warm = detail, False
        self._silence.clear()
        self._stable.clear()
        if self._upstream:
            self._world.disconnect(self._upstream)
            self._upstream = None
        lost, self.exchanges = self.exchanges, Exchanges()
        for exchange in lost:
            exchange.on_failure(Failure(exchange.request.id, "connection_lost", detail))

    def _end_backoff(self) -> None:
        if self._has_worked or self._held:
            self._start()
        else:
            self._state = State.IDLE

    def _start(self) -> None:
        self._state = State.STARTING
        self._world.connect()

    def _greeted(self, reply: Message | Failure) -> None:
        if self._state is not State.GREETING:
            return
        if isinstance(reply, Failure):
            self.lost(reply.detail)
        elif reply.error is not None:
            self.lost("the server refused the handshake")
        else:
            self._next_start.clear()
            for message in self._handshake.sequel():
                self._transmit(OwnRequest(message, _ignore) if message.kind == "request" else message)
            self._go_up()

    def _go_up(self) -> None:
        self._state = State.UP
        self.trouble = "the server is not reading its input" if self.pid else "no connection was made in time"
        self._flush()

    def _note_working(self) -> None:
        self._outages.up()
        if not self.warm:
            self.warm = self._has_worked = True
            self._stable.set(STABLE_AFTER, self._reset_backoff)

    def _reset_backoff(self) -> None:
        self._backoff = 0.0

    def _send_probe(self, method: str) -> None:
        self._probes.append(OwnRequest(self._handshake.request(method), _ignore))
        self._transmit(self._probes[-1])

    def _declare_stuck(self) -> None:
        if self._observes:
            return
        self._state = State.STUCK
        self.trouble = "the server answers nothing, not even a probe"
        self._restart_if_free()

    def _restart_if_free(self) -> None:
        if self._state is State.STUCK and not any(exchange.protected for exchange in self.exchanges):
            self.lost(self.trouble)


def _ignore(reply: object) -> None:
    """That it came is all that counts."""
