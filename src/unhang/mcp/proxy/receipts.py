"""Replies to writes that the host may not have taken yet.

A host that cancels a request ignores its reply, even one that is already on the way. It is then a caller who went away
without a result, and its repeat must not run blind.
"""

from collections.abc import Callable, Hashable
from typing import Any

from msgspec import Struct

from unhang.mcp import wire
from unhang.mcp.proxy.world import Alarm, World

# A reply counts as taken after so many seconds, or once so many others, or so many bytes of them, have followed it.
CROSSING_SECONDS = 5.0
MAX_RECEIPTS = 256
MAX_RECEIPT_BYTES = 8 * 1024 * 1024

ANY_CALL = object()


class Receipt(Struct):
    heard: Callable[[], None]
    missed: Callable[[], None] = lambda: None
    # Of the request and the reply, which the call keeps in memory.
    size: int = 0
    # The tool and the arguments that count, if the reply lifts a block once it is taken.
    unblocks: object = None
    due: float = 0.0


class Receipts:
    def __init__(self, world: World) -> None:
        self._world = world
        self._by_id: dict[Hashable, Receipt] = {}
        self._unblocking: dict[Hashable, Receipt] = {}
        self._bytes = 0
        self._sweep = Alarm(world)

    def add(self, key: Hashable, receipt: Receipt) -> None:
        self.taken(key)
        self._bytes += receipt.size
        while self._by_id and (len(self._by_id) >= MAX_RECEIPTS or self._bytes > MAX_RECEIPT_BYTES):
            self.taken(next(iter(self._by_id)))
        receipt.due = self._world.now() + CROSSING_SECONDS
        self._by_id[key] = receipt
        if receipt.unblocks is not None:
            self._unblocking[key] = receipt
        if not self._sweep.pending:
            self._sweep.set(CROSSING_SECONDS, self._take_the_old)

    def missed(self, id: Any) -> bool:
        """The host has cancelled this request, or hung up on it. Returns whether we had just answered it."""
        if receipt := self._pop(wire.id_key(id)):
            receipt.missed()
        return receipt is not None

    def taken(self, key: Hashable) -> None:
        if (receipt := self._pop(key)) and receipt.unblocks is not None:
            receipt.heard()

    def asked_again(self, identity: Callable[[], object]) -> None:
        """The same call comes, and no cancel came before it. So the host has the earlier reply, and wants more."""
        if self._unblocking:
            wanted = identity()
            for key in [key for key, receipt in self._unblocking.items() if receipt.unblocks in (wanted, ANY_CALL)]:
                self.taken(key)

    def close(self) -> None:
        self._sweep.clear()
        for key in list(self._by_id):
            self.taken(key)

    def _pop(self, key: Hashable) -> Receipt | None:
        self._unblocking.pop(key, None)
        if receipt := self._by_id.pop(key, None):
            self._bytes -= receipt.size
        return receipt

    def _take_the_old(self) -> None:
        for key, receipt in list(self._by_id.items()):
            if (left := receipt.due - self._world.now()) > 0:
                self._sweep.set(left, self._take_the_old)
                return
            self.taken(key)
