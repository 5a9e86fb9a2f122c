"""The requests that are open at a server, and the ids and progress tokens that it knows them by."""

import itertools
import os
from collections.abc import Callable, Hashable, Iterator
from typing import Any

from unhang.mcp import wire
from unhang.mcp.transport import Failure
from unhang.mcp.wire import Message

# Ids and tokens of requests that we stopped listening to. They are not used again while they are remembered.
MAX_RETIRED = 10_000
MAX_HELD = 4096  # Messages that wait for a server's restart. Further calls are refused as `server_down`.
MAX_HELD_BYTES = 2 * wire.MAX_MESSAGE_BYTES
TOKEN_PATH = ("params", "_meta", "progressToken")

# Random, so that they meet neither a host's names nor those of a second proxy in the chain. Numbers fit in 31 bits.
OWN_PREFIX = f"unhang-{os.urandom(4).hex()}-"
OWN_NUMBERS = range(_first := 2**30 + int.from_bytes(os.urandom(3)) * 32, _first + 2**20)
_count = itertools.count(1)


def own_name(like: object = "") -> Any:
    """An id or token that nobody else uses. It is a number if the host's is one: some servers read nothing else."""
    return OWN_NUMBERS[next(_count) % len(OWN_NUMBERS)] if type(like) is int else f"{OWN_PREFIX}{next(_count)}"


def is_own(name: object) -> bool:
    return name in OWN_NUMBERS if type(name) is int else isinstance(name, str) and name.startswith(OWN_PREFIX)


class Exchange:
    """One request to the server, and what to do with whatever comes of it."""

    # Whether it gets a progress token of ours if it has none.
    wants_progress = False
    # Whether it is within its time, so that a stuck server is not restarted under it.
    protected = True
    # As the server has it, once it has been sent.
    sent: Message | None = None
    # Its place among all that has been sent.
    number = 0
    retried = False
    # Called when it is answered or cancelled.
    when_over: tuple[Callable[[], None], ...] = ()

    def __init__(self, request: Message) -> None:
        self.request = request

    @property
    def related(self) -> Any:
        """The id of the host's request that waits on it, if any."""
        return None

    def on_reply(self, reply: Message) -> None:
        raise NotImplementedError

    def on_failure(self, failure: Failure) -> None:
        raise NotImplementedError

    def on_progress(self, notification: Message) -> None:
        """Its token is the one that the server was given."""

    def pause(self) -> None:
        """The server has put a question to a person. Each pause is followed by one `resume`."""

    def resume(self) -> None: ...

    def over(self) -> None:
        callbacks, self.when_over = self.when_over, ()
        for callback in callbacks:
            callback()


class OwnRequest(Exchange):
    """A request of our own. `done` gets the reply, or why there is none."""

    protected = False

    def __init__(self, request: Message, done: Callable[[Message | Failure], None]) -> None:
        super().__init__(request)
        self._done = done

    def on_reply(self, reply: Message) -> None:
        self._done(reply)

    def on_failure(self, failure: Failure) -> None:
        self._done(failure)


class Exchanges:
    """A request keeps the host's id and token, unless the server may still use them for an earlier one.

    That happens when we have answered in the server's place: the host then takes the id to be free.
    """

    def __init__(self) -> None:
        self._by_id: dict[Hashable, Exchange] = {}
        self._by_token: dict[Hashable, Exchange] = {}
        self._retired: dict[tuple[str, Hashable], None] = {}

    def __iter__(self) -> Iterator[Exchange]:
        return iter(list(self._by_id.values()))

    def __contains__(self, exchange: Exchange) -> bool:
        return exchange.sent is not None and self._by_id.get(exchange.sent.key) is exchange

    def add(self, exchange: Exchange) -> Message:
        """Returns the request as it is to be sent."""
        request = exchange.request
        if request.key in self._by_id or ("id", request.key) in self._retired:
            request = wire.patch(request, ["id"], own_name(request.id))
        token = _token(request)
        if exchange.wants_progress if token is None else (token in self._by_token or ("token", token) in self._retired):
            token = own_name(request.id if token is None else token)
            request = wire.patch(request, TOKEN_PATH, token)
        exchange.sent = request
        self._by_id[request.key] = exchange
        if token is not None:
            self._by_token[token] = exchange
        return request

    def by_id(self, id: Any) -> Exchange | None:
        return self._by_id.get(wire.id_key(id))

    def answered_by(self, id: Any) -> Exchange | None:
        return self._find(self._by_id, "id", id)

    def by_token(self, token: Any) -> Exchange | None:
        return self._find(self._by_token, "token", token)

    def only_one(self) -> Exchange | None:
        """The one request that the server has left to answer, if there is no other."""
        return next(iter(self._by_id.values())) if len(self._by_id) == 1 and not self._retired else None

    def is_spent(self, token: Any) -> bool:
        """Whether progress under this token, which no open request has, is nothing that the host expects."""
        return any(is_own(key) or ("token", key) in self._retired for key in wire.spellings(token))

    def remove(self, exchange: Exchange) -> None:
        assert exchange.sent is not None
        del self._by_id[exchange.sent.key]
        self._by_token.pop(_token(exchange.sent), None)
        exchange.over()

    def retire(self, exchange: Exchange) -> None:
        """Removes a request that the server has not answered, and may yet."""
        assert exchange.sent is not None
        self.remove(exchange)
        self._retired["id", exchange.sent.key] = None
        if (token := _token(exchange.sent)) is not None:
            self._retired["token", token] = None
        while len(self._retired) > MAX_RETIRED:
            del self._retired[next(iter(self._retired))]

    def _find(self, table: dict[Hashable, Exchange], kind: str, name: Any) -> Exchange | None:
        for key in wire.spellings(name):
            if key in table or (kind, key) in self._retired:
                return table.get(key)
        return None


class Backlog:
    """What waits, in order, for a server that cannot be sent anything just now."""

    def __init__(self) -> None:
        self._items: dict[object, Exchange | Message] = {}
        self._bytes = 0

    def __len__(self) -> int:
        return len(self._items)

    def add(self, item: Exchange | Message) -> bool:
        size = len((item.request if isinstance(item, Exchange) else item).raw)
        if len(self._items) >= MAX_HELD or self._bytes + size > MAX_HELD_BYTES:
            return False
        self._items[item if isinstance(item, Exchange) else object()] = item
        self._bytes += size
        return True

    def remove(self, exchange: Exchange) -> bool:
        if self._items.pop(exchange, None) is None:
            return False
        self._bytes -= len(exchange.request.raw)
        return True

    def take(self) -> list[Exchange | Message]:
        items, self._items, self._bytes = list(self._items.values()), {}, 0
        return items


def _token(request: Message) -> Hashable:
    return wire.id_key(request.meta.get("progressToken"))
