"""Histories as a Markdown table, and violations as the story of their operation."""

from collections import Counter

from benchmarks.crash.checker import PROPERTIES, check, title

MOST_TOLD = 5


def table(histories):
    columns = [_figures(history) for history in histories.values()]
    names = sorted({name for column in columns for name in column}, key=lambda name: name[0])
    rows = [["", *histories], ["---"] * (len(histories) + 1)]
    rows += [[name[1], *(column.get(name, "–") for column in columns)] for name in names]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _figures(history):
    """By (rank, label). The rank puts the rows in order."""
    answers = Counter(_word(attempt.answer) for attempt in history.attempts)
    heard = [attempt.lateness for attempt in history.attempts if attempt.answer.status not in ("killed", "hung")]
    violations = check(history)
    counts = {((0, 0), "calls"): len(history.attempts), ((0, 1), "effects"): len(history.effects)}
    counts |= {((1, word), word): count for word, count in answers.items()}
    counts |= {((2, event), event): count for event, count in history.events.items()}
    for rank, name in enumerate(map(title, PROPERTIES)):
        counts[(4, rank), f"**violations: {name}**"] = len(violations.get(name, ()))
    latest = {((3, 0), "the latest caller, past its deadline"): f"{max(heard):.2f} s"}
    return {name: f"{count:,}" for name, count in counts.items()} | latest


def _word(answer):
    if answer.status == "cancelled" or answer.reason == "cancelled":
        return "caller cancelled"
    if answer.status in ("killed", "hung", "raised"):
        return f"caller {answer.status}"
    return f"told `{answer.status}`" + (f"/`{answer.reason}`" if answer.reason else "")


def stories(history):
    lines = []
    for name, violations in check(history).items():
        lines.append(f"Not true: {name} ({len(violations)} times)")
        for operation, sentence in violations[:MOST_TOLD]:
            attempts = [attempt for attempt in history.attempts if attempt.call.operation == operation]
            lines.append(f"  operation {operation}, of the tool {attempts[0].call.tool}: {sentence}")
            lines += [f"    {_tell(attempt, history.records)}" for attempt in attempts[-12:]]
    return "\n".join(lines + history.complaints[:30])


def _tell(attempt, records):
    call, answer = attempt.call, attempt.answer
    caller = f"{call.style} on {attempt.node}" + (", in a named run" if call.named_run else "")
    ending = f"{_word(answer)}, journal {records.get(call.number, [])}"
    return (
        f"{answer.began:.3f} to {answer.ended:.3f} call {call.number} ({caller}): {ending}; {call.fate}, {call.cancel}"
    )
