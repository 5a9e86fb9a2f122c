"""The words of the alerts about a run."""

from collections.abc import Sequence
from typing import NamedTuple

from unhang.agents.loop_rules import ONE_ALERT_FOR, Finding
from unhang.agents.record import RunRecord
from unhang.alerts import Alert
from unhang.alerts.text import MAX_DETAIL, shown
from unhang.core.durations import format_duration
from unhang.core.redaction import one_line
from unhang.system.owner import host_of

LIMIT_PRIORITY = 9


class OpenCall(NamedTuple):
    tool: str
    id: str
    diagnosis: str | None
    what: str | None = None  # If the tool's name says too little.


def describe_run(run: RunRecord) -> str:
    parts = {"agent": run.agent, "run": run.run, "step": run.steps[-1].name if run.steps else None}
    return ", ".join(f"{part} {shown(name)}" for part, name in parts.items() if name)


def looping(run: RunRecord, loop: Finding, *, refusing: bool) -> Alert:
    done = "Further calls of this loop are refused." if refusing else "Its calls still run, with a note for the model."
    lines = [f"Its tools answer, but it repeats itself and learns nothing new: {loop.summary}", done, _where(run)]
    title = f"{_agent(run)} is in a loop"
    return Alert("loop", title, "\n".join(lines), once=loop_incident(run), once_for=ONE_ALERT_FOR, tool=loop.tools[-1])


def loop_incident(run: RunRecord) -> str:
    """The `once` of its loop alerts. A sub-agent has the key of the run around it."""
    return f"loop:{run.run_key}:{run.agent}"


def stalled(run: RunRecord, stall: float, calls: Sequence[OpenCall], call_count: int) -> Alert:
    silence = f"It has had no step or call for {format_duration(stall)}."
    if not calls:
        message = f"{silence} No tool is in flight, so the model or the harness is stuck.\n{_where(run)}"
        return Alert("stall", f"{_agent(run)} has stalled in the model or the harness", message)
    lines = [silence]
    for call in calls:
        diagnosis = one_line(call.diagnosis or "no diagnosis could be made", MAX_DETAIL)
        lines.append(f"{call.what or shown(call.tool)} is in flight: {diagnosis}. See: unhang show {call.id}")
    if call_count > len(calls):
        lines.append(f"{call_count - len(calls)} more calls are in flight.")
    title = f"{_agent(run)} has stalled in tool {shown(calls[0].tool)}"
    return Alert("stall", title, "\n".join([*lines, _where(run)]), tool=calls[0].tool)


def over_limit(run: RunRecord, limit: float, *, cancelled: bool) -> Alert:
    span = format_duration(limit)
    done = "so its open calls were cancelled and new ones are refused" if cancelled else "and has not been stopped"
    message = f"It has been at work for more than {span}, {done}.\n{_where(run)}"
    return Alert("limit", f"{_agent(run)} has passed its limit of {span}", message, LIMIT_PRIORITY)


def _agent(run: RunRecord) -> str:
    return f"Agent {shown(run.agent or '')}"


def _where(run: RunRecord) -> str:
    return f"Where: {describe_run(run)}, host {shown(host_of(run.owner))}"
