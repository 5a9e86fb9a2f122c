"""Reading a journal from outside its calls, and settling what a person has checked."""

from contextlib import suppress

from msgspec.structs import replace

from unhang.core.durations import format_duration
from unhang.core.problems import JournalError, ResolveError
from unhang.core.record import Record, Resolution
from unhang.core.redaction import printable
from unhang.core.repeat import as_seen, has_stopped
from unhang.core.status import Reason, Status
from unhang.journal import notes
from unhang.journal.base import TIMEOUT, Journal, Query, Store
from unhang.system.owner import is_alive

MOST_RUNNING = 10_000
_BRIEFLY = 0.2


def read_calls(journal: Journal, query: Query) -> list[Record]:
    """Newest first, with a call whose owner has died shown as crashed. It also works on a locked journal."""
    crashed = record_crashes(journal)
    with journal.reading() as store:
        found = {record.id: record for record in store.calls(query)}
    found |= {record.id: record for record in crashed if record.id in found or query.matches(record)}
    matching = [record for record in found.values() if query.matches(record)]
    return sorted(matching, key=lambda record: -record.started)[: query.limit]


def record_crashes(journal: Journal, limit: int = MOST_RUNNING, timeout: float = TIMEOUT) -> list[Record]:
    """Finds the running calls whose owners are dead, and says so in the journal if it can be written."""
    with journal.reading(timeout) as store:
        running = store.calls(Query(status=Status.RUNNING, limit=limit))
    alive = {owner: is_alive(owner) for owner in {record.owner for record in running}}
    seen = (as_seen(record, journal.now(), alive[record.owner]) for record in running)
    crashed = [record for record in seen if record.status is not Status.RUNNING]
    if not crashed:
        return []
    with suppress(JournalError):
        journal.save(crashed, _BRIEFLY)  # At the old revision, so a last word of the owner's still wins.
    with journal.reading(timeout) as store:
        return [record for record in crashed if (now := store.call(record.id)) and now.revision == record.revision]


def find_call(journal: Journal, call_id: str, timeout: float = TIMEOUT) -> Record:
    """`call_id` may be shortened."""
    prefix = call_id.strip().lower()
    is_id = 0 < len(prefix) <= 64 and prefix.isascii() and prefix.isalnum()
    with journal.reading(timeout) as store:
        found = store.calls(Query(id_prefix=prefix, limit=5)) if is_id else []
    shown = printable(call_id[:64])
    if not found:
        raise ResolveError(f'No call has the id "{shown}" in the journal {journal.name}. List them with: unhang calls')
    if len(found) > 1:
        ids = ", ".join(record.id for record in found)
        raise ResolveError(f'More than one call starts with "{shown}" ({ids}). Give more of the id.')
    return as_seen(found[0], journal.now(), is_alive(found[0].owner))


def blocking_call(journal: Journal, call_id: str) -> Record:
    """The call with that id or, for a refused repeat, the call that it repeated."""
    record = find_call(journal, call_id)
    return find_call(journal, record.repeat_of) if record.status is Status.REFUSED and record.repeat_of else record


def resolve(journal: Journal, call_id: str, *, done: bool, force: bool = False) -> Record:
    """Notes whether the work of a call was done. Its next repeat is then told so, or runs."""
    found = blocking_call(journal, call_id)
    resolution: Resolution = "done" if done else "not_done"
    with journal.transaction(found.identity) as store:
        stored = store.call(found.id) or found
        if (record := as_seen(stored, journal.now(), is_alive(stored.owner))) is not stored:
            store.save(record)
        if record.lifted and record.status is not Status.OK and record.resolution != resolution:
            raise _acted_on(record)
        if done:
            _check_done(record)
        else:
            _check_not_done(store, record, journal.now(), force=force)
        notes.put_resolution(store, record.id, resolution, journal.now())
    return replace(record, resolution=resolution)


def withdraw_resolution(journal: Journal, call_id: str) -> None:
    """Takes back what was said of a call, so that it blocks its repeat again."""
    found = blocking_call(journal, call_id)
    with journal.transaction(found.identity) as store:
        if (record := store.call(found.id) or found).lifted:
            raise _acted_on(record)
        store.set_resolution(record.id, None)


def contradiction(journal: Journal, late: Record) -> str | None:
    """Words for a person, if the call has ended against what was said of it. One that failed is unresolved again."""
    with journal.reading() as store:
        said = store.call(late.id)
    if said and said.resolution == "not_done" and said.lifted and late.status is Status.OK:
        return f"Call {late.id} was resolved as not done and repeated. It has now succeeded, so it may be done twice."
    if not (said and said.resolution == "done" and late.status is Status.FAILED):
        return None
    problem = f"It was resolved as done while it ran, and has now failed: {late.error}"
    with journal.transaction(late.identity) as store:
        if (store.call(late.id) or said).lifted:
            return f"Call {late.id}: {problem}\nIts repeat was already told that it was done."
        changes = {"status": Status.UNKNOWN, "reason": said.reason or Reason.DEADLINE, "late": False, "error": problem}
        store.save(replace(late, revision=late.revision + 1, stops_by=late.ended, left=late.ended, **changes))
        store.set_resolution(late.id, None)
    return f"Call {late.id}: {problem}\nCheck again, then run: unhang resolve {late.id} --done | --not-done"


def _check_done(record: Record) -> None:
    if record.status in (Status.FAILED, Status.REFUSED) and not record.open:
        raise _nothing_to_resolve(record)


def _check_not_done(store: Store, record: Record, now: float, *, force: bool) -> None:
    if record.status is Status.OK:
        if not record.open:
            raise _nothing_to_resolve(record)
        if not force:
            raise ResolveError(
                f"Call {record.id} finished late: its work was done. To let it be done again all the same, use --force."
            )
        store.lift(record.id)
    elif record.open and not force and not has_stopped(record, now, is_alive(record.owner)):
        has_ended = record.ended is not None or record.runs_unseen
        wait = format_duration(record.stops_by - now) if has_ended and record.stops_by else "until it ends"
        raise ResolveError(
            f"Call {record.id} may still be running, so its work may yet be done. "
            f"Wait {wait} and check again, or use --force (force=True in Python)."
        )


def _acted_on(record: Record) -> ResolveError:
    acted = "its repeat was already told that it was done" if record.resolution == "done" else "it was already repeated"
    return ResolveError(f"Call {record.id} can no longer be resolved: {acted}. See: unhang calls")


def _nothing_to_resolve(record: Record) -> ResolveError:
    return ResolveError(f"Call {record.id} is {record.status} and blocks nothing, so there is nothing to resolve.")
