"""The watcher's rounds: processes, the outbox and MCP servers."""

import logging
import threading
import time
from collections.abc import Callable

from unhang.alerts import Alert, Alerter
from unhang.config import Config
from unhang.core.problems import JournalError
from unhang.journal import Journal
from unhang.mcp import health
from unhang.system.clock import Clock
from unhang.system.workers import run_safely
from unhang.watch.processes import ProcessWatch

INTERVAL = 10.0
FLUSH_ONCE, FLUSH_ON_STOP = 12.0, 3.0

log = logging.getLogger("unhang")


class Watcher:
    def __init__(self, journal: Journal, config: Config, announce: Callable[[Alert], None]) -> None:
        self._journal = journal
        self._alerter = Alerter(journal, config.alerts, Clock(), announce)
        self._processes = ProcessWatch(journal)
        self._servers = [health.Target(name, settings) for name, settings in config.servers.items()]
        self._sent: set[str | None] = set()
        self._journal_down = False

    def once(self) -> None:
        """Raises `JournalError` if the journal cannot be read."""
        self.check()
        health.HealthWatch(self._journal, self._alerter.send, 0).check(self._servers)
        self._alerter.flush(FLUSH_ONCE)

    def run(self, interval: float | None) -> None:
        """Never returns."""
        if self._servers:  # A check of a hung server takes a minute, which the processes must not wait for.
            probing = interval or health.INTERVAL
            watch = health.HealthWatch(self._journal, self._alerter.send, probing)
            rounds = (probing, lambda: run_safely(lambda: watch.check(self._servers)))
            threading.Thread(target=_every, args=rounds, name="unhang-health", daemon=True).start()
        _every(interval or INTERVAL, self.check_or_report)

    def check(self) -> None:
        self._alerter.resume()
        alerts = self._processes.check()
        for alert in alerts:
            if alert.once not in self._sent:
                self._alerter.send(alert)
        self._sent = {alert.once for alert in alerts}
        self._alerter.adopt_stranded()

    def check_or_report(self) -> None:
        try:
            self.check()
        except JournalError as error:
            if not self._journal_down:
                log.warning("No process is watched until the journal is back. %s", error)
            self._journal_down = True
        else:
            self._journal_down = False

    def close(self) -> None:
        """What cannot be delivered in time stays in the outbox."""
        self._alerter.flush(FLUSH_ON_STOP)
        self._alerter.close()


def _every(interval: float, work: Callable[[], object]) -> None:
    while True:
        next_round = time.monotonic() + interval
        work()
        time.sleep(max(next_round - time.monotonic(), 0))
