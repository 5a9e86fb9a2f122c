"""A call as a row of a list. Room is short, so what tells it from the other calls of its tool comes first."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from os.path import commonprefix
from typing import Any

import msgspec

from unhang.core.record import Record
from unhang.telemetry.state import JournalView

MOST_PREVIEWED, LONGEST_PREVIEW = 8, 200  # Arguments in a row, and characters of each.
_CONTEXT = 16  # Characters kept at each end of a long start that values share.

Json = dict[str, Any]

_FIELDS = (
    *("id", "tool", "status", "reason", "late", "resolution", "started", "elapsed", "budget", "deadline"),
    *("agent", "run", "step", "would_refuse", "cut_at"),
)


def rows(records: Sequence[Record], view: JournalView) -> list[Json]:
    by_tool = defaultdict(list)
    for record in records:
        by_tool[record.tool].append(record)
    arguments = {call_id: shown for calls in by_tool.values() for call_id, shown in _arguments(calls).items()}
    return [_row(record, view) | arguments[record.id] for record in records]


def as_text(value: object) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def _row(record: Record, view: JournalView) -> Json:
    is_abandoned = view.is_abandoned(record)
    return {name: getattr(record, name) for name in _FIELDS} | {
        "why": record.diagnosis.summary if record.diagnosis else record.error and _shortened(record.error),
        "abandoned": is_abandoned,
        "goes_on": is_abandoned and record.goes_on,
    }


def _arguments(calls: Sequence[Record]) -> dict[str, Json]:
    """By id, for calls of one tool. The first `differing` of a call's `args` are not the same in all."""
    texts = {call.id: {name: as_text(value) for name, value in call.args.items()} for call in calls}
    values: dict[str, list[str]] = defaultdict(list)
    for arguments in texts.values():
        for name, text in arguments.items():
            values[name].append(text)
    previews = {name: _previews(set(given)) for name, given in values.items()}
    variety = {name: len(previews[name]) + (len(given) < len(calls)) for name, given in values.items()}

    def shown(arguments: dict[str, str]) -> Json:
        names = sorted(arguments, key=lambda name: -variety[name])[:MOST_PREVIEWED]
        return {
            "args": [[name, previews[name][arguments[name]]] for name in names],
            "differing": sum(variety[name] > 1 for name in names),
            "more_args": len(arguments) - len(names),
        }

    return {call_id: shown(arguments) for call_id, arguments in texts.items()}


def _previews(texts: set[str]) -> dict[str, str]:
    """Each skips to where it parts from the text that is most like it."""
    shared = dict.fromkeys(texts, 0)
    for pair in pairwise(sorted(texts)):
        length = len(commonprefix(pair))  # noqa: RUF071 (these are no paths)
        shared |= {text: max(shared[text], length) for text in pair}
    return {
        text: _shortened(f"{text[:_CONTEXT]}…{text[length - _CONTEXT :]}" if length > 3 * _CONTEXT else text)
        for text, length in shared.items()
    }


def _shortened(text: str) -> str:
    return text if len(text) <= LONGEST_PREVIEW else text[: LONGEST_PREVIEW - 1] + "…"
