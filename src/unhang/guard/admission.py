"""Decides whether a call runs, and commits its start record before it does."""

import logging
import os
import time
from contextlib import nullcontext
from typing import TYPE_CHECKING

from msgspec.structs import replace

from unhang.core.commands import is_safe
from unhang.core.identity import captured, identify, identifying, key_text, salted
from unhang.core.problems import JournalError
from unhang.core.record import Record
from unhang.core.redaction import describe_error, printable
from unhang.core.repeat import Action, Repeat, Ruling, has_stopped, rule
from unhang.core.status import OK, READ, WRITE, Effect, Reason, Status
from unhang.guard.earlier import EarlierCalls
from unhang.guard.records import outcome_of
from unhang.guard.verifying import ask_verify
from unhang.journal import Store
from unhang.journal.base import TIMEOUT
from unhang.runners.work import Ending
from unhang.system.owner import is_alive

if TYPE_CHECKING:
    from unhang.guard.call import Call
    from unhang.guard.flight import Flight

SHORT_WAIT = 0.5  # For the journal, by a call that can run without it, or while it is known to be down.
NEWS_TRAVELS_WITHIN = 1.0
LONGEST_TURN = 3600.0
_RUNS = (Action.RUN, Action.RUN_INSTEAD, Action.RUN_WITH_KEY)
_SALT_WITHOUT_JOURNAL = os.urandom(16)
_JOURNAL_IS_SLOW = Ending(Status.REFUSED, reason=Reason.JOURNAL_DOWN, detail="It did not answer within the budget")
_OTHER_IS_SLOW = Ending(Status.REFUSED, reason=Reason.NO_TIME_LEFT, detail="An equal call is still running elsewhere")
_VERIFY_IS_SLOW = Ending(Status.REFUSED, reason=Reason.UNSAFE_REPEAT, detail="Its check gave no answer in time")

log = logging.getLogger("unhang")


class Admission:
    """For one flight. If it does not admit it, the caller has been answered or has joined an earlier flight."""

    def __init__(self, flight: "Flight", call: "Call") -> None:
        self.flight, self.call, self.engine = flight, call, flight.engine
        policy, effect, parameters = call.policy, flight.record.effect, call.work.parameters
        self.effect = effect if policy.effect is effect and not policy.safe_commands else _effect_of(call)
        self.key_arg = policy.key_arg if parameters is None or policy.key_arg in parameters else None
        self.blocks = self.effect is WRITE or self.key_arg is not None
        self._journal_failed = False
        self.hindrance: Ending | None = None  # Why it may not run, even if it repeats nothing.
        if policy.breaker or self.engine.gates.abandoned:
            with self.engine.lock:
                self.hindrance = self.engine.gates.refusal(flight.gate, policy)

    @property
    def needs_journal(self) -> bool:
        return self.blocks and self.effect is not READ and self.engine.refuses_when_down

    def try_usual_way(self) -> bool:
        """One statement admits a call that repeats nothing. With an instant journal this never waits."""
        try:
            record, journal = self._prepare(), self.engine.journal
            if not journal.instant:
                self.flight.hindrance = _JOURNAL_IS_SLOW
            if self.hindrance or self._journal_failed or self.engine.recorder.may_lack(record.identity):
                return False
            return journal.start(record, 0 if journal.instant else self._patience())
        except JournalError as error:
            self._do_without_journal(error)
            return False

    def go_the_long_way(self) -> bool:
        self._verified: dict[str, bool | None] = {}
        self._trusted: set[str] = set()
        self._waiting_since: float | None = None
        while self.flight.ending is None:
            ruling = self._rule()
            if ruling is None:
                return False
            if ruling.action in _RUNS:
                if self.hindrance:
                    self.flight.refuse(self.hindrance)
                self.call.lifts = () if self.hindrance else ruling.completes
                return self.hindrance is None
            assert ruling.earlier is not None
            if ruling.action is Action.VERIFY:
                self._verify(ruling.earlier)
            elif ruling.action is Action.WAIT:
                self._wait_for(ruling.earlier)
            elif ruling.action in (Action.JOIN, Action.HAND_OVER):
                self._serve_from(ruling.earlier.id, ruling.action)  # If that flight has moved on, we rule again.
            else:
                self._refuse(ruling.action, ruling.earlier)
        return False

    def _verify(self, earlier: Record) -> None:
        self._update(repeat_of=earlier.id)
        self.flight.hindrance = _VERIFY_IS_SLOW
        # Judged before asking: a call that stops while we ask may have acted just after the check said "no".
        no_counts = has_stopped(earlier, self.engine.journal.now(), is_alive(earlier.owner))
        answer = ask_verify(self.call, self.flight.gate)
        self._verified[earlier.id] = answer if answer or no_counts else None

    def _wait_for(self, other: Record) -> None:
        """Takes turns with an equal write elsewhere. A live owner would soon have told us if its caller had left."""
        now = time.monotonic()
        since = self._waiting_since = self._waiting_since or now
        waited, remaining = now - since, self.call.deadline() - now
        self.flight.hindrance = _OTHER_IS_SLOW
        if is_alive(other.owner) and waited >= NEWS_TRAVELS_WITHIN:
            self._trusted.add(other.id)
        elif waited >= min(3 * remaining, LONGEST_TURN):
            self.flight.refuse(_OTHER_IS_SLOW)
        else:
            time.sleep(min(0.001 + waited / 4, 0.1))

    def _prepare(self) -> Record:
        flight, call = self.flight, self.call
        if self.effect is not flight.record.effect:
            self._update(effect=self.effect, stops_by=flight.in_journal_time(call.cap + flight.grace(self.effect)))
        if not self.blocks:
            return flight.record
        self.salt = self.engine.journal.known_salt or self._fetch_salt()
        arguments = call.work.as_sent or call.work.arguments
        if self.key_arg is not None or call.policy.identity is not None:
            parameters = None if call.work.shares_identity else call.work.parameters
            arguments = identifying(arguments, call.policy.identity, self.key_arg, parameters)
        identity, opaque = identify(self.salt, flight.gate + call.labels.scopes, arguments)
        flight.opaque, flight.closure = opaque + call.work.bound_to, captured(call.work.function)
        if flight.opaque:
            self._update(opaque=True)
        record = self._update(identity=identity)
        return record if self.key_arg is None else self._choose_key()

    def _fetch_salt(self) -> bytes:
        self.flight.hindrance = _JOURNAL_IS_SLOW
        try:
            return self.engine.journal.salt(self._patience())
        except JournalError as error:
            self._do_without_journal(error)
            return _SALT_WITHOUT_JOURNAL

    def _choose_key(self, earlier_key: str | None = None) -> Record:
        """A key that was given is never replaced. Ours is stored, to be passed again; theirs only as a hash."""
        given = self._given_key()
        made = self.call.made_key if given is not None else earlier_key or os.urandom(16).hex()
        self.flight.key = key = made or key_text(given)
        return self._update(key=made, key_digest=key and salted(self.salt, key))

    def _given_key(self) -> object:
        work, name = self.call.work, self.key_arg or ""
        key = work.arguments.get(name)
        return None if (isinstance(key, str) and not key) or work.is_placeholder(name) else key

    def pass_key(self) -> None:
        if self.key_arg is not None and self._given_key() is None:
            self.call.made_key = key = self.flight.key or ""
            self.call.work.set_argument(self.key_arg, key)

    def _update(self, **changes: object) -> Record:
        flight = self.flight
        with self.engine.lock:
            if flight.ending is None:  # Otherwise the caller has left, and the call is on record as refused.
                flight.record = replace(flight.record, **changes)
            return flight.record

    def _patience(self) -> float:
        remaining = max(self.call.deadline() - time.monotonic(), 0.0)
        if not self.needs_journal:
            return min(remaining / 4, SHORT_WAIT)
        return min(remaining * 0.9, SHORT_WAIT if self.engine.recorder.down else TIMEOUT)

    def _do_without_journal(self, error: JournalError) -> None:
        self._journal_failed = True
        self.engine.recorder.went_down(error)
        if self.needs_journal:
            self.flight.refuse(Ending(Status.REFUSED, reason=Reason.JOURNAL_DOWN, detail=str(error)))

    def _rule(self) -> Ruling | None:
        """The check and the start record are one transaction. None if the call was refused for want of a journal."""
        earlier, journal = EarlierCalls(self.flight), self.engine.journal
        if self.blocks and not self._journal_failed:
            # An instant journal is written under the engine's lock, so here too that lock must be taken first.
            in_order = self.engine.lock if journal.instant else nullcontext()
            try:
                with in_order, journal.transaction(self.flight.record.identity, self._patience()) as store:
                    return self._rule_in(store, earlier)
            except JournalError as error:
                self._do_without_journal(error)
        return None if self.flight.ending is not None else self._rule_in(None, earlier)

    def _rule_in(self, store: Store | None, earlier: EarlierCalls) -> Ruling:
        record, policy = self.flight.record, self.call.policy
        has_key = self.key_arg is not None and self._given_key() is not None
        repeat = Repeat(
            now=self.engine.journal.now(),
            hold=policy.hold,
            run_key=record.run_key,
            effect=self.effect,
            key_digest=record.key_digest if has_key else None,
            takes_key=self.key_arg is not None and not has_key,
            can_verify=policy.verify is not None,
            verified=self._verified,
            trusts=frozenset(self._trusted),
        )
        is_checked = self.blocks and not self.call.work.continues
        ruling = rule(repeat, earlier.read(store, self._verified) if is_checked else ())
        if ruling.action not in _RUNS or self.hindrance or self.flight.ending is not None:
            return ruling
        if ruling.earlier is not None:
            record = self._update(repeat_of=ruling.earlier.id)
            if ruling.action is Action.RUN_WITH_KEY and not has_key:
                record = self._choose_key(ruling.earlier.key)
        if store is None:
            self.engine.recorder.save_later(record)
            self.engine.lift(ruling.replaces)
        else:
            store.save(record)
            for call_id in ruling.replaces:
                store.lift(call_id)
        return ruling

    def _serve_from(self, call_id: str, action: Action) -> None:
        engine = self.engine
        with engine.lock:
            earlier = (engine.flying if action is Action.JOIN else engine.unclaimed).get(call_id)
            if self.flight.ending is not None or earlier is None or (action is Action.JOIN and earlier.stopped):
                return
            call = self.flight.give_way()
            if action is Action.JOIN:
                earlier.join(call)
            else:
                call.lifts = (call_id,)
                call.conclude(outcome_of(earlier, call), earlier.ending)
                engine.bus.publish("replayed", earlier.record)
        call.wake()

    def _refuse(self, action: Action, earlier: Record) -> None:
        if action is Action.ALREADY_DONE:
            stored = earlier.result and not earlier.opaque and earlier.status is OK
            reason, detail = Reason.ALREADY_DONE, f"Its result was: {earlier.result}" if stored else None
        else:
            reason, detail = Reason.UNSAFE_REPEAT, self._why_refused(action, earlier)
        lifts = () if action is Action.REFUSE else (earlier.id,)
        self.flight.refuse(Ending(Status.REFUSED, reason=reason, detail=detail), earlier.id, lifts)

    def _why_refused(self, action: Action, earlier: Record) -> str | None:
        if earlier.run_key != self.flight.record.run_key:
            return "That call belongs to another run"
        if action is Action.REFUSE_ONCE:
            return "It is refused only this once: if you have checked that it was not done, the same call will run"
        return None


def _effect_of(call: "Call") -> Effect:
    effect = call.policy.effect
    if type(effect) is not Effect:
        try:
            effect = Effect(effect(dict(call.work.arguments)))  # type: ignore[operator]
        except Exception as error:
            problem = printable(describe_error(error, call.secrets))
            log.warning(
                "The effect function of %s gave no effect (%s), so this is a write.", call.flight.record.tool, problem
            )
            return WRITE
    if effect is WRITE and call.policy.safe_commands:
        command = call.work.arguments.get("command")
        is_command = isinstance(command, str) or (isinstance(command, list | tuple) and {*map(type, command)} == {str})
        if is_command and is_safe(command, call.policy.safe_commands):  # type: ignore[arg-type]
            return Effect.IDEMPOTENT
    return effect
