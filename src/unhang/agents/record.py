"""A run, as the journal keeps it. The watcher and the web page read these."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Literal

import msgspec
from msgspec import Struct

from unhang.journal import Document, Store

KEEP = 7 * 86400.0
MOST_LIVE = 10_000

# Runs that are under way have a kind of their own, so the watcher never reads the many that are over.
_LIVE, _OTHER = "run.live", "run"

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


def save_run(store: Store, run: RunRecord, now: float) -> None:
    live = run.reports_by is not None
    store.put(Document(_LIVE if live else _OTHER, run.id, msgspec.json.encode(run).decode(), now, now + KEEP))
    if run.ended is not None:
        store.delete(_LIVE, run.id)


def live_runs(store: Store) -> list[RunRecord]:
    """The runs that promised to report again."""
    return list(_read(store, _LIVE, MOST_LIVE))


def list_runs(store: Store, limit: int = 100) -> list[RunRecord]:
    """Those with the latest step or call first."""
    runs = [*_read(store, _LIVE, limit), *_read(store, _OTHER, limit)]
    return sorted(runs, key=lambda run: -run.beat)[:limit]


def _read(store: Store, kind: str, limit: int) -> Iterator[RunRecord]:
    for document in store.documents(kind, limit=limit):
        with suppress(msgspec.MsgspecError):  # One damaged run must not blind the watcher to the others.
            yield msgspec.json.decode(document.body, type=RunRecord)
