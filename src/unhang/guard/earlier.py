"""Gathers what is known about the calls that a new one may repeat."""

from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING

from msgspec.structs import replace

from unhang.core.identity import closures_differ, same_objects
from unhang.core.record import Record
from unhang.core.repeat import Earlier, as_seen
from unhang.journal import Store
from unhang.system.owner import is_alive

if TYPE_CHECKING:
    from unhang.guard.flight import Flight


class EarlierCalls:
    """Make it before the transaction begins: a record that is saved meanwhile must not be missed in both places."""

    def __init__(self, new: "Flight") -> None:
        self._new, self._engine, self._identity = new, new.engine, new.record.identity
        self._unsaved, self._lifted = new.engine.recorder.unsaved(self._identity)

    def read(self, store: Store | None, asked_about: Collection[str]) -> list[Earlier]:
        """The journal's open calls, brought up to date by this process. Those `asked_about` count even if closed."""
        flights = {f.id: f for f in self._engine.flights_at_hand() if f.record.identity == self._identity}
        ours = [*self._unsaved, *(flight.record for flight in flights.values())]
        records: dict[str, Record] = {}
        if store is not None:
            records = {record.id: record for record in store.open_calls(self._identity)}
            missing = {*asked_about, *(record.id for record in ours)} - records.keys()
            records |= {record.id: record for record in filter(None, map(store.call, missing))}
        for record in ours:
            records[record.id] = _newer(record, records.get(record.id, record))
        for call_id in (self._new.id, *_enclosing(self._new)):
            records.pop(call_id, None)
        return [
            self._here(record, flights[record.id]) if record.id in flights else self._out_of_reach(record, store)
            for record in records.values()
            if (record.open and record.id not in self._lifted) or record.id in asked_about
        ]

    def _here(self, record: Record, flight: "Flight") -> Earlier:
        same = same_objects(self._new.opaque, flight.opaque) and not closures_differ(self._new.closure, flight.closure)
        joinable = flight.running and not flight.stopped
        return Earlier(record, alive=True, joinable=joinable, value_at_hand=not flight.running, same_objects=same)

    def _out_of_reach(self, record: Record, store: Store | None) -> Earlier:
        journal, alive = self._engine.journal, is_alive(record.owner)
        seen = as_seen(record, journal.now(), alive)
        if store is not None and seen is not record:
            store.save(seen)  # With no deadline to go by, its hold runs from when the crash was first noticed.
        return Earlier(seen, alive, same_objects=None if record.opaque else True, elsewhere=not journal.instant)


def _enclosing(flight: "Flight") -> Iterator[str]:
    """The calls that wait for this one. It is part of their work, and if it joined one it would wait for itself."""
    for call in flight.callers:
        if call.parent_elsewhere and call.parent_elsewhere.id:
            yield call.parent_elsewhere.id
        elif call.parent is not None and call.parent.running:
            yield call.parent.id
            yield from _enclosing(call.parent)


def _newer(ours: Record, stored: Record) -> Record:
    """What the journal will hold once ours is saved."""
    if ours.revision < stored.revision:
        return stored
    return replace(ours, resolution=stored.resolution, lifted=stored.lifted, open=ours.open and not stored.lifted)
