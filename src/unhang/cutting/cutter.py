"""Looks at a stopped tool until it has ended, and cuts what it is blocked on.

A cut needs three looks that see the same thing. The first two, `quiet` apart, show that the tool is blocked. The third
is taken with its thread held, so that it cannot hand the connection to another call between that look and the cut.
"""

import logging
import time
from collections.abc import Callable, Mapping
from typing import Any

from unhang.config.model import DatabaseSettings
from unhang.core.targets import Target, TaskTarget, ThreadTarget
from unhang.cutting import children, connections, interpreter, sqlite
from unhang.cutting.leash import Leash
from unhang.cutting.look import SHARED, Blockage, Look, NotCut
from unhang.cutting.sharing import Survey
from unhang.runners.watchdog import watchdog
from unhang.system.background import BackgroundQueue
from unhang.system.frames import reading_other_threads
from unhang.system.workers import workers

SHORTEST_QUIET = 0.002
LONGEST_PAUSE = 30.0  # between two looks
TRIES = 3  # at the third look. A driver that polls wakes now and then, and may do so just as it is held.
MOST_DUE = 100_000  # Each of them has a thread, so this is never reached.
MOST_REASONS = 4  # that are reported for one tool

log = logging.getLogger("unhang.cutting")

_cutters: dict[int, "_Cutter"] = {}  # by the ident of the thread


def cut_when_blocked(
    target: Target | None,
    *,
    still_runs: Callable[[], bool],
    report: Callable[[str, bool], object],
    began: float,
    quiet: float,
    databases: Mapping[str, DatabaseSettings] | None = None,
) -> None:
    """Cuts the tool once nothing has moved for `quiet` seconds. Returns at once.

    `still_runs` takes no lock, and turns false before the tool's thread does any other work. `began` is when the tool
    started, by `time.monotonic()`. `report(text, True)` says what was cut, and returns before the tool goes on.
    `report(text, False)` says why nothing was.
    """
    if isinstance(target, ThreadTarget | TaskTarget):
        _Cutter(target, still_runs, report, began, max(quiet, SHORTEST_QUIET), databases or {}).on_due()


class _Cutter:
    due = 0.0

    def __init__(
        self,
        target: ThreadTarget | TaskTarget,
        still_runs: Callable[[], bool],
        report: Callable[[str, bool], object],
        began: float,
        quiet: float,
        databases: Mapping[str, DatabaseSettings],
    ) -> None:
        self._thread = target.thread if isinstance(target, TaskTarget) else target
        self._coroutine: Any = target.task.get_coro() if isinstance(target, TaskTarget) else None
        self._still_runs, self._report = still_runs, report
        self._began, self._quiet, self._databases = began, quiet, databases
        self._leash = Leash(self._thread, still_runs, self._has_the_thread)
        self._first_look = time.monotonic()
        self._seen: object = None  # by the last look: a blockage's mark, or why there was none
        self._spent: object = None  # the mark of the last cut
        self._told: set[str] = set()

    def on_due(self) -> None:
        watchdog.forget(self)
        _due.send(self)

    def look(self) -> None:
        """All tools take turns on one thread for this, so a cut that has to wait goes to another."""
        if lacking := interpreter.lacking():
            self._spare(lacking)
            return
        _cutters[self._thread.ident] = self
        blockage = self._safely(self._blockage_to_cut)
        if blockage is None or blockage.is_quick or not workers.submit(lambda: self._finish(blockage)):
            self._finish(blockage)

    def _finish(self, blockage: Blockage | None) -> None:
        if blockage:
            self._safely(lambda: self._cut(blockage))
        if self._still_runs():
            now = time.monotonic()
            # A tool in which there is nothing to cut is looked at less and less often.
            backoff = (now - self._first_look) / 10 if isinstance(self._seen, str) else 0
            self.due = now + min(max(backoff, self._quiet), LONGEST_PAUSE)
            watchdog.watch(self)
        elif _cutters.get(self._thread.ident) is self:
            _cutters.pop(self._thread.ident, None)

    def _safely(self, step: Callable[[], Blockage | None]) -> Blockage | None:
        try:
            return step() if self._still_runs() else None
        except NotCut as reason:
            self._spare(str(reason))
        except Exception:
            log.debug("Could not cut a call.", exc_info=True)
        return None

    def _has_the_thread(self) -> bool:
        """A task shares its thread with others, and can block it only while its own coroutine runs."""
        return self._still_runs() and (self._coroutine is None or getattr(self._coroutine, "cr_running", False))

    def _blockage_to_cut(self) -> Blockage | None:
        before = self._seen
        try:
            blockage = self._find()
        except NotCut as reason:
            self._seen = str(reason)
            if self._seen == before:  # One look may have caught it between two waits.
                raise
            return None
        self._seen = blockage.mark
        if before is None or isinstance(before, str):
            return None
        if blockage.mark != before:
            raise NotCut("it still makes progress")
        with reading_other_threads():
            others = blockage.users(_survey()) - {self._thread.ident}
        # If all who wait behind a query are to be cut as well, nobody is left to harm.
        if others and not (blockage.is_query and all(map(_is_due, others))):
            raise NotCut(SHARED)
        return blockage

    def _cut(self, blockage: Blockage) -> None:
        for _ in range(TRIES):
            with self._leash.held():
                if (now := self._find_while_held()) and now.mark == blockage.mark:
                    text = now.cut(again=now.mark == self._spent)
                    # If the answer came between our look and the cut, the tool would read it, and then give the dead
                    # connection back to its pool, where another call might get it.
                    self._leash.must_raise = isinstance(now, connections.Connection) and now.was_answered
                    self._leash.muted, self._spent = True, now.mark
                    self._tell(text, True)
                    return

    @reading_other_threads()
    def _find(self) -> Blockage:
        if not self._has_the_thread():
            raise NotCut("it is a task that goes on after being cancelled")
        look = Look(self._thread, self._began)
        found: Blockage | None = children.find(look) or connections.find(look, self._databases) or sqlite.find(look)
        if found:
            return found
        raise NotCut("it waits on no socket, child process or query of its own")

    def _find_while_held(self) -> Blockage | None:
        try:
            found = self._find()
        except NotCut:
            return None
        return found if self._leash.has_not_moved() and self._has_the_thread() else None

    def _spare(self, reason: str) -> None:
        if self._spent is None and len(self._told) < MOST_REASONS:
            self._tell(f"not cut: {reason}", False)

    def _tell(self, text: str, was_cut: bool) -> None:
        if text not in self._told and self._still_runs():
            self._told.add(text)
            self._report(text, was_cut)


def _is_due(ident: int) -> bool:
    """Whether that thread runs a tool that is itself to be cut."""
    cutter = _cutters.get(ident)
    return cutter is not None and cutter._has_the_thread()


def _survey() -> Survey:
    if not _surveys or _surveys[0].is_stale:
        _surveys[:] = [Survey()]
    return _surveys[0]


def _look_at(cutter: _Cutter) -> None:
    cutter.look()
    if not _due.waiting:
        _surveys.clear()  # It keeps other threads' frames alive.


_surveys: list[Survey] = []  # the latest, for as long as tools are waiting to be looked at
_due = BackgroundQueue(_look_at, MOST_DUE)
