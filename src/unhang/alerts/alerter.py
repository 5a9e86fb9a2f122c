"""What the guard talks to. Callers only leave a note here; all the work is done in the background."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from functools import partial

from unhang.alerts import outbox, text
from unhang.alerts.background import BackgroundLoop
from unhang.alerts.channel import Channel
from unhang.alerts.counting import Counting
from unhang.alerts.model import Alert, Entry
from unhang.alerts.state import LEAVE_ALONE, Documents, SharedState, key_of
from unhang.alerts.unresolved import UnresolvedWrites
from unhang.config import AlertSettings
from unhang.core.record import Record
from unhang.journal import Journal
from unhang.system.background import logging_faults
from unhang.system.clock import Clock
from unhang.system.forks import reset_after_fork

MOST_TIMEOUTS, MOST_ALERTS = 10_000, 1000  # Noted and not yet looked at. Past that the oldest are dropped.
GATHER = 0.05  # Timeouts come in crowds, and one transaction can count them all.

log = logging.getLogger("unhang")


class Alerter:
    def __init__(
        self, journal: Journal, settings: AlertSettings, clock: Clock, on_alert: Callable[[Alert], None] | None = None
    ) -> None:
        self._journal = journal
        self._settings = settings
        self._clock = clock
        self._on_alert = on_alert
        self._channels = list({channel.key: channel for channel in map(Channel, settings.channels)}.values())
        self._audience = key_of(*sorted(channel.key for channel in self._channels))
        self.after_fork()
        reset_after_fork(self)

    def after_fork(self) -> None:
        """A child starts empty: what was noted before the fork is the parent's to send."""
        self._timeouts: deque[tuple[float, Record]] = deque(maxlen=MOST_TIMEOUTS)
        self._alerts: deque[Alert] = deque(maxlen=MOST_ALERTS)
        self._hurry = threading.Event()
        self._state = SharedState(self._journal)
        self._writes = UnresolvedWrites(self._journal, self._clock, self._audience, self._settings.unresolved)
        self._decider = BackgroundLoop(self._decide, self._clock)
        self._senders = [BackgroundLoop(partial(self._send_next, channel), self._clock) for channel in self._channels]

    def timeout(self, record: Record) -> None:
        """Counts a call that timed out."""
        self._timeouts.append((self._clock.monotonic(), record))  # The journal's time may yet be a guess.
        self._decider.wake()

    def unknown_write(self, record: Record) -> None:
        """Sees that a person hears of it, unless it is settled in time."""
        self._writes.note(record)
        self._decider.wake()

    def send(self, alert: Alert) -> None:
        self._alerts.append(alert)
        self._decider.wake()

    def resume(self) -> None:
        """Delivers what any process left in the outbox, and the rolled-up alerts and unresolved writes that are due."""
        self._writes.must_be_read = True
        for loop in (self._decider, *self._senders):
            loop.wake()

    def adopt_stranded(self) -> None:
        """Takes on what dead processes left for other channels than ours. It waits for the journal, and may raise."""
        if not self._writes.adopts:
            self._writes.adopts = True
            self.resume()
        entries = reversed(outbox.list_alerts(self._journal, outbox.MOST_WAITING))
        if stranded := [each.id for each in entries if outbox.is_stranded(each, self._channels, self._journal.now())]:
            self._state.transact(lambda documents: outbox.adopt(documents, stranded, self._channels))
            self.resume()

    def flush(self, timeout: float) -> bool:
        """Waits for whatever can be delivered within `timeout` seconds. False if the time ran out."""
        deadline = time.monotonic() + timeout
        self._hurry.set()
        try:
            if self._decider.has_work:
                self._decider.wake()
            decided = self._decider.finish(deadline, retries=False)
            # Without threads the channels take turns on this one, so first each gets its share of the time.
            for number, sender in enumerate(self._senders):
                now = time.monotonic()
                sender.finish(now + (deadline - now) / (len(self._senders) - number), retries=False)
            finished = [sender.finish(deadline, retries=True) for sender in self._senders]
            return decided and all(finished)
        finally:
            self._hurry.clear()

    def close(self) -> None:
        """Ends the threads without waiting. What is in the outbox stays there."""
        for loop in (self._decider, *self._senders):
            loop.stop()

    def _decide(self, _limit: float | None) -> float | None:
        if self._timeouts or self._writes.noted:
            self._hurry.wait(GATHER)
        # Before the notes are taken. A flush that began later has more of them, and its digest must hold them all.
        hurry = self._hurry.is_set()
        others = [self._alerts.popleft() for _ in range(len(self._alerts))]
        by_tool: dict[str, list[tuple[float, Record]]] = {}
        for _ in range(len(self._timeouts)):
            moment, record = self._timeouts.popleft()
            by_tool.setdefault(record.tool, []).append((moment, record))
        review_writes = self._writes.prepare()

        def work(documents: Documents) -> tuple[list[Alert], float | None]:
            counting = Counting(documents, self._settings, self._audience)
            counting.add_alerts(others)
            offset = documents.now - self._clock.monotonic()
            for timeouts in by_tool.values():
                counting.add_timeouts([(min(moment + offset, documents.now), record) for moment, record in timeouts])
            counts_due, digests = counting.finish(hurry=hurry), review_writes(documents)
            alerts = [text.clean(alert) for alert in counting.alerts + digests]
            due = min((moment for moment in (counts_due, self._writes.due) if moment is not None), default=None)
            outbox.add(documents, alerts, self._channels)
            return alerts, None if due is None else due - documents.now

        alerts, delay = self._state.transact(work)
        for sender in self._senders if alerts else ():
            sender.wake()
        for alert in alerts:
            self._announce(alert)
        return min(delay or LEAVE_ALONE, LEAVE_ALONE) if self._state.unsaved else delay

    def _send_next(self, channel: Channel, limit: float | None) -> float | None:
        entry = self._state.transact(lambda documents: outbox.Queue(documents, channel).claim())
        if not isinstance(entry, Entry):
            return entry
        attempt = channel.deliver(entry, limit)
        self._state.transact(lambda documents: outbox.Queue(documents, channel).settle(entry.id, attempt))
        channel.log_if_news(attempt)
        return 0.0

    def _announce(self, alert: Alert) -> None:
        fields = {"event": "alert", "kind": alert.kind, "tool": alert.tool, "priority": alert.priority}
        level = logging.INFO if self._channels else logging.WARNING
        log.log(level, "Alert: %s | %s", alert.title, alert.message.replace("\n", " | "), extra=fields)
        if self._on_alert:
            logging_faults(self._on_alert, alert)
