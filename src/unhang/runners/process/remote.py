"""`unhang.current()` inside a worker. The caller's process keeps the clock, so this asks it."""

import os
import pickle
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from unhang.core.durations import Duration
from unhang.runners.context import CallContext
from unhang.runners.process import stacks
from unhang.runners.process.channel import Channel
from unhang.runners.process.results import dumps_result, portable
from unhang.system.workers import workers

STOP = b"s"


class Listener:
    """Hears the caller's process while the main thread runs a tool. Its thread starts when a tool first needs it."""

    def __init__(self, line: socket.socket) -> None:
        self.line = line
        self.context: RemoteContext | None = None
        self._started = threading.Lock()

    def start(self) -> None:
        if self._started.acquire(blocking=False):
            threading.Thread(target=self._listen, name="unhang-listener", daemon=True).start()

    def _listen(self) -> None:
        with suppress(OSError):
            while order := self.line.recv(1):
                if order == stacks.ASK_FOR_STACK:
                    self.line.sendall(stacks.describe_main_thread())
                elif (context := self.context) is None:
                    continue
                elif order == STOP:
                    context.cancel()
                else:
                    self.line.sendall(stacks.describe_awaits(context.coroutine))


@dataclass(eq=False, repr=False)
class RemoteContext(CallContext):
    _channel: Channel
    _listener: Listener
    _pickled_origin: bytes
    _covers: str | None
    _secrets: tuple[str, ...] = ()
    id: str | None = None
    key: str | None = None

    def __post_init__(self) -> None:
        self.coroutine: object = None
        self._serving: int | None = os.getpid()
        self._talking = threading.Lock()
        self._cancelled = False
        self._callbacks: list[Callable[[], object]] = []

    @property
    def _origin(self) -> Any:
        return pickle.loads(self._pickled_origin)  # Only now: it takes imports that most tools never need.

    @property
    def _is_live(self) -> bool:
        return self._serving == os.getpid()

    def _share_secrets(self, secrets: tuple[str, ...]) -> None:
        self._secrets = self._ask("secrets", secrets) or self._secrets

    def _unguarded(self, declaration: Any) -> Callable[..., Any] | None:
        if declaration.name != self._covers:  # By name, since the declaration here is a copy or an import.
            return None
        self._covers = None
        return declaration.fn  # type: ignore[no-any-return]

    @property
    def cancelled(self) -> bool:
        return self._cancelled or bool(self._ask("heeds_cancel"))

    def remaining(self) -> float:
        return float(self._ask("remaining") or 0)

    def _until_stop(self) -> float:
        return float(self._ask("_until_stop") or 0)

    def on_cancel(self, fn: Callable[[], object]) -> None:
        self._callbacks.append(fn)
        self._listener.start()
        if self.cancelled:
            self.cancel()

    def progress(self, note: str | None = None, partial: object = None) -> None:
        self._ask("progress", None if note is None else str(note), dumps_result(portable(partial)))

    @contextmanager
    def paused(self, limit: Duration = "1h") -> Iterator[None]:
        self._ask("pause", limit)
        try:
            yield
        finally:
            self._ask("resume")

    def cancel(self) -> None:
        self._cancelled = True
        with suppress(IndexError):  # Popping, so that two threads here at once call nothing twice.
            while True:
                workers.submit(self._callbacks.pop(0))  # type: ignore[arg-type]

    def close(self) -> None:
        """A thread that the tool left behind must not talk into the next call."""
        with self._talking:
            self._serving = None

    def _ask(self, *question: object) -> Any:
        if self._serving != os.getpid():  # Before the lock: a forked child may have inherited it held.
            return None
        with self._talking:
            if self._serving is None:
                return None
            self._channel.send("question", *question)
            error, value = self._channel.receive()
        if error is not None:
            raise pickle.loads(error)
        return value
