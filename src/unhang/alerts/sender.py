"""Takes one channel's alerts from the outbox to the channel."""

import logging

from unhang.alerts.channel import ATTEMPT_LIMIT, Channel
from unhang.alerts.model import Attempt, Entry, State
from unhang.alerts.outbox import Queue
from unhang.alerts.state import SharedState

log = logging.getLogger("unhang")


class Sender:
    def __init__(self, channel: Channel, state: SharedState) -> None:
        self._channel = channel
        self._state = state
        self._last = State.SENT

    def step(self, limit: float | None) -> float | None:
        entry = self._state.transact(lambda papers: Queue(papers, self._channel).claim())
        if not isinstance(entry, Entry):
            return entry
        attempt = self._channel.deliver(entry, min(limit or ATTEMPT_LIMIT, ATTEMPT_LIMIT))
        self._state.transact(lambda papers: Queue(papers, self._channel).settle(entry.id, attempt))
        self._report(attempt)
        return 0.0

    def _report(self, attempt: Attempt) -> None:
        """One line when a channel starts to fail, not one for each try."""
        if attempt.state is not self._last and attempt.state is not State.SENT:
            label, rejected = self._channel.label, attempt.state is State.REJECTED
            fields = {"event": "alert_rejected" if rejected else "alert_delayed", "channel": label}
            words = (
                "was rejected by %s, and is not tried again" if rejected else "to %s is delayed, and will be retried"
            )
            log.log(
                logging.ERROR if rejected else logging.WARNING,
                f"An alert {words}. %s",
                label,
                attempt.detail,
                extra=fields,
            )
        self._last = attempt.state
