"""A function tool that hangs."""

import asyncio
import threading
from concurrent.futures import CancelledError, Future
from typing import Self

from unhang.mcp.stub.ledger import Entry
from unhang.runners.context import current


class HangingTool:
    """Gives `write` and `awrite`, which have their effect at once and then hang. Leaving a `with` block ends them."""

    def __init__(self) -> None:
        self.effects: list[Entry] = []
        self.cancels: list[Entry] = []
        self._lock = threading.Lock()
        self._open: set[Future[None]] = set()
        self._released = False

    def write(self, text: str = "") -> str:
        """Records `text`."""
        answer = self._begin("write", text)
        current().on_cancel(answer.cancel)
        try:
            answer.result()
        except CancelledError:
            raise InterruptedError("The tool was told to stop.") from None
        return f"done: {text}"

    async def awrite(self, text: str = "") -> str:
        """Records `text`."""
        await asyncio.wrap_future(self._begin("awrite", text))
        return f"done: {text}"

    def release(self) -> None:
        """Lets the calls that hang, and all later ones, answer."""
        with self._lock:
            self._released = True
            waiting, self._open = self._open, set()
        for answer in waiting:
            if answer.set_running_or_notify_cancel():
                answer.set_result(None)

    def cancel(self) -> None:
        """Stops the calls that hang. A thread cannot be cancelled, so this is what a harness's cancel hook calls."""
        for answer in self._open.copy():
            answer.cancel()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.release()

    def _begin(self, tool: str, text: str) -> Future[None]:
        entry = {"tool": tool, "arguments": {"text": text}}
        answer: Future[None] = Future()

        def note_cancel(answer: Future[None]) -> None:
            if answer.cancelled():
                self.cancels.append({"event": "cancel", **entry})

        answer.add_done_callback(note_cancel)
        with self._lock:
            if self._released:
                answer.set_result(None)
            else:
                self._open.add(answer)
        self.effects.append({"event": "effect", **entry})
        return answer
