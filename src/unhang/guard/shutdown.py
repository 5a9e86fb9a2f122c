"""Winding a guard down, on `close` and when the program exits."""

import atexit
import os
import sys
import time
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING
from weakref import WeakSet

from unhang.core.status import Effect

if TYPE_CHECKING:
    from unhang.guard.engine import Engine

EXIT_PATIENCE = 3.0  # In all, for all guards.
_TO_STOP, _TO_SAVE, _TO_LOG = 1.5, 0.75, 0.25
_POLL = 0.005

_engines: "WeakSet[Engine]" = WeakSet()


def arrange_exit(engine: "Engine") -> None:
    engine.exit_is_arranged = True
    _engines.add(engine)
    _register(os.getpid())


@cache
def _register(pid: int) -> None:
    atexit.unregister(_at_exit)
    atexit.register(_at_exit)
    # A child of multiprocessing ends without running atexit handlers, but it does run these.
    if (util := sys.modules.get("multiprocessing.util")) is not None:
        util.Finalize(None, _at_exit, exitpriority=0)


def _at_exit() -> None:
    give_up = time.monotonic() + EXIT_PATIENCE
    engines = list(_engines)
    _engines.clear()
    for engine in engines:
        for flight in engine.flights_at_hand():
            for call in flight.callers:
                call.cancel()
        _stop_overdue(engine)
        engine.runs.end_all()
    for engine in engines:
        flush(engine, give_up - time.monotonic())


def close(engine: "Engine", wait: float) -> None:
    def writes_are_done() -> bool:
        flights = engine.flights_at_hand()
        return not any(f.running and f.overdue and f.record.effect is not Effect.READ for f in flights)

    _wait_for(writes_are_done, wait)
    _stop_overdue(engine)
    flush(engine, EXIT_PATIENCE)
    if "alerter" in vars(engine):
        engine.alerter.close()
    engine.recorder.close()
    if (processes := sys.modules.get("unhang.runners.process.pool")) is not None:
        processes.pool.close()  # Only idle workers go, so other guards lose no call.


def flush(engine: "Engine", timeout: float) -> None:
    """Waits for what is on its way to the journal, to alert channels, to the log and to subscribers."""
    give_up = time.monotonic() + timeout

    def left(at_most: float = timeout) -> float:
        return max(min(give_up - time.monotonic(), at_most), 0.0)

    def has_stopped() -> bool:
        return not engine.errands and not any(
            f.running and f.stopped and f.work.killable for f in engine.flights_at_hand()
        )

    engine.recorder.flush(left(_TO_SAVE / 2))
    _wait_for(has_stopped, left(_TO_STOP))
    engine.recorder.flush(left(_TO_SAVE / 2))
    engine.runs.flush(left(_TO_STOP))
    engine.timeouts.wait_until_idle(left())
    if "alerter" in vars(engine):
        engine.alerter.flush(max(left() - _TO_LOG, 0.0))
    engine.bus.flush(left(max(timeout / 3, _TO_LOG)))


def _stop_overdue(engine: "Engine") -> None:
    with engine.lock:
        for flight in list(engine.flying.values()):
            if not flight.callers:
                flight.stop()


def _wait_for(is_done: Callable[[], bool], timeout: float) -> None:
    give_up = time.monotonic() + timeout
    while not is_done() and time.monotonic() < give_up:
        time.sleep(_POLL)
