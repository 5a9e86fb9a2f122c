"""Looks on while a session is at work, since no hook fires while a call hangs. A hook starts it, and it ends by itself.

It finds each slow command's process and diagnoses it before the host can kill it, and it sends the session's alerts.
"""

import math
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from typing import TYPE_CHECKING

from msgspec.structs import replace

from unhang.config import Config, load_config
from unhang.core.problems import JournalError
from unhang.core.status import TIMEOUTS
from unhang.hooks.hosts import HOSTS
from unhang.hooks.processes import diagnose_command
from unhang.hooks.session import LOCK, OpenCall, Session, Stage, load_session, save_session
from unhang.hooks.settling import end_session, note_process_ended
from unhang.hooks.text import named
from unhang.journal import Journal, Store, open_journal
from unhang.system.clock import Clock
from unhang.system.owner import is_alive

if TYPE_CHECKING:
    from unhang.alerts import Alerter

ROUND = 0.5
FIRST_LOOK, LONGEST_BETWEEN_LOOKS = 0.7, 20.0
ONE_TURN = 2.0  # Calls that a model asks for together begin within this long.
LINGER = 60.0  # Once there is nothing to watch. The next call is likely to come soon.
TO_DELIVER = 30.0
MOST_PRUNED = 2000


class SessionWatcher:
    def __init__(self, journal: Journal, config: Config, key: str) -> None:
        self._journal, self._config, self._key = journal, config, key
        self._next_look: dict[str, float] = {}
        self._stay_until = 0.0  # A write that is still unresolved by then is to reach a person.

    @cached_property
    def alerter(self) -> "Alerter":
        from unhang.alerts import Alerter

        return Alerter(self._journal, self._config.alerts, Clock())

    def run(self) -> None:
        give_up = time.monotonic() + LINGER
        while time.monotonic() < give_up:
            time.sleep(ROUND)
            with suppress(JournalError):
                if not self.look():
                    self._prune()
                    break
                give_up = time.monotonic() + LINGER
        if "alerter" in vars(self):
            time.sleep(max(self._stay_until - time.monotonic(), 0))
            self.alerter.flush(TO_DELIVER)

    def look(self) -> bool:
        """One round. False once there is no more to do."""
        with self._journal.reading() as store:
            session = load_session(store, self._key)
        if session is None:
            return False
        now = self._journal.now()
        if session.found_loops or session.unknown:
            self._pass_on()
        if session.run.end or is_alive(session.run.owner) is False or self._is_quiet(session, now):
            return not self._retire(session)
        self._next_look = {call.id: self._next_look.get(call.id, call.started + FIRST_LOOK) for call in session.calls}
        # The latest first: an earlier call that was denied must not take its process.
        for call in reversed(session.calls):
            if call.hints and call.may_run:
                self._follow(call, now)
        if self._stalled_in(session, now):
            self._report_stall()
        return True

    @contextmanager
    def _changing(self) -> Iterator[tuple[Store, Session]]:
        """The session as it is by now: a hook may have changed it since we read it."""
        with self._journal.transaction(LOCK) as store:
            if (session := load_session(store, self._key)) is None:
                raise JournalError("The session is gone.")
            yield store, session
            save_session(store, session, self._journal.now())

    def _follow(self, seen: OpenCall, now: float) -> None:
        has_ended = seen.process is not None and not seen.is_seen_running
        if has_ended and seen.stage is Stage.AWAITED:
            return  # The host is about to say how.
        if not has_ended and now < self._next_look[seen.id]:
            return
        age = now - (seen.seen_at or seen.started)
        self._next_look[seen.id] = now + min(age, 2.0 if seen.asked and not seen.process else LONGEST_BETWEEN_LOOKS)
        process = seen.process
        if has_ended or process is None:
            with self._changing() as (store, session):
                for call in [call for call in session.calls if call.id == seen.id and call.may_run]:
                    if has_ended:
                        note_process_ended(store, session, call, now)
                    session.look_for_process(call, now)
                    process = call.process
        if seen.stage is not Stage.BACKGROUND and (diagnosis := diagnose_command(process)):
            with self._changing() as (store, _):
                if (record := store.call(seen.id)) and record.ended is None:
                    store.save(replace(record, diagnosis=diagnosis, revision=record.revision + 1))

    def _stalled_in(self, session: Session, now: float) -> list[OpenCall]:
        """Waiting for the person is no stall: at a question, or once the turn is over."""
        # A call that we never saw run, and that the model has since gone on from, was denied.
        latest = session.last_call_at - ONE_TURN
        awaited = [
            call for call in session.calls if call.stage is Stage.AWAITED and (call.process or call.started >= latest)
        ]
        if any(call.asked and call.process is None for call in awaited) or (session.is_idle and session.is_attended):
            return []
        calls = [call for call in awaited if call.process is None or call.is_seen_running]
        calls += [call for call in session.calls if call.stage is Stage.OVERDUE and call.is_seen_running]
        # A call that the person had to allow began when it was first seen.
        since = max([session.run.beat, *(call.seen_at or 0 for call in calls if call.asked)])
        is_news = any(not call.stall_is_told for call in calls)
        return calls if is_news and now - since >= self._config.hooks.stall else []

    def _report_stall(self) -> None:
        from unhang.agents import text

        with self._changing() as (store, session):
            calls = self._stalled_in(session, self._journal.now())
            calls.sort(key=lambda call: (call.stage is not Stage.AWAITED, -call.started))
            records = [record for call in calls[:3] if (record := store.call(call.id))]
            for call in calls:
                call.stall_is_told = True
        if records:
            listed = [
                text.OpenCall(each.tool, each.id, each.diagnosis.summary if each.diagnosis else None, named(each))
                for each in records
            ]
            self.alerter.send(text.stalled(session.run, self._config.hooks.stall, listed, len(calls)))

    def _pass_on(self) -> None:
        from unhang.agents import text

        with self._changing() as (store, session):
            loops, session.found_loops = session.found_loops, []
            records, session.unknown = [store.call(call_id) for call_id in session.unknown], []
        for loop in loops:
            alert = text.looping(session.run, loop, refusing=self._config.loops.action == "refuse")
            self.alerter.send(replace(alert, once_for=0.0))  # A loop in a new turn is news, however soon it comes.
        patience = self._config.alerts.unresolved
        for record in filter(None, records):
            # A command that Codex lets run on has not timed out: that is how it runs every long one.
            goes_on = any(call.id == record.id and call.may_run for call in session.calls)
            if record.reason in TIMEOUTS and (HOSTS[session.host].reports_every_end or not goes_on):
                self.alerter.timeout(record)
            if record.unresolved and self._config.alerts.channels and patience < math.inf:
                self.alerter.unknown_write(record)
                self._stay_until = time.monotonic() + patience + ROUND

    def _is_quiet(self, session: Session, now: float) -> bool:
        calls = [call for call in session.calls if call.may_run]
        if any(call.is_seen_running or (call.asked and call.stage is Stage.AWAITED) for call in calls):
            return False
        may_stall = any(not call.stall_is_told for call in calls) and self._config.hooks.stall < math.inf
        return now - session.run.beat > LINGER + (self._config.hooks.stall if may_stall else 0)

    def _retire(self, seen: Session) -> bool:
        """False if a hook has fired since we looked: it counts on us, and has started no other watcher."""
        with self._changing() as (store, session):
            if session.run != seen.run or session.found_loops or session.unknown:
                return False
            if session.run.end is None and is_alive(session.run.owner) is False:
                end_session(store, session, self._journal.now(), "killed")
            session.watcher = None
        return True

    def _prune(self) -> None:
        """Where there are only hooks, no guard does it."""
        now = self._journal.now()
        with self._journal.writing() as store:
            store.prune(now=now, started_before=now - self._config.journal.keep, limit=MOST_PRUNED)


def main(key: str) -> None:
    config = load_config(search_cwd=False)
    with closing(open_journal(config.journal.location, durable=config.journal.durable)) as journal:
        SessionWatcher(journal, config, key).run()


if __name__ == "__main__":
    main(sys.argv[1])
