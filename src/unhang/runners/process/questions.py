"""Answers what a tool asks of `unhang.current()` in a worker."""

import pickle
from contextlib import AbstractContextManager, suppress
from typing import Any

from unhang.core.durations import Duration
from unhang.runners.context import CallContext
from unhang.runners.process.results import dumps_result

QUESTIONS = frozenset({"remaining", "heeds_cancel", "progress", "pause", "resume", "secrets"})


class Questions:
    def __init__(self, context: CallContext) -> None:
        self.tool_heeds_cancel = False
        self._context = context
        self._pauses: list[AbstractContextManager[None]] = []

    def answer(self, question: str, *arguments: Any) -> tuple[bytes | None, object]:
        try:
            return None, getattr(self, question)(*arguments)
        except Exception as error:
            return dumps_result(error.with_traceback(None)), None

    def remaining(self) -> float:
        return self._context.remaining()

    def heeds_cancel(self) -> bool:
        self.tool_heeds_cancel = True
        return self._context.cancelled

    def progress(self, note: str | None, pickled: bytes) -> None:
        partial = None
        with suppress(Exception):  # The progress still counts.
            partial = pickle.loads(pickled)
        self._context.progress(note, partial)

    def pause(self, limit: Duration) -> None:
        pause = self._context.paused(limit)
        pause.__enter__()
        self._pauses.append(pause)

    def resume(self) -> None:
        self._pauses.pop().__exit__(None, None, None)

    def secrets(self, more: tuple[str, ...]) -> tuple[str, ...]:
        self._context._share_secrets(more)
        return self._context._secrets

    def close(self) -> None:
        """A worker that dies in a pause must not leave the clock stopped for the retry."""
        while self._pauses:
            with suppress(Exception):
                self.resume()
