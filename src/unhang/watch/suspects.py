"""Which processes look dead or frozen, going by what they left in the journal.

Only a process with a call or a `guard.agent` block open is seen: not an idle proxy, nor a framework's run between two
calls. One that exits while the journal is down cannot record that, and is later taken for killed.
"""

from collections import defaultdict
from typing import Literal

import psutil
from msgspec import Struct

from unhang.agents.record import RunRecord, live_runs
from unhang.core.record import Record
from unhang.core.status import Reason, Status
from unhang.journal import Journal, Query
from unhang.system.owner import is_alive, local_pid

MOST_CALLS = 10_000  # Running calls that one round reads. The rest are not watched in that round.
RECENT_UNKNOWN = 200
# A process that cannot be seen gets this long past what it promised, since its silence may be the network's.
FAR_SLACK = 20.0

Kind = Literal["killed", "frozen", "silent"]


class Suspect(Struct, frozen=True):
    owner: str
    kind: Kind
    runs: list[RunRecord]  # Those under way.
    calls: list[Record]  # Those running, the overdue ones first.
    stopped: bool
    missed: frozenset[tuple[str, float]]  # Each call or run that is past a moment it promised, and that moment.

    @property
    def overdue_call(self) -> str | None:
        missed = dict(self.missed)
        return next((call.id for call in self.calls if call.id in missed), None)

    @property
    def last_active(self) -> float:
        return max([run.beat for run in self.runs] + [call.started for call in self.calls])

    @property
    def last_promise(self) -> float:
        return max(
            [run.reports_by or run.beat for run in self.runs] + [call.deadline or call.started for call in self.calls]
        )

    def confirms(self, earlier: "Suspect") -> bool:
        """A busy process always has some call just past its deadline. A frozen one keeps the same call there."""
        lasting = self.kind == "killed" or (self.stopped and earlier.stopped) or bool(self.missed & earlier.missed)
        return self.kind == earlier.kind and lasting


def find_suspects(journal: Journal) -> dict[str, Suspect]:
    runs: dict[str, list[RunRecord]] = defaultdict(list)
    calls: dict[str, list[Record]] = defaultdict(list)
    with journal.reading() as store:
        now = journal.now()  # After contact, or it is a guess; and before the reads, or a report in time may look late.
        for run in live_runs(store):
            runs[run.owner].append(run)
        running = store.calls(Query(status=Status.RUNNING, limit=MOST_CALLS))
        unknown = store.calls(Query(status=Status.UNKNOWN, limit=RECENT_UNKNOWN))
        for call in filter(is_unanswered, running + unknown):
            if not call.in_worker:  # The call that it is nested in reports on the worker, and may well have killed it.
                calls[call.owner].append(call)
    judged = (_judge(owner, runs[owner], calls[owner], now) for owner in sorted({*runs, *calls}))
    return {suspect.owner: suspect for suspect in judged if suspect}


def is_unanswered(call: Record) -> bool:
    """Its owner never said how it ended. Any reader of the journal, such as `unhang calls`, may mark it as crashed."""
    return call.status is Status.RUNNING or (call.reason is Reason.CRASHED and call.ended is None)


def _judge(owner: str, runs: list[RunRecord], calls: list[Record], now: float) -> Suspect | None:
    alive = is_alive(owner)
    stopped = bool(alive) and _is_stopped(owner)
    promises = [(run.id, run.reports_by) for run in runs] + [(call.id, _answers_by(call)) for call in calls]
    cutoff = now - FAR_SLACK if alive is None else now
    missed = frozenset((name, moment) for name, moment in promises if moment is not None and moment < cutoff)
    if not (alive is False or stopped or missed):
        return None
    kind: Kind = "silent" if alive is None else "frozen" if alive else "killed"
    return Suspect(owner, kind, runs, sorted(calls, key=lambda call: call.deadline or now), stopped, missed)


def _answers_by(call: Record) -> float | None:
    """The stored deadline can be early: it trails progress by up to a tenth of the budget, and a parent's may move."""
    if call.deadline is None or call.budget is None:
        return None
    return max(call.deadline, call.started + call.budget) + call.budget / 10


def _is_stopped(owner: str) -> bool:
    try:
        return bool(psutil.Process(local_pid(owner)).status() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP))
    except psutil.Error:
        return False
