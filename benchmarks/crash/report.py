"""What came of a run: its figures as a Markdown table, and each violation as the story of its operation."""

from collections import Counter, defaultdict

from benchmarks.crash.checker import PROPERTIES, check, title

MOST_TOLD = 5


class Report:
    """It takes a history part by part, and keeps only counts and a few stories."""

    def __init__(self):
        self.answers = Counter()
        self.effects = 0
        self.latest = float("-inf")
        self.violations = Counter()
        self.events = Counter()  # Faults, and what clients did about them.
        self.complaints = []  # Lines on the stderr of a node, other than unhang's own warnings.
        self._stories = defaultdict(list)

    @property
    def calls(self):
        return self.answers.total()

    def add(self, history):
        self.answers.update(_word(attempt.answer) for attempt in history.attempts)
        self.effects += len(history.effects)
        heard = (each.lateness for each in history.attempts if each.answer.status not in ("killed", "hung"))
        self.latest = max([self.latest, *heard])
        for name, violations in check(history).items():
            self.violations[name] += len(violations)
            stories = self._stories[name]
            stories += [_story(history, *violation) for violation in violations[: MOST_TOLD - len(stories)]]

    def stories(self):
        lines = []
        for name, count in self.violations.items():
            lines += [f"Not true: {name} ({count} times)", *self._stories[name]]
        return "\n".join(lines + self.complaints[:30])

    def figures(self):
        """By (rank, label). The rank puts the rows in order."""
        counts = {((0, 0), "calls"): self.calls, ((0, 1), "effects"): self.effects}
        counts |= {((1, word), word): count for word, count in self.answers.items()}
        counts |= {((2, event), event): count for event, count in self.events.items()}
        for rank, name in enumerate(map(title, PROPERTIES)):
            counts[(4, rank), f"**violations: {name}**"] = self.violations[name]
        latest = {((3, 0), "the latest caller, past its deadline"): f"{self.latest:.2f} s"}
        return {name: f"{count:,}" for name, count in counts.items()} | latest


def table(reports):
    columns = [report.figures() for report in reports.values()]
    names = sorted({name for column in columns for name in column}, key=lambda name: name[0])
    rows = [["", *reports], ["---"] * (len(reports) + 1)]
    rows += [[name[1], *(column.get(name, "–") for column in columns)] for name in names]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _word(answer):
    if answer.status == "cancelled" or answer.reason == "cancelled":
        return "caller cancelled"
    if answer.status in ("killed", "hung", "raised"):
        return f"caller {answer.status}"
    return f"told `{answer.status}`" + (f"/`{answer.reason}`" if answer.reason else "")


def _story(history, operation, sentence):
    attempts = [attempt for attempt in history.attempts if attempt.call.operation == operation]
    statuses = history.statuses()
    heading = f"  operation {operation}, of the tool {attempts[0].call.tool}: {sentence}"
    return "\n".join([heading, *(f"    {_tell(attempt, statuses)}" for attempt in attempts[-12:])])


def _tell(attempt, statuses):
    call, answer = attempt.call, attempt.answer
    caller = f"{call.style} on {attempt.node}" + (", in a named run" if call.named_run else "")
    ending = f"{_word(answer)}, journal {statuses[call.number]}"
    return (
        f"{answer.began:.3f} to {answer.ended:.3f} call {call.number} ({caller}): {ending}; {call.fate}, {call.cancel}"
    )
