"""Alerts on their way: one entry for each, and a queue for each channel, in the journal."""

import os
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from unhang.alerts.channel import Channel
from unhang.alerts.model import DAY, Alert, Attempt, Delivery, Entry, State
from unhang.alerts.state import Documents
from unhang.journal import Journal
from unhang.system.owner import is_alive, this_process

ENTRIES = "alert"

KEPT_FOR = 30 * DAY
GIVE_UP_AFTER = DAY
MOST_WAITING = 500  # For each channel.
CLAIM_FOR = 60.0  # Well over the longest attempt.
LOOK_AGAIN = 0.25  # While another process is sending, which may end before it gets to our alert.
FIRST_BACKOFF, LONGEST_BACKOFF = 1.0, 60.0
LONGEST_RETRY_AFTER = 3600.0
PRESUMED_GONE_AFTER = 300.0  # For an alert's process on another host, which we cannot see.
TURN = 5  # Attempts after which an alert lets those behind it try.

_TOO_OLD = "It was not delivered within a day."
_CROWDED_OUT = f"More than {MOST_WAITING} alerts were waiting."


class _Place(Struct, frozen=True, omit_defaults=True):
    """An alert's place in one channel's queue."""

    order: tuple[float, int]
    attempts: int = 0
    owner: str | None = None  # Who is sending it now.
    claimed_until: float = 0.0


def new_entry(alert: Alert, now: float, channels: Sequence[Channel]) -> Entry:
    return Entry(os.urandom(8).hex(), now, alert, _deliveries(channels), this_process())


def _deliveries(channels: Sequence[Channel]) -> dict[str, Delivery]:
    return {channel.key: Delivery(channel.label) for channel in channels}


def add(documents: Documents, alerts: Sequence[Alert], channels: Sequence[Channel]) -> None:
    _enqueue(documents, [new_entry(alert, documents.now, channels) for alert in alerts], channels)


def adopt(documents: Documents, entry_ids: Sequence[str], channels: Sequence[Channel]) -> None:
    """Adds our channels to stranded alerts. Their own stay, for a process that has them too."""
    entries = [documents.get(ENTRIES, entry_id, Entry) for entry_id in entry_ids]
    # Another watcher may have been quicker.
    stranded = [entry for entry in entries if entry and is_stranded(entry, channels, documents.now)]
    _enqueue(documents, [replace(one, deliveries=one.deliveries | _deliveries(channels)) for one in stranded], channels)


def is_stranded(entry: Entry, channels: Sequence[Channel], now: float) -> bool:
    """It has reached nobody, its process has gone, and it waits for channels whose addresses we do not have."""
    states = {delivery.state for delivery in entry.deliveries.values()}
    if State.SENT in states or State.WAITING not in states or now >= entry.created + GIVE_UP_AFTER:
        return False
    if not channels or any(channel.key in entry.deliveries for channel in channels):
        return False
    alive = is_alive(entry.owner) if entry.owner else None
    return now >= entry.created + PRESUMED_GONE_AFTER if alive is None else not alive


def _enqueue(documents: Documents, entries: Sequence[Entry], channels: Sequence[Channel]) -> None:
    queues = [Queue(documents, channel) for channel in channels]
    for number, entry in enumerate(entries, 1):
        documents.put(ENTRIES, entry.id, entry, expires=entry.created + KEPT_FOR)
        for queue in queues:
            queue.place(entry, _Place((entry.created, number)), documents.now)
            # On the way too: a queue must never outgrow what one look at it can read.
            if number % MOST_WAITING == 0 or number == len(entries):
                queue.trim()


def list_alerts(journal: Journal, limit: int = 100) -> list[Entry]:
    """The latest alerts, newest first. Raises JournalError."""
    with journal.reading() as store:
        stored = store.documents(ENTRIES, limit=limit)
    entries = [_as_of(entry, journal.now()) for document in stored if (entry := document.read(Entry))]
    return sorted(entries, key=lambda entry: -entry.created)


def _as_of(entry: Entry, now: float) -> Entry:
    """There may be no process left to note that we gave up."""
    if now < entry.created + GIVE_UP_AFTER:
        return entry
    expired = {
        key: replace(delivery, state=State.EXPIRED, detail=f"{_TOO_OLD} {delivery.detail or ''}".strip())
        for key, delivery in entry.deliveries.items()
        if delivery.state is State.WAITING
    }
    return replace(entry, deliveries=entry.deliveries | expired)


class Queue:
    """One channel's queue, inside one transaction."""

    def __init__(self, documents: Documents, channel: Channel) -> None:
        self._documents = documents
        self._channel = channel
        self._kind = f"alert.queue.{channel.key}"

    def place(self, entry: Entry, place: _Place, due: float) -> None:
        self._documents.put(self._kind, entry.id, place, expires=entry.created + GIVE_UP_AFTER, due=due)

    def trim(self) -> None:
        for _, entry_id, _ in sorted(self._places(), key=lambda item: item[2].order)[:-MOST_WAITING]:
            self._documents.delete(self._kind, entry_id)
            if entry := self._documents.get(ENTRIES, entry_id, Entry):
                self._note(entry, Delivery(self._channel.label, State.EXPIRED, detail=_CROWDED_OUT))

    def claim(self) -> Entry | float | None:
        """The next alert, now ours to send; or else how long until it is due; or None if the queue is empty."""
        now = self._documents.now
        places = self._places()
        # A channel that is being sent to, or has failed, is left alone by all its alerts. So they keep their order.
        if any(
            place.owner and place.claimed_until > now and is_alive(place.owner) is not False for *_, place in places
        ):
            return LOOK_AGAIN
        if (free_at := max((due for due, _, place in places if place.attempts), default=now)) > now:
            return free_at - now
        for due, entry_id, place in sorted(places, key=lambda item: (item[2].attempts // TURN, item[2].order)):
            entry = self._documents.get(ENTRIES, entry_id, Entry)
            if entry is None:
                self._documents.delete(self._kind, entry_id)
                continue
            # It stays due, so that whoever starts after our death finds it at once.
            self.place(entry, replace(place, owner=this_process(), claimed_until=now + CLAIM_FOR), due)
            return entry
        return None

    def settle(self, entry_id: str, attempt: Attempt) -> None:
        place = self._documents.get(self._kind, entry_id, _Place)
        entry = self._documents.get(ENTRIES, entry_id, Entry)
        if entry is None or (place is None and attempt.state is not State.SENT):
            return
        attempts = entry.deliveries[self._channel.key].attempts + 1
        self._note(entry, Delivery(self._channel.label, attempt.state, attempts, attempt.detail))
        if place and attempt.state is State.WAITING:
            backoff = min(FIRST_BACKOFF * 2 ** min(attempts - 1, 16), LONGEST_BACKOFF)
            pause = max(backoff, min(attempt.retry_after, LONGEST_RETRY_AFTER))
            self.place(entry, _Place(place.order, attempts), self._documents.now + pause)
        else:
            self._documents.delete(self._kind, entry_id)

    def _places(self) -> list[tuple[float, str, _Place]]:
        places = []
        for document in self._documents.scheduled(self._kind):
            if document.expires > self._documents.now and (place := document.read(_Place)):
                places.append((document.due or 0.0, document.key, place))
            else:
                self._documents.delete(self._kind, document.key)
        return places

    def _note(self, entry: Entry, delivery: Delivery) -> None:
        noted = replace(entry, deliveries=entry.deliveries | {self._channel.key: delivery})
        self._documents.put(ENTRIES, entry.id, noted, expires=entry.created + KEPT_FOR)
