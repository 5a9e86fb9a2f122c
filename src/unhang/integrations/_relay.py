"""Carries the events that a tool streams to the caller that waits for it."""

import asyncio
import contextlib
from concurrent.futures import Future, InvalidStateError


class Relay:
    """Made on the caller's loop. The tool may be on another, and waits at each event as a generator would."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._events: asyncio.Queue[tuple[object, Future[None]]] = asyncio.Queue()
        self._untaken: set[Future[None]] = set()
        self._closed = False

    async def send(self, event: object) -> None:
        """Once the caller has left, events are dropped and the tool goes on to its late result."""
        taken: Future[None] = Future()
        taken.set_running_or_notify_cancel()  # From here on only the receiving side settles it.
        # Added before the check, so a `close` in between finds it.
        self._untaken.add(taken)
        try:
            if not self._closed:
                self._loop.call_soon_threadsafe(self._events.put_nowait, (event, taken))
                await asyncio.wrap_future(taken)
        finally:
            self._untaken.discard(taken)

    async def receive(self) -> object:
        event, taken = await self._events.get()
        _release(taken)
        return event

    def close(self) -> None:
        self._closed = True
        for taken in self._untaken.copy():
            _release(taken)


def _release(taken: Future[None]) -> None:
    with contextlib.suppress(InvalidStateError):
        taken.set_result(None)
