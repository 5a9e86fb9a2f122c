"""What all the runs of one guard share."""

import logging
import threading
from collections import defaultdict, deque
from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, Protocol

from msgspec.structs import replace

from unhang.agents.loop_rules import Repeats
from unhang.agents.pings import Pinger
from unhang.agents.state import RunState
from unhang.agents.writer import RunWriter
from unhang.config import Config
from unhang.journal import Journal
from unhang.system.clock import Clock
from unhang.system.forks import reset_after_fork

if TYPE_CHECKING:
    from unhang.alerts import Alert, Alerter

MOST_NAMED = 1000  # Named runs whose last calls are remembered from one block to the next.
MOST_URLS = 1000  # Ping URLs whose last ping is remembered.
MOST_ALERTS, ALERT_WINDOW = 10, 600.0  # Of one kind. When the model's provider is down, every run stalls.

log = logging.getLogger("unhang")


class Services(Protocol):
    """What a run may use of its guard."""

    config: Config
    journal: Journal
    clock: Clock

    @property
    def alerter(self) -> "Alerter": ...

    @property
    def runs(self) -> "Runs": ...

    def in_background(self, job: Callable[[], object]) -> None: ...


class Runs:
    def __init__(self, services: Services) -> None:
        self._services = services
        self.writer = RunWriter(services.journal)
        self.after_fork()
        reset_after_fork(self)

    def after_fork(self) -> None:
        self.lock = threading.RLock()  # For pings, pauses, loops and alerts. Nothing that waits is done under it.
        self.watched: set[RunState] = set()
        self._pingers = lru_cache(MOST_URLS)(Pinger)
        self._named = lru_cache(MOST_NAMED)(lambda _name: Repeats())
        self._alerted: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=MOST_ALERTS))

    def repeats_of(self, name: str | None) -> Repeats:
        """A harness may enter a named run anew for each turn, and a loop may span turns."""
        with self.lock:
            return Repeats() if name is None else self._named(name)

    def ping(self, url: str) -> None:
        with self.lock:
            pinger = self._pingers(url)
            is_due = pinger.take_turn(self._services.clock.monotonic())
        if is_due:
            self._services.in_background(pinger.send)

    def alert(self, alert: "Alert") -> None:
        now = self._services.clock.monotonic()
        with self.lock:
            sent = self._alerted[alert.kind]
            room = MOST_ALERTS - sum(now - moment < ALERT_WINDOW for moment in sent)
            if room:
                sent.append(now)
        if room == 1:
            alert = replace(alert, message=f"{alert.message}\nMany runs are affected. For now, more are only logged.")
        if room:
            self._services.alerter.send(alert)
        else:
            log.warning("%s. No alert is sent, as %d like it just were.", alert.title, MOST_ALERTS)

    def end_all(self) -> None:
        """The program is exiting, so a block that a daemon thread has not left is no sign of a kill."""
        for state in list(self.watched):
            state.end("cancelled")

    def flush(self, timeout: float) -> None:
        self.writer.flush(timeout)
