"""Sends tool calls in the order that the host made them, although the guard admits them side by side."""

from collections.abc import Callable

from unhang.mcp.proxy.world import Alarm, World

# Seconds that a call waits for those before it. A write may be waiting for the journal, which a read does not need.
LONGEST_WAIT = 0.25


class SendOrder:
    def __init__(self, world: World) -> None:
        self._queue: dict[object, Callable[[], None] | None] = {}
        self._patience = Alarm(world)

    def join(self, call: object) -> None:
        self._queue[call] = None

    def ready(self, call: object, send: Callable[[], None]) -> None:
        if call in self._queue:
            self._queue[call] = send
            self._advance()
            if call in self._queue and not self._patience.pending:
                self._patience.set(LONGEST_WAIT, self._skip_the_slow)
        else:
            send()

    def leave(self, call: object) -> None:
        if call in self._queue:
            del self._queue[call]
            self._advance()

    def _advance(self) -> None:
        while self._queue and (send := next(iter(self._queue.values()))):
            del self._queue[next(iter(self._queue))]
            send()

    def _skip_the_slow(self) -> None:
        self._queue = {call: send for call, send in self._queue.items() if send}
        self._advance()
