"""What one execution is a call of, and what the repeat rule makes of it."""

import os
import time
from contextlib import nullcontext

from msgspec.structs import replace

from unhang.core.ending import Ending
from unhang.core.identity import Identity, captured, identify, identifying, key_text, salted
from unhang.core.problems import JournalError
from unhang.core.record import Record
from unhang.core.repeat import RUNS, SERVED, WOULD_REFUSE, Action, Earlier, Repeat, Ruling, rule
from unhang.core.status import READ, WRITE, Reason, Status
from unhang.guard.call import Execution
from unhang.guard.driver import Driver
from unhang.guard.earlier import EarlierCalls, arguments_hash
from unhang.guard.near import NearRepeats
from unhang.journal import Store, notes
from unhang.journal.base import TIMEOUT

SHORT_WAIT = 0.5  # For the journal, by a call that can run without it, or while it is known to be down.
JOURNAL_IS_SLOW = Ending(Status.REFUSED, reason=Reason.JOURNAL_DOWN, detail="It did not answer within the budget")
_SALT_WITHOUT_JOURNAL = os.urandom(16)
_NOT_COMPARED = Identity("")


class Admission:
    """The execution's effect and scope must be known by now."""

    journal_error: JournalError | None = None
    _identity = _NOT_COMPARED

    def __init__(self, driver: Driver, execution: Execution, refuses_when_down: bool) -> None:
        self._driver, self.execution = driver, execution
        policy, parameters, effect = execution.policy, execution.request.work.parameters, execution.record.effect
        self._key_arg = policy.key_arg if parameters is None or policy.key_arg in parameters else None
        self._blocks = effect is WRITE or self._key_arg is not None  # Whether it can hold back a repeat.
        self.is_checked = self._blocks or execution.request.call_id is not None
        self.needs_journal = refuses_when_down and self._blocks and effect is not READ and policy.mode != "observe"

    def identify(self) -> None:
        execution, driver = self.execution, self._driver
        if not driver.journal.instant:
            execution.waiting_for = JOURNAL_IS_SLOW
        if not self.is_checked or self._identity is not _NOT_COMPARED:
            return
        request, record, key = execution.request, execution.record, None
        policy, work = request.policy, request.work
        self._salt = driver.journal.known_salt or self._fetch_salt()
        arguments = work.as_sent or work.arguments
        if self._key_arg is not None or policy.identity is not None:
            parameters = None if work.shares_identity else work.parameters
            arguments = identifying(arguments, policy.identity, self._key_arg, parameters)
        self._identity = identity = identify(self._salt, request.place, arguments)
        execution.opaque, execution.closure = identity.opaque + work.bound_to, captured(work.function)
        if self._blocks:
            is_opaque = bool(execution.opaque or identity.exact)  # To release 0.1.0, which does not know `exact`.
            record = replace(record, identity=identity.digest, exact=identity.exact, opaque=is_opaque)
        if request.call_id is not None:
            record = replace(record, call_key=salted(self._salt, ascii((request.place, request.call_id))))
        if self._key_arg is not None:
            record, key = self._with_key(record, None)
        with driver.lock:
            execution.identified(record, key)

    def may_be_new(self) -> bool:
        """Whether it may run if nothing in the journal stands in its way, which takes one statement to find out."""
        record = self.execution.record
        if self.execution.state != "admitting":
            return False
        return not (
            self.journal_error or record.call_key or self._identity.former or self._driver.recorder.may_lack(record)
        )

    def record(self) -> bool:
        """Commits its start, unless it may be a repeat."""
        journal = self._driver.journal
        try:
            return self.may_be_new() and journal.start(self.execution.record, 0 if journal.instant else self.patience())
        except JournalError as error:
            self.do_without_journal(error)
            return False

    def is_twin_of(self, other: "Admission") -> bool:
        """Whether the repeat rule, which has just let the other run, would do the same for this one."""
        ours, theirs = self.execution, other.execution
        is_special = theirs.record.repeat_of or theirs.parent or theirs.request.work.continues or self._key_arg
        is_equal = self._identity == other._identity and ours.record.run_key == theirs.record.run_key
        return (
            is_equal
            and ours.policy is theirs.policy
            and not (is_special or ours.record.call_key or theirs.record.call_key)
        )

    def rule(
        self, near: NearRepeats, verified: dict[str, bool | None], trusted: frozenset[str]
    ) -> tuple[Ruling, dict[str, Execution]]:
        """The ruling, and this guard's executions of the tool. If it is to run, that has been recorded too."""
        driver, record = self._driver, self.execution.record
        earlier = EarlierCalls(driver, near, self.execution, self._identity)
        if self.is_checked and self.journal_error is None:
            # The driver writes to an instant journal under its lock, so here too that lock must be taken first.
            in_order = driver.lock if driver.journal.instant else nullcontext()
            try:
                with in_order, driver.journal.transaction(self._identity.digest, self.patience()) as store:
                    if record.call_key:
                        store.lock(record.call_key)
                    return self._rule_in(store, earlier, verified, trusted), earlier.at_hand
            except JournalError as error:
                self.do_without_journal(error)
        return self._rule_in(None, earlier, verified, trusted), earlier.at_hand

    def _rule_in(
        self, store: Store | None, earlier: EarlierCalls, verified: dict[str, bool | None], trusted: frozenset[str]
    ) -> Ruling:
        execution, driver = self.execution, self._driver
        record, key, policy = execution.record, execution.key, execution.policy
        has_key = self._key_arg is not None and self._given_key() is not None
        repeat = Repeat(
            now=driver.journal.now(),
            hold=policy.hold,
            run_key=record.run_key,
            effect=record.effect,
            key_digest=record.key_digest if has_key else None,
            takes_key=self._key_arg is not None and not has_key,
            can_verify=policy.verify is not None,
            verified=verified,
            trusts=trusted,
        )
        is_checked = self.is_checked and not execution.request.work.continues
        known = earlier.read(store, verified) if is_checked else []
        ruling = rule(repeat, known)
        is_repeat = ruling.action is not Action.WAIT
        record = replace(record, repeat_of=ruling.earlier.id if ruling.earlier and is_repeat else None)
        if ruling.earlier and ruling.action is Action.RUN_WITH_KEY and not has_key:
            record, key = self._with_key(record, ruling.earlier.key)
        if policy.mode == "observe" and ruling.action not in RUNS:
            would_refuse = record.would_refuse or WOULD_REFUSE.get(ruling.action)
            record, ruling = replace(record, would_refuse=would_refuse), Ruling(Action.RUN)
        with driver.lock:
            execution.identified(record, key, tuple(each.id for each in ruling.completes))
        if execution.state != "admitting":
            return ruling
        if store is not None:
            self._commit(store, ruling, known, verified)
        elif ruling.action in RUNS:
            driver.recorder.save_later(record)
            for replaced in ruling.replaces:
                driver.unblock(replaced.id)
        return ruling

    def _commit(self, store: Store, ruling: Ruling, known: list[Earlier], verified: dict[str, bool | None]) -> None:
        record, now, keep = self.execution.record, self._driver.journal.now(), self._driver.recorder.keep
        served_by = ruling.earlier.id if ruling.earlier and ruling.action in SERVED else None
        if ruling.action in RUNS:
            store.save(record)
        elif served_by and verified.get(served_by):
            notes.put_resolution(store, served_by, "done", now)  # For a replay, which finds that call closed.
        for replaced in ruling.replaces:
            store.lift(replaced.id)
        if served_by or ruling.action in RUNS:
            tries = (*ruling.completes, *(each.record for each in known if each.same_call_id))
            before = tuple({each.id for each in tries if each.open and each.key_digest})
            delivery = notes.Delivery(served_by or record.id, arguments_hash(self._identity), before)
            for call_key in {each.call_key for each in (record, *ruling.replaces, *ruling.completes) if each.call_key}:
                notes.put_delivery(store, call_key, delivery, now, keep)

    def pass_key(self) -> None:
        if self._key_arg is not None and self._given_key() is None:
            request = self.execution.request
            request.made_key = self.execution.key or ""
            request.work.set_argument(self._key_arg, request.made_key)

    def time_left(self) -> float:
        return max(self.execution.deadline() - time.monotonic(), 0.0)

    def patience(self) -> float:
        """How long it waits for the journal."""
        if not self.needs_journal:
            return min(self.time_left() / 4, SHORT_WAIT)
        return min(self.time_left() * 0.9, SHORT_WAIT if self._driver.recorder.down else TIMEOUT)

    def do_without_journal(self, error: JournalError) -> None:
        self.journal_error = error
        self._driver.recorder.went_down(error)
        if self.needs_journal:
            self._driver.refuse(self.execution, Ending(Status.REFUSED, reason=Reason.JOURNAL_DOWN, detail=str(error)))

    def _fetch_salt(self) -> bytes:
        try:
            return self._driver.journal.salt(self.patience())
        except JournalError as error:
            self.do_without_journal(error)
            return _SALT_WITHOUT_JOURNAL

    def _with_key(self, record: Record, earlier_key: str | None) -> tuple[Record, str | None]:
        """A key that was given is never replaced. Ours is stored, to be passed again; theirs only as a hash."""
        given = self._given_key()
        made = self.execution.request.made_key if given is not None else earlier_key or os.urandom(16).hex()
        key = made or key_text(given)
        return replace(record, key=made, key_digest=key and salted(self._salt, key)), key

    def _given_key(self) -> object:
        work, name = self.execution.request.work, self._key_arg or ""
        key = work.arguments.get(name)
        return None if (isinstance(key, str) and not key) or work.is_placeholder(name) else key


def record_together(driver: Driver, batch: list[Admission], *, anyway: bool = False) -> dict[Admission, None]:
    """As `Admission.record`, in one commit; `anyway` whatever equal calls are open. Returns those recorded."""
    new = [each for each in batch if each.may_be_new() or (anyway and each.journal_error is None)]
    if not new:
        return {}
    records, patience = [each.execution.record for each in new], max([each.patience() for each in new])
    try:
        if anyway:
            driver.journal.save(records, patience)
            return dict.fromkeys(new)
        started = driver.journal.start_all(records, patience)
    except JournalError as error:
        for admission in new:
            admission.do_without_journal(error)
        return {}
    return {admission: None for admission in new if admission.execution.id in started}
