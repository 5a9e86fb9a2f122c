"""Tells a heartbeat service that this host still takes steps. When the pings stop, that service raises the alarm."""

import logging
import threading

from unhang.system.clock import Clock
from unhang.system.forks import ForkGate, reset_after_fork
from unhang.system.workers import workers

PING_EVERY = 30.0
PING_LIMIT = 10.0
MOST_URLS = 1000

log = logging.getLogger("unhang")
_importing = ForkGate()


class Pinger:
    """The pace is kept for each URL, not for each run, so many short runs do not flood it."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.after_fork()
        reset_after_fork(self)

    def after_fork(self) -> None:
        self._changed = threading.Condition()
        self._last: dict[str, float] = {}  # The longest ago first.
        self._failing: set[str] = set()
        self._under_way = 0

    def ping(self, url: str) -> None:
        now = self._clock.monotonic()
        with self._changed:
            if url in self._last and now - self._last[url] < PING_EVERY:
                return
            self._last.pop(url, None)
            self._last[url] = now
            if len(self._last) > MOST_URLS:
                oldest = next(iter(self._last))
                del self._last[oldest]
                self._failing.discard(oldest)
            try:
                workers.submit(lambda: self._send(url))
            except RuntimeError:
                return  # No thread is to be had. A later step tries again.
            self._under_way += 1

    def flush(self, timeout: float) -> None:
        """A job that ends within moments of its first step must still be heard."""
        with self._changed:
            self._changed.wait_for(lambda: not self._under_way, timeout)

    def _send(self, url: str) -> None:
        try:
            with _importing:
                from urllib.parse import urlsplit

                from unhang.alerts import State
                from unhang.alerts.formats import Request
                from unhang.alerts.posting import post

            attempt = post(Request(url, {}, b""), PING_LIMIT, "GET")
            if attempt.state is State.SENT:
                self._failing.discard(url)
            elif url not in self._failing:
                self._failing.add(url)
                # The path is the secret, and the reply may quote it: only the first sentence is ours.
                problem = (attempt.detail or "").partition(". ")[0].rstrip(".")
                log.warning("A ping to %s failed. %s. Check ping_url.", urlsplit(url).hostname, problem)
        finally:
            with self._changed:
                self._under_way -= 1
                self._changed.notify_all()
