"""Gathers what is known about the calls that a new one may repeat."""

from collections.abc import Collection, Iterator

from msgspec.structs import replace

from unhang.core.identity import closures_differ, same_objects
from unhang.core.record import Record
from unhang.core.repeat import Earlier, as_seen
from unhang.guard.call import Execution
from unhang.guard.driver import Driver
from unhang.journal import Store
from unhang.system.owner import is_alive


class EarlierCalls:
    """Make it before the transaction: a record that the recorder saves meanwhile must not be missed in both places."""

    def __init__(self, driver: Driver, new: Execution) -> None:
        self._driver, self._new, self._identity = driver, new, new.record.identity
        self._unsaved, self._lifted = driver.recorder.unsaved(self._identity)
        self.at_hand: dict[str, Execution] = {}

    def read(self, store: Store | None, asked_about: Collection[str]) -> list[Earlier]:
        """The journal's open calls, brought up to date by this process. Those `asked_about` count even if closed."""
        self.at_hand = {each.id: each for each in self._driver.at_hand() if each.record.identity == self._identity}
        ours = [*self._unsaved, *(execution.record for execution in self.at_hand.values())]
        records: dict[str, Record] = {}
        if store is not None:
            records = {record.id: record for record in store.open_calls(self._identity)}
            missing = {*asked_about, *(record.id for record in ours if record.open)} - records.keys()
            records |= {record.id: record for record in filter(None, map(store.call, missing))}
        for record in ours:
            records[record.id] = _newer(record, records.get(record.id, record))
        for call_id in (self._new.id, *_enclosing(self._new)):
            records.pop(call_id, None)
        return [
            self._here(record) if record.id in self.at_hand else self._out_of_reach(record, store)
            for record in records.values()
            if (record.open and record.id not in self._lifted) or record.id in asked_about
        ]

    def _here(self, record: Record) -> Earlier:
        new, old = self._new, self.at_hand[record.id]
        same = same_objects(new.opaque, old.opaque) and not closures_differ(new.closure, old.closure)
        joinable = old.is_joinable(self._driver.now().tick)
        return Earlier(record, alive=True, joinable=joinable, value_at_hand=old.state == "kept", same_objects=same)

    def _out_of_reach(self, record: Record, store: Store | None) -> Earlier:
        journal, alive = self._driver.journal, is_alive(record.owner)
        seen = as_seen(record, journal.now(), alive)
        if store is not None and seen is not record:
            store.save(seen)  # With no deadline to go by, its hold runs from when the crash was first noticed.
        elsewhere = (record.owner, record.guard) != (self._new.record.owner, self._driver.number)
        return Earlier(seen, alive, same_objects=None if record.opaque else True, elsewhere=elsewhere)


def _enclosing(execution: Execution) -> Iterator[str]:
    """The calls that wait for this one. It is part of their work, and if it joined one it would wait for itself."""
    if (context := execution.request.enclosing) and context.id and context._is_live:
        yield context.id
        if execution.parent is not None:
            yield from _enclosing(execution.parent)


def _newer(ours: Record, stored: Record) -> Record:
    """What the journal will hold once ours is saved."""
    if ours.revision < stored.revision:
        return stored
    return replace(ours, resolution=stored.resolution, lifted=stored.lifted, open=ours.open and not stored.lifted)
