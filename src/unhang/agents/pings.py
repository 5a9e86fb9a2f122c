"""Tells a heartbeat service that this host still takes steps. When the pings stop, that service raises the alarm.

A ping that fails is logged once, and is not retried.
"""

import logging

from unhang.system.forks import ForkGate

PING_EVERY = 30.0
PING_LIMIT = 10.0  # Seconds for one ping.

log = logging.getLogger("unhang")
_importing = ForkGate()


class Pinger:
    """Of one URL. Runs share it, so that many short ones do not flood the service."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._due = 0.0
        self._failing = False

    def take_turn(self, now: float) -> bool:
        is_due = now >= self._due
        if is_due:
            self._due = now + PING_EVERY
        return is_due

    def send(self) -> None:
        with _importing:
            from urllib.parse import urlsplit

            from unhang.alerts import State
            from unhang.alerts.formats import Request
            from unhang.alerts.posting import post

        attempt = post(Request(self._url, {}, b""), PING_LIMIT, "GET")
        was_failing, self._failing = self._failing, attempt.state is not State.SENT
        if self._failing and not was_failing:
            # The path is the secret, and the reply may quote it: only the first sentence is ours.
            problem = (attempt.detail or "").partition(". ")[0].rstrip(".")
            log.warning("A ping to %s failed. %s. Check ping_url.", urlsplit(self._url).hostname, problem)
