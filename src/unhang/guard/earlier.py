"""Gathers what is known about the calls that a new one may repeat."""

from collections.abc import Collection, Iterator

from msgspec.structs import replace

from unhang.agents.record import has_ended
from unhang.core.identity import Identity, closures_differ, same_objects
from unhang.core.record import Record
from unhang.core.repeat import Earlier, as_seen
from unhang.core.status import OK, RUNNING, WRITE
from unhang.guard.call import Execution
from unhang.guard.driver import Driver
from unhang.guard.near import NearRepeats
from unhang.journal import Store, notes
from unhang.system.owner import is_alive


class EarlierCalls:
    """Make it before the transaction: a record that the recorder saves meanwhile must not be missed in both places."""

    def __init__(self, driver: Driver, near: NearRepeats, new: Execution, identity: Identity) -> None:
        self._driver, self._near, self._new, self._identity = driver, near, new, identity
        self._unsaved, self._lifted = driver.recorder.unsaved()
        self._delivery: notes.Delivery | None = None
        self._joinable: set[str] = set()
        self.at_hand: dict[str, Execution] = {}

    def read(self, store: Store | None, asked_about: Collection[str]) -> list[Earlier]:
        """The journal's open calls, brought up to date by this process. Those `asked_about` count even if closed."""
        new = self._new.record
        with self._driver.lock:  # A tool that ends while we read must not seem both unknown and past joining.
            self.at_hand = {each.id: each for each in self._driver.at_hand() if each.record.tool == new.tool}
            latest = self._unsaved | {call_id: execution.record for call_id, execution in self.at_hand.items()}
            now = self._driver.now().tick
            self._joinable = {call_id for call_id, execution in self.at_hand.items() if execution.is_joinable(now)}
        ours = [record for record in latest.values() if record.open and record.identity and record.tool == new.tool]
        records = {record.id: record for record in ours if self._is_equal(record)}
        if new.identity and new.effect is WRITE:
            unsettled = (record for record in ours if record.status is not RUNNING)
            records |= {record.id: record for record in self._near.find(new, self._new.policy, unsettled, store)}
        wanted, before = set(asked_about), set[str]()
        if store is not None:
            if new.call_key and (delivery := notes.find_delivery(store, new.call_key)):
                self._delivery = delivery
                wanted.add(delivery.call)
                before.update(delivery.before)
            digests = filter(None, (new.identity, self._identity.former))
            stored = {each.id: each for digest in digests for each in store.open_calls(digest) if self._is_equal(each)}
            unread = (wanted | before | (records.keys() & latest.keys())) - stored.keys()
            records |= stored | {record.id: record for record in store.calls_by_id(list(unread))}
        for call_id in (new.id, *_enclosing(self._new)):
            records.pop(call_id, None)
        current = (_newer(latest.get(record.id), record, record.id in self._lifted) for record in records.values())
        return [
            self._describe(record, store)
            for record in current
            if record.open or record.id in wanted or (record.id in before and record.status is OK)
        ]

    def _is_equal(self, record: Record) -> bool:
        ours = self._identity
        are_other_values = record.exact and ours.exact and record.exact != ours.exact
        return record.identity in (ours.digest, ours.former) and not are_other_values

    def _describe(self, record: Record, store: Store | None) -> Earlier:
        new, driver, old, delivery = self._new, self._driver, self.at_hand.get(record.id), self._delivery
        alive = True if old else is_alive(record.owner)
        seen = as_seen(record, driver.journal.now(), alive)
        if store is not None and seen is not record:
            store.save(seen)  # With no deadline to go by, its hold runs from when the crash was first noticed.
        is_by_value = record.exact != "" and record.exact == self._identity.exact and not new.opaque
        same = True if is_by_value or not record.opaque else None
        if old is not None:
            same = same_objects(new.opaque, old.opaque) and not closures_differ(new.closure, old.closure)
        is_delivery = delivery is not None and record.id in (delivery.call, *delivery.before)
        is_equal = delivery.arguments == arguments_hash(self._identity) if delivery and is_delivery else None
        may_be_orphan = store is not None and record.run_key != new.record.run_key and record.agent == new.record.agent
        return Earlier(
            seen,
            alive,
            joinable=record.id in self._joinable,
            # As it is now: the stored record may tell of a result that came after we looked at its execution.
            value_at_hand=(old is not None and old.state == "kept") or record.id in driver.aftermath.results,
            same_objects=same,
            elsewhere=(record.owner, record.guard) != (new.record.owner, driver.number),
            is_near=not (self._is_equal(record) if is_equal is None else is_equal),
            same_values=self._identity.is_comparable and record.exact == self._identity.exact,
            same_call_id=is_delivery or (record.call_key is not None and record.call_key == new.record.call_key),
            resolved_at=notes.resolved_at(store, record.id) if store and record.resolution else None,
            is_orphan=bool(store and may_be_orphan and record.resolution and _run_is_over(record, alive, store)),
        )


def arguments_hash(identity: Identity) -> str:
    return identity.exact or identity.digest


def _run_is_over(record: Record, alive: bool | None, store: Store) -> bool:
    return not record.named_run and (alive is False or has_ended(store, record.run_key))


def _enclosing(execution: Execution) -> Iterator[str]:
    """The calls that wait for this one. It is part of their work, and if it joined one it would wait for itself."""
    if (context := execution.request.enclosing) and context.id and context._is_live:
        yield context.id
        if execution.parent is not None:
            yield from _enclosing(execution.parent)


def _newer(ours: Record | None, stored: Record, is_lifted: bool) -> Record:
    """What the journal will hold once all that we owe it is saved."""
    record = stored if ours is None or ours.revision < stored.revision else ours
    is_lifted |= stored.lifted
    return replace(record, resolution=stored.resolution, lifted=is_lifted, open=record.open and not is_lifted)
