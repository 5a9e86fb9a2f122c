"""A run, as the journal keeps it. The watcher and the web page read these."""

import os
import sys
from typing import Literal

import msgspec
from msgspec import Struct

from unhang.journal import Document, Store
from unhang.journal.search import documents_holding

KEEP = 7 * 86400.0
MOST_LIVE = 10_000  # Open runs that are read at once. The watcher does not see the rest in that round.
MOST_STEPS = 100  # The latest of a run are kept.
_KIND = "run"

End = Literal["finished", "failed", "cancelled", "killed"]


class Step(Struct, frozen=True, array_like=True):
    name: str
    started: float


class RunRecord(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """One `guard.agent` block, proxy session or run of a framework. Its calls have the same `owner` and `run_key`.

    Text is redacted, and moments are by the journal's clock. It must load for ever: give a new field a default.
    """

    id: str
    agent: str | None
    run: str | None
    run_key: str
    owner: str
    started: float
    beat: float  # The last step or call.
    steps: tuple[Step, ...] = ()  # The latest ones, oldest first.
    step_count: int = 0
    ended: float | None = None
    end: End | None = None
    # The owner will write again by this moment. None once it has ended, and if its end cannot be seen.
    reports_by: float | None = None


def begin_run(agent: str | None, run: str | None, key: str, owner: str, now: float) -> RunRecord:
    return RunRecord(id=os.urandom(8).hex(), agent=agent, run=run, run_key=key, owner=owner, started=now, beat=now)


def to_document(run: RunRecord, now: float) -> Document:
    return Document(_KIND, run.id, msgspec.json.encode(run).decode(), now, now + KEEP, due=run.reports_by)


def live_runs(store: Store) -> list[RunRecord]:
    """The runs that promised to report again, the most overdue first."""
    return _decode(store.documents(_KIND, due_by=sys.float_info.max, limit=MOST_LIVE))


def list_runs(store: Store, limit: int = 100) -> list[RunRecord]:
    """The last ones written, those with the latest step or call first."""
    return sorted(_decode(store.documents(_KIND, limit=limit)), key=lambda run: -run.beat)


def find_run(store: Store, run_id: str) -> RunRecord | None:
    document = store.get(_KIND, run_id)
    return document.read(RunRecord) if document else None


def entries_of(store: Store, run: RunRecord, limit: int) -> list[RunRecord]:
    """Each time that the same agent entered the same run, latest first. It reads through all runs."""
    found = _decode(documents_holding(store, _KIND, run.run_key, limit))
    same = (each for each in found if (each.agent, each.run, each.run_key) == (run.agent, run.run, run.run_key))
    return sorted(same, key=lambda each: -each.beat)


def _decode(documents: list[Document]) -> list[RunRecord]:
    return [run for document in documents if (run := document.read(RunRecord))]


def has_ended(store: Store, run_key: str) -> bool:
    """Whether that run is among the latest, and over."""
    ends = [run.ended for run in list_runs(store, MOST_LIVE // 10) if run.run_key == run_key]
    return bool(ends) and None not in ends
