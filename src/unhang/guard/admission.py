"""Decides whether a call runs, and commits its start record before it does."""

import logging
import os
import time
from contextlib import nullcontext
from typing import TYPE_CHECKING

from msgspec.structs import replace

from unhang.core.commands import is_safe
from unhang.core.identity import captured, closures_differ, identify, identifying, salted, same_objects
from unhang.core.problems import JournalError
from unhang.core.record import Record
from unhang.core.redaction import describe_error, describe_value, printable
from unhang.core.repeat import Action, Earlier, Repeat, Ruling, rule
from unhang.core.status import Effect, Reason, Status
from unhang.guard.verifying import ask_verify
from unhang.journal import Store
from unhang.journal.base import TIMEOUT
from unhang.runners.work import Ending
from unhang.system.owner import is_alive

if TYPE_CHECKING:
    from unhang.guard.call import Call
    from unhang.guard.flight import Flight

SHORT_WAIT = 0.5  # For the journal, by a call that can run without it, or while it is known to be down.
_RUNS = (Action.RUN, Action.RUN_INSTEAD, Action.RUN_WITH_KEY)
_SALT_WITHOUT_JOURNAL = os.urandom(16)
_JOURNAL_IS_SLOW = Ending(Status.REFUSED, reason=Reason.JOURNAL_DOWN, detail="It did not answer within the budget")
_VERIFY_IS_SLOW = Ending(Status.REFUSED, reason=Reason.UNSAFE_REPEAT, detail="Its check gave no answer in time")

log = logging.getLogger("unhang")


class Admission:
    """For one flight. If it does not admit it, the caller has been answered or has joined an earlier flight."""

    _journal_failed = False

    def __init__(self, flight: "Flight", call: "Call") -> None:
        self.flight, self.call, self.engine = flight, call, flight.engine
        self.effect = _effect_of(call)
        key_arg, parameters = call.policy.key_arg, call.work.parameters
        self.key_arg = key_arg if parameters is None or key_arg in parameters else None
        self.blocks = self.effect is Effect.WRITE or self.key_arg is not None
        self.needs_journal = self.blocks and self.effect is not Effect.READ and self.engine.refuses_when_down
        self.hindrance: Ending | None = None
        if call.policy.breaker or self.engine.gates.abandoned:
            with self.engine.lock:
                self.hindrance = self.engine.gates.refusal(flight.gate, call.policy)

    def try_usual_way(self) -> bool:
        """One statement admits a call that repeats nothing. With an instant journal this never waits."""
        try:
            record = self._prepare()
            if self.hindrance or self.engine.recorder.down or self._journal_failed:
                return False
            return self.engine.journal.start(record, self._patience())
        except JournalError as error:
            self._do_without_journal(error)
            return False

    def go_the_long_way(self) -> bool:
        verified: dict[str, bool | None] = {}
        while self.flight.ending is None:
            ruling = self._rule(verified)
            if ruling is None:
                return False
            if ruling.action in _RUNS:
                if self.hindrance:
                    self.flight.refuse(self.hindrance)
                self.call.lifts = () if self.hindrance else ruling.completes
                return self.hindrance is None
            assert ruling.earlier is not None
            if ruling.action is Action.VERIFY:
                self._update(repeat_of=ruling.earlier.id)
                self.flight.hindrance = _VERIFY_IS_SLOW
                verified[ruling.earlier.id] = ask_verify(self.call, self.flight.gate)
            elif ruling.action in (Action.JOIN, Action.HAND_OVER):
                self._serve_from(ruling.earlier.id, ruling.action)  # If that flight has moved on, we rule again.
            else:
                self._refuse(ruling.action, ruling.earlier)
        return False

    def _prepare(self) -> Record:
        flight, call = self.flight, self.call
        identity, self.salt = "", b""
        if self.blocks:
            self.salt = self._salt()
            arguments = identifying(call.work.arguments, call.policy.identity, self.key_arg, call.work.parameters)
            identity, flight.opaque = identify(self.salt, (*flight.gate, *call.labels.scopes), arguments)
            flight.opaque += call.work.bound_to
            flight.closure = captured(call.work.function)
        flight.hindrance = _JOURNAL_IS_SLOW
        record = self._update(
            effect=self.effect,
            identity=identity,
            opaque=bool(flight.opaque),
            open=True,
            deadline=flight.in_journal_time(call.deadline()),
            stops_by=flight.in_journal_time(call.cap + flight.grace(self.effect)),
        )
        return record if self.key_arg is None else self._choose_key()

    def _salt(self) -> bytes:
        journal = self.engine.journal
        if journal.instant:
            return journal.salt()
        self.flight.hindrance = _JOURNAL_IS_SLOW
        try:
            return journal.salt(self._patience())
        except JournalError as error:
            self._do_without_journal(error)
            return _SALT_WITHOUT_JOURNAL
        finally:
            del self.flight.hindrance

    def _choose_key(self, earlier_key: str | None = None) -> Record:
        """A key that was given is never replaced. Ours is stored, to be passed again; theirs only as a hash."""
        given = self._given_key()
        made = self.call.made_key if given is not None else earlier_key or os.urandom(16).hex()
        self.flight.key = key = made or (given if isinstance(given, str) else describe_value(given))
        return self._update(key=made, key_digest=salted(self.salt, key))

    def _given_key(self) -> object:
        key = self.call.work.arguments.get(self.key_arg or "")
        return None if isinstance(key, str) and not key else key

    def pass_key(self) -> None:
        if self.key_arg is not None and self._given_key() is None:
            self.call.made_key = key = self.flight.key or ""
            self.call.work.set_argument(self.key_arg, key)

    def _update(self, **changes: object) -> Record:
        with self.engine.lock:
            record = replace(self.flight.record, **changes)
            if self.flight.ending is None:
                self.flight.record = record
                return record
        return self.flight.record  # The caller has left, and the call is on record as refused.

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

    def _rule(self, verified: dict[str, bool | None]) -> Ruling | None:
        """The check and the start record are one transaction. None if the call was refused for want of a journal."""
        if self.blocks and not self._journal_failed:
            unsaved, journal = self._unsaved(), self.engine.journal
            # An instant journal is written under the engine's lock, so here too that lock must be taken first.
            in_order = self.engine.lock if journal.instant else nullcontext()
            try:
                with in_order, journal.transaction(self.flight.record.identity, self._patience()) as store:
                    return self._rule_in(store, unsaved, verified)
            except JournalError as error:
                self._do_without_journal(error)
        return None if self.flight.ending is not None else self._rule_in(None, self._unsaved(), verified)

    def _unsaved(self) -> tuple[list[Record], set[str]]:
        return self.engine.recorder.unsaved(self.flight.record.identity) if self.blocks else ([], set())

    def _rule_in(
        self, store: Store | None, unsaved: tuple[list[Record], set[str]], verified: dict[str, bool | None]
    ) -> Ruling:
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
            verified=verified,
        )
        is_checked = self.blocks and not self.call.work.continues
        ruling = rule(repeat, self._earlier(store, unsaved, verified) if is_checked else ())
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

    def _earlier(
        self, store: Store | None, unsaved: tuple[list[Record], set[str]], verified: dict[str, bool | None]
    ) -> list[Earlier]:
        """The journal's open calls, brought up to date with what only this process knows so far."""
        identity = self.flight.record.identity
        flights = {f.id: f for f in self.engine.flights_at_hand() if f.record.identity == identity}
        ours = [*unsaved[0], *(flight.record for flight in flights.values())]
        records = {record.id: record for record in (store.open_calls(identity) if store else ())}
        if store is not None:
            missing = {*verified, *(record.id for record in ours)} - records.keys()
            records |= {record.id: record for record in filter(None, map(store.call, missing))}
        for record in ours:
            stored = records.get(record.id, record)
            if record.revision >= stored.revision:
                still_open = record.open and not stored.lifted
                records[record.id] = replace(
                    record, resolution=stored.resolution, lifted=stored.lifted, open=still_open
                )
        records.pop(self.flight.id, None)
        return [
            self._describe(record, flights.get(record.id))
            for record in records.values()
            if (record.open and record.id not in unsaved[1]) or record.id in verified
        ]

    def _describe(self, record: Record, flight: "Flight | None") -> Earlier:
        if flight is None:
            return Earlier(record, is_alive(record.owner), same_objects=not record.opaque)
        ours = self.flight
        same = same_objects(ours.opaque, flight.opaque) and not closures_differ(ours.closure, flight.closure)
        joinable = flight.running and not flight.stopped
        return Earlier(record, True, joinable, flight.id in self.engine.unclaimed, same)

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
                call.conclude(earlier.outcome_for(call, earlier.ending), earlier.ending)
                engine.bus.publish("replayed", earlier.record)
        call.wake()

    def _refuse(self, action: Action, earlier: Record) -> None:
        if action is Action.ALREADY_DONE:
            stored = earlier.result and not earlier.opaque and earlier.status is Status.OK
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
            return Effect.WRITE
    if effect is Effect.WRITE and call.policy.safe_commands:
        command = call.work.arguments.get("command")
        is_command = isinstance(command, str) or (isinstance(command, list | tuple) and {*map(type, command)} == {str})
        if is_command and is_safe(command, call.policy.safe_commands):  # type: ignore[arg-type]
            return Effect.IDEMPOTENT
    return effect
