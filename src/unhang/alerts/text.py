"""The words of an alert."""

from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from unhang.alerts.model import Alert
from unhang.alerts.rules import Finding
from unhang.alerts.state import key_of
from unhang.core.durations import format_duration
from unhang.core.record import Record
from unhang.core.redaction import one_line, printable, redact_text
from unhang.core.status import Effect, Reason
from unhang.system.owner import host_of

MAX_TITLE = 200
MAX_MESSAGE = 3000
MAX_NAME = 120
MAX_DETAIL = 300
MAX_ARGUMENTS = 1000
TOOLS_IN_DIGEST = 20
WRITES_IN_DIGEST = 12


def clean(alert: Alert) -> Alert:
    """The alert as it may be stored and shown, whoever wrote it."""
    message = "\n".join(map(printable, redact_text(alert.message, MAX_MESSAGE).split("\n")))
    return replace(
        alert,
        title=one_line(alert.title, MAX_TITLE),
        message=message[:MAX_MESSAGE],
        priority=min(max(alert.priority, 0), 10),
        once=alert.once and key_of(alert.once),
        tool=alert.tool and shown(alert.tool),
    )


def shown(name: str) -> str:
    return one_line(name, MAX_NAME)


def hanging_tool(finding: Finding, last: Record) -> Alert:
    tool, times = shown(last.tool), _timeouts(finding.count)
    budget = "off" if last.budget is None else format_duration(last.budget)
    since = ", since the last alert" if finding.waited else ""
    lines = [f"{tool} (budget {budget}) had {times} in {format_duration(finding.span)}{since}.", *_about(last)]
    if finding.cooldown:
        lines.append(f"Further alerts for this tool wait {format_duration(finding.cooldown)}.")
    title = f"Tool {tool} is {'still ' if finding.waited else ''}hanging ({times})"
    return Alert("hanging_tool", title, "\n".join(lines), tool=last.tool, count=finding.count)


def _about(call: Record) -> list[str]:
    lines = []
    if call.diagnosis:
        lines.append(f"Diagnosis: {one_line(call.diagnosis.summary or call.diagnosis.verdict, MAX_DETAIL)}")
    if call.reason is Reason.TOOL_TIMEOUT:
        lines.append(f"The tool reported the timeout itself: {one_line(call.error or 'no detail', MAX_DETAIL)}")
    elif call.error:  # Such as whether its MCP server still answers.
        lines.append(one_line(call.error, MAX_DETAIL))
    if call.effect is Effect.WRITE and call.diagnosis and (call.diagnosis.waiting_on or "").startswith("socket"):
        lines.append("A hung write keeps its connection, unless you set cut for this tool.")
    lines.append(f"Last arguments: {one_line(msgspec.json.encode(call.args).decode(), MAX_ARGUMENTS)}")
    scope = None if call.scope == "default" else call.scope
    caller = {"agent": call.agent, "run": call.run, "step": call.step, "scope": scope, "host": host_of(call.owner)}
    lines.append("Called by: " + ", ".join(f"{part} {shown(name)}" for part, name in caller.items() if name))
    doubt = "That call may have been carried out. " if call.unresolved else ""
    lines.append(f"{doubt}See: unhang show {call.id}")
    return lines


def digest(counts: dict[str, int]) -> Alert:
    worst_first = sorted(counts.items(), key=lambda item: (-item[1], item[0]))
    lines = [f"- {shown(tool)} had {_timeouts(count)}" for tool, count in worst_first[:TOOLS_IN_DIGEST]]
    if rest := worst_first[TOOLS_IN_DIGEST:]:
        lines.append(f"- {len(rest)} more had {_timeouts(sum(count for _, count in rest))}")
    total = sum(counts.values())
    tools = "1 more tool is" if len(counts) == 1 else f"{len(counts)} tools are"
    advice = "Many tools hang together, so look for what they share: a network, a server, a database, this host."
    message = "\n".join([advice, *lines, "See: unhang calls --status unknown"])
    return Alert("digest", f"{tools} hanging ({_timeouts(total)})", message, count=total)


def unresolved(writes: Sequence[Record], now: float) -> Alert:
    """Without arguments: a write whose process died may be another project's, on the same journal."""
    oldest_first = sorted(writes, key=lambda write: write.started)
    lines = [
        f"- {write.id} {shown(write.tool)}, started {format_duration(round(now - write.started))} ago ({write.reason})"
        for write in oldest_first[:WRITES_IN_DIGEST]
    ]
    if rest := oldest_first[WRITES_IN_DIGEST:]:
        lines.append(f"- and {len(rest)} more")
    tools = {write.tool for write in writes}
    tool = tools.pop() if len(tools) == 1 else None
    subject, verb = ("1 write", "is") if len(writes) == 1 else (f"{len(writes)} writes", "are")
    title = f"{subject}{f' of {shown(tool)}' if tool else ''} {verb} unresolved"
    advice = "Check whether each was carried out, then run: unhang resolve ID --done | --not-done"
    message = "\n".join([advice, *lines, "See: unhang calls --unresolved"])
    return Alert("unresolved", title, message, tool=tool, count=len(writes))


def _timeouts(count: int) -> str:
    return "1 timeout" if count == 1 else f"{count} timeouts"
