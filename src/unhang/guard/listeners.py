"""Events, on their way to the log and to subscribers. Each listener has a queue of its own, so none holds up a call."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from unhang.core.events import Event, EventKind, make_event
from unhang.core.record import Record
from unhang.core.redaction import describe_error, printable
from unhang.system.background import BackgroundQueue

MOST_WAITING = 10_000  # Events for each listener. The oldest are dropped.

log = logging.getLogger("unhang")

_LEVELS: dict[EventKind, int] = {
    "started": logging.DEBUG,
    **dict.fromkeys(("ok", "failed", "joined", "replayed", "resolved"), logging.INFO),
    **dict.fromkeys(("unknown", "refused", "late", "would_refuse"), logging.WARNING),
}
_Item = tuple[EventKind, Record, float]


class Listeners:
    def __init__(self) -> None:
        self._log: BackgroundQueue[_Item] = BackgroundQueue(_write_log, MOST_WAITING)
        self._subscribers: tuple[BackgroundQueue[_Item], ...] = ()

    def publish(self, kind: EventKind, record: Record) -> None:
        if log.isEnabledFor(_LEVELS[kind]):
            self._log.send((kind, record, time.time()))
        for subscriber in self._subscribers:
            subscriber.send((kind, record, time.time()))

    def subscribe(self, fn: Callable[[Event], Any]) -> Callable[[], None]:
        queue: BackgroundQueue[_Item] = BackgroundQueue(_Subscriber(fn), MOST_WAITING)
        self._subscribers += (queue,)

        def unsubscribe() -> None:
            self._subscribers = tuple(other for other in self._subscribers if other is not queue)

        return unsubscribe

    def flush(self, timeout: float) -> None:
        give_up = time.monotonic() + timeout
        for queue in (self._log, *self._subscribers):
            queue.wait_until_idle(give_up - time.monotonic())


def _write_log(item: _Item) -> None:
    with suppress(BaseException):  # A broken handler or filter. There is nowhere left to say so.
        event = make_event(*item)
        extra = {name: getattr(event, name) for name in event.__struct_fields__ if name not in ("args", "message")}
        log.log(_LEVELS[event.kind], "%s", event.message, extra=extra | {"arguments": event.args})


class _Subscriber:
    def __init__(self, fn: Callable[[Event], Any]) -> None:
        self._fn = fn
        self._has_raised = False

    def __call__(self, item: _Item) -> None:
        try:
            self._fn(make_event(*item))
        except BaseException as error:
            if not self._has_raised:
                self._has_raised = True
                log.error("A subscriber raised %s. It stays subscribed.", printable(describe_error(error)))
