"""What a hook says to the model, and to the person whom the host asks."""

from unhang.core.durations import format_duration
from unhang.core.record import Record
from unhang.core.redaction import one_line
from unhang.core.status import Reason
from unhang.hooks.repeats import Block

LONGEST_QUOTE = 200
_HOW_IT_ENDED = {
    Reason.DEADLINE: "gave no result in time",
    Reason.TOOL_TIMEOUT: "gave up waiting for an answer",
    Reason.CONNECTION_LOST: "lost its connection",
    Reason.CRASHED: "was killed",
}


def named(record: Record) -> str:
    command = record.args.get("command")
    return f"`{one_line(command, LONGEST_QUOTE)}`" if isinstance(command, str) else one_line(record.tool, LONGEST_QUOTE)


def refusal(block: Block, now: float) -> str:
    earlier = block.earlier
    first = f"unhang: this repeats {named(earlier)}, begun {format_duration(round(max(now - earlier.started, 1)))} ago"
    if block.is_done:
        return f"{first}. That was checked, and was carried out. Ask again only if it is to be done a second time."
    if block.pid:
        state = f"which is still running (pid {block.pid}{_stuck_on(earlier, ', ')})"
        advice = "Wait for it or stop it, and check whether it took effect."
    else:
        state = f"which {_HOW_IT_ENDED.get(earlier.reason or Reason.CANCELLED, 'was not seen to finish')}"
        advice = "Check with a read whether it took effect."
    return (
        f"{first}, {state}. It may have been carried out, and a repeat would do it twice. {advice} {_resolve(earlier)}"
    )


def overdue(record: Record, pid: int | None) -> str | None:
    """None if there is nothing to add to what the host has said."""
    sentences = []
    if pid:
        sentences.append(f"{named(record)} is still running (pid {pid}){_stuck_on(record, ': ')}.")
    elif record.diagnosis:
        sentences.append(f"When last seen, {named(record)} was {_stuck_on(record, '')}.")
    if record.unresolved:
        subject = "It" if sentences else named(record)
        sentences.append(f"{subject} may have been carried out. Check before repeating it. {_resolve(record)}")
    return f"unhang: {' '.join(sentences)}" if sentences else None


def _stuck_on(record: Record, lead: str) -> str:
    return f"{lead}{one_line(record.diagnosis.summary, 2 * LONGEST_QUOTE)}" if record.diagnosis else ""


def _resolve(record: Record) -> str:
    return f"If it did not happen, say so with: unhang resolve {record.id} --not-done"
