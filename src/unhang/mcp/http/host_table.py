"""The hosts that the listener serves. Each costs a server process, so their number and idle time are bounded."""

import asyncio
import time
from collections.abc import Callable, Hashable
from typing import TypeVar

from unhang.mcp.http.streams import Client

MAX_CLIENTS = 64
IDLE_SECONDS = 3600.0
# When the table is full, a host that was idle for this long gives up its place. Its calls' grace is over by then.
EVICT_SECONDS = 120.0
SWEEP_SECONDS = 60.0

C = TypeVar("C", bound=Client)


class Full(Exception):
    pass


class HostTable:
    def __init__(self) -> None:
        self._table: dict[Hashable, Client] = {}
        self._closing: set[asyncio.Task[None]] = set()

    def get(self, key: Hashable, kind: type[C]) -> C | None:
        client = self._table.get(key)
        return client if isinstance(client, kind) else None

    def add(self, key: Hashable, make: Callable[[], C]) -> C:
        if len(self._table) >= MAX_CLIENTS:
            idle = self._idle_for(EVICT_SECONDS)
            if not idle:
                raise Full
            self.drop(idle[0])
        client = self._table[key] = make()
        return client

    def drop(self, key: Hashable) -> None:
        if client := self._table.pop(key, None):
            task = asyncio.create_task(client.close())
            self._closing.add(task)
            task.add_done_callback(self._closing.discard)

    async def sweep(self) -> None:
        while True:
            await asyncio.sleep(SWEEP_SECONDS)
            for key in self._idle_for(IDLE_SECONDS):
                self.drop(key)

    async def close(self) -> None:
        for key in list(self._table):
            self.drop(key)
        await asyncio.gather(*self._closing)

    def _idle_for(self, seconds: float) -> list[Hashable]:
        """The longest idle first. A host with a stream open is not idle."""
        since = {key: client.idle_since for key, client in self._table.items() if not client.streams}
        return sorted((key for key in since if time.monotonic() - since[key] >= seconds), key=since.__getitem__)
