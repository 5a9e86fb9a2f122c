"""What `unhang.current()` is inside a run's block, but outside its tools: a harness waits for people too."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Protocol

from unhang.core.durations import Duration, parse_duration
from unhang.core.settings import under
from unhang.runners.context import CallContext
from unhang.runners.watchdog import watchdog


class Run(Protocol):
    def beat(self) -> None: ...

    def set_pause(self, pause: object, *, active: bool) -> None: ...


class BetweenCalls(CallContext):
    """It holds no run of its own, so it is inert again once the block has been left."""

    def __init__(self, enclosing_run: Callable[[], Run | None]) -> None:
        self._enclosing_run = enclosing_run

    def progress(self, note: str | None = None, partial: object = None) -> None:
        if run := self._enclosing_run():
            run.beat()

    @contextmanager
    def paused(self, limit: Duration = "1h") -> Iterator[None]:
        with under("limit"):
            seconds = parse_duration(limit)
        run = self._enclosing_run()
        pause = _Pause(run, seconds) if run else None
        try:
            yield
        finally:
            if pause:
                pause.on_due()


class _Pause:
    def __init__(self, run: Run, limit: float) -> None:
        self._run = run
        self.due = time.monotonic() + limit
        run.set_pause(self, active=True)
        watchdog.watch(self)

    def on_due(self) -> None:
        watchdog.forget(self)
        self._run.set_pause(self, active=False)
