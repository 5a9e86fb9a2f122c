"""The words of the watcher's alerts."""

from collections import Counter
from collections.abc import Sequence

from unhang.agents.text import describe_run
from unhang.alerts import Alert
from unhang.alerts.text import MAX_DETAIL, shown
from unhang.core.durations import format_duration
from unhang.core.record import Record
from unhang.core.redaction import one_line
from unhang.system.owner import host_of
from unhang.watch.incidents import Incident
from unhang.watch.suspects import Suspect

MOST_LISTED = 5
RECOVERED_PRIORITY = 4


def agents_of(suspect: Suspect) -> tuple[str, ...]:
    names = [run.agent for run in suspect.runs] + [call.agent for call in suspect.calls]
    return tuple(dict.fromkeys(name for name in names if name))[:MOST_LISTED]


def subject_of(suspect: Suspect) -> str:
    agents = agents_of(suspect)
    return f"Agent {shown(agents[0])}" if len(agents) == 1 else _process(suspect.owner)


def opened(suspect: Suspect, diagnosis: str | None, now: float) -> Alert:
    process = _process(suspect.owner)
    silence = format_duration(now - min((moment for _, moment in suspect.missed), default=now))
    if suspect.kind == "killed":
        state = "was killed"
        lines = [f"{process} is gone and never shut down: a signal, a crash or the out-of-memory killer ended it."]
    elif suspect.kind == "silent":
        state = "has gone silent"
        lines = [f"{process} should have reported {silence} ago. It is dead or frozen, or cannot reach the journal."]
    elif suspect.stopped:
        state = "is frozen: its process is stopped"
        lines = [
            f"{process} keeps no deadline until it goes on. If no debugger holds it: kill -CONT {_pid(suspect.owner)}"
        ]
    else:
        state = "is frozen"
        lines = [
            f"{process} should have reported {silence} ago, and keeps no deadline. "
            'If a tool holds the GIL, give that tool isolation="process".'
        ]
    if diagnosis:
        lines.append(f"Diagnosis: {one_line(diagnosis, MAX_DETAIL)}")
    lines += _some([f"Under way: {describe_run(run)}" for run in suspect.runs], "runs")
    lines += _some([_call(call) for call in suspect.calls], "calls")
    return Alert(suspect.kind, f"{subject_of(suspect)} {state}", "\n".join(lines))


def digest(suspects: Sequence[Suspect]) -> Alert:
    kinds = Counter(suspect.kind for suspect in suspects)
    lines = _some([f"{subject_of(each)} ({host_of(each.owner)}): {each.kind}" for each in suspects], "processes")
    counts = ", ".join(f"{count} {kind}" for kind, count in kinds.items())
    advice = "Many went together, so look for what they share: a host, its memory, a deployment."
    return Alert("digest", f"More processes are in trouble: {counts}", "\n".join([advice, *lines]))


def thawed(incident: Incident, *, exited: bool) -> Alert:
    what = "went on, and has since ended normally" if exited else "is reporting again"
    return _over(f"{incident.subject} is no longer {incident.kind}", f"{_process(incident.owner)} {what}.")


def restarted(incident: Incident, new_owner: str) -> Alert:
    message = f"{_process(new_owner)} has started a run since process {_pid(incident.owner)} was lost."
    return _over(f"{incident.subject} is running again", message)


def _over(title: str, message: str) -> Alert:
    return Alert("recovered", title, f"{message} The incident is over.", RECOVERED_PRIORITY)


def _call(call: Record) -> str:
    doubt = " It may have been carried out." if call.identity else ""
    return f"In flight: {shown(call.tool)}.{doubt} See: unhang show {call.id}"


def _some(lines: list[str], what: str) -> list[str]:
    rest = len(lines) - MOST_LISTED
    return lines if rest <= 0 else [*lines[:MOST_LISTED], f"And {rest} more {what}."]


def _process(owner: str) -> str:
    return f"Process {_pid(owner)} on {shown(host_of(owner))}"


def _pid(owner: str) -> str:
    return owner.rsplit("|", 2)[1]
