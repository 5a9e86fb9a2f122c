"""Looks at a stopped tool until it has ended, and cuts what it is blocked on.

A cut needs three looks that see the same thing. The first two, `quiet` apart, show that the tool is blocked. The third
is taken with its thread held, so that it cannot hand the connection to another call between that look and the cut.
"""

import logging
import sys
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any

from unhang.config.model import DatabaseSettings
from unhang.core.targets import Target, TaskTarget, ThreadTarget
from unhang.cutting import children, connections, interpreter, sqlite
from unhang.cutting.leash import Leash
from unhang.cutting.look import Blockage, Look, NotCut
from unhang.diagnosis.stacks import reading_other_threads
from unhang.runners.watchdog import watchdog
from unhang.system.workers import workers

SHORTEST_QUIET = 0.002
LONGEST_PAUSE = 30.0  # between two looks
TRIES = 3  # at the third look. A driver that polls wakes now and then, and may do so just as it is held.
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
    """Cuts the tool once nothing has moved for `quiet` seconds. Takes the first look at once, and the rest by itself.

    `still_runs` takes no lock, and turns false before the tool's thread does any other work. `began` is when the tool
    started, by `time.monotonic()`. `report(text, True)` says what was cut, and returns before the tool goes on.
    `report(text, False)` says why nothing was.
    """
    if isinstance(target, ThreadTarget | TaskTarget):
        _Cutter(target, still_runs, report, began, max(quiet, SHORTEST_QUIET), databases or {}).step()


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
        if not workers.submit(self.step):
            self._look_again(LONGEST_PAUSE)

    def step(self) -> None:
        if lacking := interpreter.lacking():
            self._spare(lacking)
            return
        try:
            if self._still_runs():
                _cutters[self._thread.ident] = self
                self._cut_if_unchanged()
        except NotCut as reason:
            self._spare(str(reason))
        except Exception:
            log.debug("Could not cut a call.", exc_info=True)
        if self._still_runs():
            watched_for = time.monotonic() - self._first_look
            is_hopeless = isinstance(self._seen, str)
            self._look_again(min(max(watched_for / 10 * is_hopeless, self._quiet), LONGEST_PAUSE))
        elif _cutters.get(self._thread.ident) is self:
            _cutters.pop(self._thread.ident, None)

    def _look_again(self, pause: float) -> None:
        self.due = time.monotonic() + pause
        watchdog.watch(self)

    def _has_the_thread(self) -> bool:
        """A task shares its thread with others, and can block it only while its own coroutine runs."""
        return self._still_runs() and (self._coroutine is None or getattr(self._coroutine, "cr_running", False))

    def _cut_if_unchanged(self) -> None:
        before = self._seen
        try:
            blockage = self._find()
        except NotCut as reason:
            self._seen = str(reason)
            if self._seen == before:  # One look may have caught it between two waits.
                raise
            return
        self._seen = blockage.mark
        if before is None or isinstance(before, str):
            return
        if blockage.mark != before:
            raise NotCut("it still makes progress")
        both = self._thread.ident, threading.get_ident()
        with reading_other_threads():
            blockage.check_unshared(
                {key: top for key, top in sys._current_frames().items() if key not in both}, _is_due
            )
        for _ in range(TRIES):
            with self._leash.held():
                if (now := self._find_while_held()) and now.mark == blockage.mark:
                    text = now.cut(again=now.mark == self._spent)
                    self._leash.muted, self._spent = True, now.mark
                    self._tell(text, True)
                    return

    @reading_other_threads()
    def _find(self) -> Blockage:
        if not self._has_the_thread():
            raise NotCut("it is a task that goes on after being cancelled")
        look = Look(self._thread, self._began, self._quiet)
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
