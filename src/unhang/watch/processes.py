"""Opens an incident when a process is dead or frozen, and closes it when that is over."""

import secrets
import time
from concurrent.futures import ThreadPoolExecutor

from msgspec.structs import replace

from unhang.agents.record import RunRecord, list_runs, save_run
from unhang.alerts import Alert
from unhang.core.problems import UnhangError
from unhang.diagnosis.outside import diagnose
from unhang.journal import Journal, Store
from unhang.system.owner import is_alive, local_pid
from unhang.watch import text
from unhang.watch.incidents import LOCK, Incident, load_incidents, save_incident
from unhang.watch.suspects import Suspect, find_suspects

SECOND_LOOK = 2.0  # Seconds between suspecting that a process is frozen and believing it.
MOST_ALONE = 5  # New incidents of one round that get their own alert. The rest share one.
TOO_OLD = 7 * 86400.0  # Less than an incident is kept, so the remains of a death are never news twice.
WORTH_SAYING = 86400.0
RECENT_RUNS = 200


def check_processes(journal: Journal, *, trust_silence: bool = True) -> list[Alert]:
    """One round. Gives the alerts of all recent incidents, whether or not they were sent before."""
    with journal.reading() as store:
        incidents = load_incidents(store)
    suspects = find_suspects(journal)
    new = [
        suspect
        for suspect in suspects.values()
        if _is_news(suspect, incidents.get(suspect.owner), journal.now())
        and (trust_silence or suspect.kind == "killed" or suspect.stopped)
    ]
    diagnoses = _look_closer(new)
    if new:
        # Also for the dead: a process may have ended normally between our reading its run and looking for it.
        suspects = find_suspects(journal)
        new = [again for first in new if (again := suspects.get(first.owner)) and again.confirms(first)]
    if new or any(not incident.over for incident in incidents.values()):
        with journal.transaction(LOCK) as store:
            _update(store, incidents, suspects, new, diagnoses, journal.now())
            incidents = load_incidents(store)
    recent = [each for each in incidents.values() if journal.now() - each.changed < WORTH_SAYING]
    return [alert for each in sorted(recent, key=lambda each: (each.changed, each.in_digest)) for alert in each.alerts]


def _is_news(suspect: Suspect, known: Incident | None, now: float) -> bool:
    if known is None:
        return now - suspect.last_promise < TOO_OLD
    if known.kind == "killed":
        return False
    if known.over:
        return suspect.kind != "silent" or suspect.last_promise > known.last_promise
    return (known.kind, suspect.kind) == ("frozen", "killed")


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


def _update(
    store: Store,
    seen: dict[str, Incident],
    suspects: dict[str, Suspect],
    new: list[Suspect],
    diagnoses: dict[str, str],
    now: float,
) -> None:
    # Where another watcher has changed an incident since we read it, its view is as fresh as ours: leave it.
    changed = {owner for owner, incident in load_incidents(store).items() if incident != seen.get(owner)}
    unsettled = [incident for owner, incident in seen.items() if not incident.over and owner not in changed]
    recent_runs = list_runs(store, RECENT_RUNS) if unsettled else []
    for incident in unsettled:
        if alert := _ending(incident, suspects.get(incident.owner), recent_runs):
            said = () if incident.in_digest else (replace(alert, once=f"over:{incident.id}"),)
            save_incident(store, replace(incident, over=True, changed=now, alerts=incident.alerts + said))
    _open(store, [suspect for suspect in new if suspect.owner not in changed], diagnoses, now)


def _ending(incident: Incident, suspect: Suspect | None, recent_runs: list[RunRecord]) -> Alert | None:
    alive = is_alive(incident.owner)
    # Only a watcher that can see a frozen process can tell that it has thawed.
    if suspect is None and (incident.kind == "silent" or (incident.kind == "frozen" and alive is not None)):
        return text.thawed(incident, exited=alive is False)
    if incident.kind == "killed" or (incident.kind == "silent" and not alive):
        for run in recent_runs:
            if run.agent in incident.agents and run.owner != incident.owner and run.started > incident.last_active:
                return text.restarted(incident, run.owner)
    return None


def _open(store: Store, suspects: list[Suspect], diagnoses: dict[str, str], now: float) -> None:
    rest = suspects[MOST_ALONE:]
    digest = replace(text.digest(rest), once=f"digest:{secrets.token_hex(8)}") if rest else None
    for index, suspect in enumerate(suspects):
        name, in_digest = secrets.token_hex(8), index >= MOST_ALONE
        alone = replace(text.opened(suspect, diagnoses.get(suspect.owner), now), once=f"open:{name}")
        incident = Incident(
            id=name,
            owner=suspect.owner,
            kind=suspect.kind,
            subject=text.subject_of(suspect),
            agents=text.agents_of(suspect),
            last_active=suspect.last_active,
            last_promise=suspect.last_promise,
            changed=now,
            alerts=(digest if digest and in_digest else alone,),
            in_digest=in_digest,
        )
        save_incident(store, incident)
        for run in suspect.runs if suspect.kind == "killed" else ():
            save_run(store, replace(run, ended=now, end="killed", reports_by=None), now)
