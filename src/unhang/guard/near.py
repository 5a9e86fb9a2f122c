"""Finds the unsettled writes of a tool that a call nearly repeats."""

import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from unhang.core.identity import identifying
from unhang.core.policy import Policy
from unhang.core.problems import JournalError
from unhang.core.record import Record
from unhang.core.redaction import CUT, REDACTED
from unhang.core.similar import gist, is_near
from unhang.journal import Journal, Store
from unhang.journal.review import record_crashes

MOST_REMEMBERED = 10_000
SWEEP_EVERY, SWEEP_PATIENCE, MOST_SWEPT = 1.0, 0.25, 200


class NearRepeats:
    """While a tool has unsettled writes, each of its calls comes here. So each of those is read and digested once."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._gists: dict[object, object] = {}
        self._next_sweep = 0.0

    def notice_crashes(self) -> None:
        """A killed process leaves its writes as running, and those are not unsettled until somebody says so."""
        if not self._journal.instant and time.monotonic() >= self._next_sweep:
            self._next_sweep = time.monotonic() + SWEEP_EVERY
            with suppress(JournalError):
                record_crashes(self._journal, MOST_SWEPT, SWEEP_PATIENCE)

    def find(self, new: Record, policy: Policy, ours: Iterable[Record], store: Store | None) -> list[Record]:
        """Among those of the journal and `ours`, which it may lack."""
        if any(mark in name for mark in (CUT, REDACTED) for name in (new.tool, new.scope)):
            return []  # Records do not show whether they are of this very tool and scope.
        at_hand = {record.id: record for record in ours}
        arguments, found = _counted(new, policy), []
        wanted, counted_by = (new.scope, gist(arguments)), (policy.identity, policy.key_arg)
        if len(self._gists) > MOST_REMEMBERED:
            self._gists = {}
        ids = {*at_hand, *(store.unsettled(new.tool, new.started) if store else ())}
        if not policy.similar:
            ids = {each for each in ids if self._gists.get((each, counted_by), wanted) == wanted}
        stored = store.calls_by_id(list(ids - at_hand.keys())) if store else []
        for record in (*(at_hand[each] for each in ids & at_hand.keys()), *stored):
            earlier = _counted(record, policy)
            self._gists[record.id, counted_by] = record.scope, gist(earlier)
            if record.scope == new.scope and is_near(arguments, earlier, reworded=policy.similar):
                found.append(record)
        return found


def _counted(record: Record, policy: Policy) -> Mapping[str, Any]:
    return identifying(record.args, policy.identity, policy.key_arg, None)
