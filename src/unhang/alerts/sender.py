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
        entry = self._state.transact(lambda documents: Queue(documents, self._channel).claim())
        if not isinstance(entry, Entry):
            return entry
        attempt = self._channel.deliver(entry, min(limit or ATTEMPT_LIMIT, ATTEMPT_LIMIT))
        self._state.transact(lambda documents: Queue(documents, self._channel).settle(entry.id, attempt))
        self._report(attempt)
        return 0.0

    def _report(self, attempt: Attempt) -> None:
        """One line when a channel starts to fail, not one for each try."""
        label, detail = self._channel.label, attempt.detail
        if attempt.state is State.REJECTED and self._last is not State.REJECTED:
            fields = {"event": "alert_rejected", "channel": label}
            log.error("An alert was rejected by %s, and is not tried again. %s", label, detail, extra=fields)
        elif attempt.state is State.WAITING and self._last is not State.WAITING:
            fields = {"event": "alert_delayed", "channel": label}
            log.warning("An alert to %s is delayed, and will be retried. %s", label, detail, extra=fields)
        self._last = attempt.state
