"""What one execution is a call of, and what the repeat rule makes of it."""

import os
import time
from contextlib import nullcontext

from msgspec.structs import replace

from unhang.core.ending import Ending
from unhang.core.identity import captured, identify, identifying, key_text, salted
from unhang.core.problems import JournalError
from unhang.core.record import Record
from unhang.core.repeat import RUNS, Action, Repeat, Ruling, rule
from unhang.core.status import READ, WRITE, Effect, Reason, Status
from unhang.guard.call import Execution
from unhang.guard.driver import Driver
from unhang.guard.earlier import EarlierCalls
from unhang.journal import Store
from unhang.journal.base import TIMEOUT

SHORT_WAIT = 0.5  # For the journal, by a call that can run without it, or while it is known to be down.
JOURNAL_IS_SLOW = Ending(Status.REFUSED, reason=Reason.JOURNAL_DOWN, detail="It did not answer within the budget")
_SALT_WITHOUT_JOURNAL = os.urandom(16)


class Admission:
    journal_error: JournalError | None = None

    def __init__(self, driver: Driver, execution: Execution, effect: Effect, refuses_when_down: bool) -> None:
        self._driver, self.execution, self._effect = driver, execution, effect
        key_arg, parameters = execution.policy.key_arg, execution.request.work.parameters
        self._key_arg = key_arg if parameters is None or key_arg in parameters else None
        self.blocks = effect is WRITE or self._key_arg is not None  # Whether it can hold back a repeat, or be one.
        self.needs_journal = refuses_when_down and self.blocks and effect is not READ
        self._is_identified = False

    def identify(self) -> None:
        if self._is_identified:
            return
        execution, driver = self.execution, self._driver
        record, key = execution.record, None
        if not driver.journal.instant:
            execution.waiting_for = JOURNAL_IS_SLOW
        if self._effect is not record.effect:
            record = self._with_effect(record)
        if self.blocks:
            request, policy, work = execution.request, execution.policy, execution.request.work
            self._salt = driver.journal.known_salt or self._fetch_salt()
            arguments = work.as_sent or work.arguments
            if self._key_arg is not None or policy.identity is not None:
                parameters = None if work.shares_identity else work.parameters
                arguments = identifying(arguments, policy.identity, self._key_arg, parameters)
            identity, opaque = identify(self._salt, request.place, arguments)
            execution.opaque, execution.closure = opaque + work.bound_to, captured(work.function)
            record = replace(record, identity=identity, opaque=bool(execution.opaque))
            if self._key_arg is not None:
                record, key = self._with_key(record, None)
        if record is not execution.record:
            with driver.lock:
                execution.identified(record, key)
        self._is_identified = True

    def may_be_new(self) -> bool:
        """Whether it may run if the journal holds no open call that is equal, which takes one statement to find out."""
        return self.journal_error is None and not self._driver.recorder.may_lack(self.execution.record.identity)

    def record(self) -> bool:
        """Commits its start, unless it may be a repeat."""
        journal = self._driver.journal
        try:
            return self.may_be_new() and journal.start(self.execution.record, 0 if journal.instant else self.patience())
        except JournalError as error:
            self.do_without_journal(error)
            return False

    def is_twin_of(self, other: "Admission") -> bool:
        """Whether the repeat rule, which found that the other repeats nothing, would find the same for this one."""
        ours, theirs = self.execution.record, other.execution.record
        is_plain = theirs.repeat_of is None and self._key_arg is None and not other.execution.request.work.continues
        is_equal = (ours.identity, ours.run_key) == (theirs.identity, theirs.run_key)
        return is_plain and is_equal and self.execution.policy is other.execution.policy and not other.execution.parent

    def rule(self, verified: dict[str, bool | None], trusted: frozenset[str]) -> tuple[Ruling, dict[str, Execution]]:
        """The ruling, and the equal executions of this guard. If it is to run, that has been recorded too."""
        driver, earlier = self._driver, EarlierCalls(self._driver, self.execution)
        if self.blocks and self.journal_error is None:
            # The driver writes to an instant journal under its lock, so here too that lock must be taken first.
            in_order = driver.lock if driver.journal.instant else nullcontext()
            try:
                with in_order, driver.journal.transaction(self.execution.record.identity, self.patience()) as store:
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
            effect=self._effect,
            key_digest=record.key_digest if has_key else None,
            takes_key=self._key_arg is not None and not has_key,
            can_verify=policy.verify is not None,
            verified=verified,
            trusts=trusted,
        )
        is_checked = self.blocks and not execution.request.work.continues
        ruling = rule(repeat, earlier.read(store, verified) if is_checked else ())
        if ruling.earlier is not None and ruling.action is not Action.WAIT:
            record = replace(record, repeat_of=ruling.earlier.id)
            if ruling.action is Action.RUN_WITH_KEY and not has_key:
                record, key = self._with_key(record, ruling.earlier.key)
        elif record.repeat_of:
            record = replace(record, repeat_of=None)
        with driver.lock:
            execution.identified(record, key, ruling.completes)
        if ruling.action in RUNS and execution.state == "admitting":
            if store is None:
                driver.recorder.save_later(record)
            else:
                store.save(record)
            for call_id in ruling.replaces:
                (driver.unblock if store is None else store.lift)(call_id)
        return ruling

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

    def _with_effect(self, record: Record) -> Record:
        execution = self.execution
        grace = execution.policy.grace_for(self._effect, execution.default_grace)
        stops_by = record.stops_by and record.stops_by + grace - execution.grace
        return replace(record, effect=self._effect, stops_by=stops_by)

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
