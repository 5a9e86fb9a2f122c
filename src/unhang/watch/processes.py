"""Opens an incident when a process is dead or frozen, and closes it when that is over."""

import time
from concurrent.futures import ThreadPoolExecutor

from msgspec.structs import replace

from unhang.agents.record import RunRecord, list_runs, to_document
from unhang.alerts import Alert
from unhang.alerts.state import key_of
from unhang.core.problems import JournalError, UnhangError
from unhang.core.status import Status
from unhang.diagnosis.outside import diagnose
from unhang.journal import Journal, Store
from unhang.system.owner import is_alive, local_pid
from unhang.watch import text
from unhang.watch.incidents import LOCK, Incident, load_incidents, save_incident
from unhang.watch.suspects import Suspect, find_suspects, is_unanswered

SECOND_LOOK = 2.0  # Seconds between suspecting that a process is frozen and believing it.
MOST_ALONE = 5  # New incidents of one round that get their own alert. The rest share one.
TOO_OLD = 7 * 86400.0  # Less than an incident is kept, so the remains of a death are never news twice.
WORTH_SAYING = 86400.0
RECENT_RUNS = 200
LOCK_WAIT = 2.0
# After the journal was locked or away, or this machine slept, every process is behind with its reports.
CATCH_UP = 60.0
CLOCK_JUMP = 5.0


class ProcessWatch:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        # A process can freeze while it holds the journal's lock, and that is no time to keep quiet.
        self._unsaved: dict[str, Incident] = {}
        self._clock_offset: float | None = None
        self._trust_silence_from = 0.0

    def check(self) -> list[Alert]:
        """One round. Gives the alerts of all recent incidents, whether or not they were sent before."""
        try:
            incidents = self._update()
        except JournalError:
            self._distrust_silence()
            raise
        recent = [each for each in incidents.values() if self._journal.now() - each.changed < WORTH_SAYING]
        recent.sort(key=lambda each: (each.changed, each.in_digest))
        return [alert for incident in recent for alert in incident.alerts]

    def _update(self) -> dict[str, Incident]:
        with self._journal.reading() as store:
            stored = load_incidents(store)
        self._notice_clock_jump()  # Not before contact: the step from a guess to the journal's time is no jump.
        incidents = stored | self._unsaved
        suspects, now = find_suspects(self._journal), self._journal.now()
        new = [suspect for suspect in suspects.values() if _is_news(suspect, incidents.get(suspect.owner), now)]
        diagnoses = _look_closer(new)
        if new:
            self._try_the_lock()
            # Also for the dead: a process may have ended normally between our reading its run and looking for it.
            suspects, now = find_suspects(self._journal), self._journal.now()
            new = [again for first in new if (again := suspects.get(first.owner)) and again.confirms(first)]
        if time.monotonic() < self._trust_silence_from:
            new = [suspect for suspect in new if _is_plain_to_see(suspect, diagnoses.get(suspect.owner, ""))]
        with self._journal.reading() as store:
            self._unsaved |= _closed(store, incidents, suspects, now) | _opened(new, incidents, diagnoses, now)
        if not self._unsaved:
            return incidents
        # Not only the new: an earlier round may have failed to write.
        dead = [owner for owner, incident in self._unsaved.items() if incident.kind == "killed" and owner in suspects]
        return self._commit(stored, [run for owner in dead for run in suspects[owner].runs])

    def _commit(self, seen: dict[str, Incident], dead: list[RunRecord]) -> dict[str, Incident]:
        now = self._journal.now()
        try:
            with self._journal.transaction(LOCK, LOCK_WAIT) as store:
                stored = load_incidents(store)
                for owner, incident in self._unsaved.items():
                    if stored.get(owner) == seen.get(owner):  # Otherwise another watcher has had a later look.
                        save_incident(store, incident)
                        stored[owner] = incident
                for run in dead:
                    store.put(to_document(replace(run, ended=now, end="killed", reports_by=None), now))
        except JournalError:
            self._distrust_silence()
            return seen | self._unsaved
        self._unsaved = {}
        return stored

    def _try_the_lock(self) -> None:
        """If we cannot write, nobody else could have."""
        try:
            with self._journal.transaction(LOCK, LOCK_WAIT):
                pass
        except JournalError:
            self._distrust_silence()

    def _notice_clock_jump(self) -> None:
        offset = self._journal.now() - time.monotonic()
        if self._clock_offset is not None and abs(offset - self._clock_offset) > CLOCK_JUMP:
            self._distrust_silence()
        self._clock_offset = offset

    def _distrust_silence(self) -> None:
        self._trust_silence_from = time.monotonic() + CATCH_UP


def _is_news(suspect: Suspect, known: Incident | None, now: float) -> bool:
    if known is None:
        return now - suspect.last_promise < TOO_OLD
    if known.kind == "killed":
        return False
    if known.over:
        return suspect.kind != "silent" or suspect.last_promise > known.last_promise
    return (known.kind, suspect.kind) == ("frozen", "killed")


def _is_plain_to_see(suspect: Suspect, diagnosis: str) -> bool:
    return suspect.kind == "killed" or suspect.stopped or "holding the GIL" in diagnosis


def _look_closer(suspects: list[Suspect]) -> dict[str, str]:
    """Diagnoses the frozen, which also gives one that was merely slow the time to speak up."""
    if all(suspect.kind == "killed" for suspect in suspects):
        return {}
    owners = [suspect.owner for suspect in suspects if suspect.kind == "frozen"][:MOST_ALONE]
    with ThreadPoolExecutor(MOST_ALONE) as pool:
        summaries = pool.map(_diagnosis, owners)
        time.sleep(SECOND_LOOK)
        return dict(zip(owners, summaries, strict=True))


def _diagnosis(owner: str) -> str:
    try:
        return diagnose(local_pid(owner) or 0, SECOND_LOOK / 2).summary
    except UnhangError as error:
        return f"none. {error}"


def _opened(
    suspects: list[Suspect], known: dict[str, Incident], diagnoses: dict[str, str], now: float
) -> dict[str, Incident]:
    # Two watchers that see the same thing give it the same name.
    names = [key_of(each.owner, known[each.owner].id if each.owner in known else "") for each in suspects]
    digest = replace(text.digest(suspects[MOST_ALONE:]), once=f"digest:{key_of(*names)}")
    incidents = {}
    for index, (suspect, name) in enumerate(zip(suspects, names, strict=True)):
        alone = replace(text.opened(suspect, diagnoses.get(suspect.owner), now), once=f"open:{name}")
        incidents[suspect.owner] = Incident(
            id=name,
            owner=suspect.owner,
            kind=suspect.kind,
            subject=text.subject_of(suspect),
            agents=text.agents_of(suspect),
            overdue_call=suspect.overdue_call,
            last_active=suspect.last_active,
            last_promise=suspect.last_promise,
            changed=now,
            alerts=(alone if index < MOST_ALONE else digest,),
            in_digest=index >= MOST_ALONE,
        )
    return incidents


def _closed(
    store: Store, incidents: dict[str, Incident], suspects: dict[str, Suspect], now: float
) -> dict[str, Incident]:
    unsettled = [incident for incident in incidents.values() if not incident.over]
    recent_runs = list_runs(store, RECENT_RUNS) if unsettled else []
    closed = {}
    for incident in unsettled:
        call = store.call(incident.overdue_call) if incident.overdue_call else None
        written_off = call is not None and call.status is Status.UNKNOWN and is_unanswered(call)
        if alert := _ending(incident, recent_runs, reports=incident.owner not in suspects and not written_off):
            said = () if incident.in_digest else (replace(alert, once=f"over:{incident.id}"),)
            closed[incident.owner] = replace(incident, over=True, changed=now, alerts=incident.alerts + said)
    return closed


def _ending(incident: Incident, recent_runs: list[RunRecord], *, reports: bool) -> Alert | None:
    alive = is_alive(incident.owner)
    # Only a watcher that can see a frozen process can tell that it has thawed.
    if reports and (incident.kind == "silent" or (incident.kind == "frozen" and alive is not None)):
        return text.thawed(incident, exited=alive is False)
    if incident.kind == "killed" or (incident.kind == "silent" and not alive):
        for run in recent_runs:
            if run.agent in incident.agents and run.started > incident.last_active and _is_well(run, incident):
                return text.restarted(incident, run.owner)
    return None


def _is_well(run: RunRecord, incident: Incident) -> bool:
    """In a crash loop the next run is killed too, and that is no recovery."""
    if run.owner == incident.owner or run.end == "killed":
        return False
    return run.ended is not None or is_alive(run.owner) is not False
