"""Finds every process of a tree, and stops them."""

import contextlib
import os
import signal
import sys
import time
from collections.abc import Callable

from unhang.system.processes import Process, can_be_seen, has_variable, started_since

TERM_PATIENCE = 1.0  # Seconds between SIGTERM and SIGKILL.
KILL_PATIENCE = 5.0  # A process stuck in the kernel outlasts even SIGKILL; it dies when it wakes.
_FIRST_PAUSE = 0.002
_LONGEST_PAUSE = 0.1
_CLOCK_SLACK = 0.05  # The kernel gives start times in ticks.


class Family:
    """The processes that come from one root, known by their session, their ancestry or an environment variable.

    Each sign covers a gap in the others: `setsid` leaves the session, a double fork cuts the ancestry, and `env -i`
    drops the variable. `root` was started between `earliest` and `latest`, and is 0 until it is known.
    """

    def __init__(self, marker: str, earliest: float, root: int = 0, latest: float = 0) -> None:
        self.marker = marker
        self.earliest = earliest
        self.root = root
        self.latest = latest
        # Remembered, because the SIGTERM that ends a parent also cuts its child's ancestry.
        self.seen: set[tuple[int, float]] = set()

    def __str__(self) -> str:
        return f"{self.marker} {self.earliest:.3f} {self.root} {self.latest:.3f}"

    @classmethod
    def parse(cls, line: str) -> "Family":
        marker, earliest, root, latest = line.split()
        return cls(marker, float(earliest), int(root), float(latest))

    def living(self, everyone: list[Process]) -> list[Process]:
        # Some sandboxes give 0 for every start time.
        young = [each for each in everyone if not 0 < each.started < self.earliest - _CLOCK_SLACK]
        reused = any(each.pid == self.root and each.started > self.latest + _CLOCK_SLACK for each in young)
        session = self.root if self.root and not reused else None
        members = {
            each.pid: each
            for each in young
            if each.session == session or (each.pid, each.started) in self.seen or has_variable(each.pid, self.marker)
        }
        while children := {each.pid: each for each in young if each.parent in members and each.pid not in members}:
            members |= children
        members.pop(os.getpid(), None)
        self.seen |= {(each.pid, each.started) for each in members.values()}
        for each in members.values():
            if each.dead and each.parent == os.getpid() and each.pid != self.root:
                bury(each.pid)
        return [each for each in members.values() if not each.dead]

    def group_lives(self) -> bool:
        try:
            if self.root:
                os.kill(-self.root, 0)
        except OSError:
            self.root = 0  # Its number is now free for a stranger.
        return bool(self.root)


def stop(families: list[Family], patience: float = TERM_PATIENCE, collect: Callable[[], None] = lambda: None) -> None:
    """SIGTERM, then SIGKILL for whoever is left after `patience` seconds. Returns when all are gone.

    `collect` waits for the dead among our own children, without blocking. Until then they keep their group alive.
    """
    living = _living(families)
    _send(living, signal.SIGTERM)
    _send(living, signal.SIGCONT)  # A suspended process would sit on its SIGTERM.
    kill_at = time.monotonic() + patience
    pause = _FIRST_PAUSE
    while living and time.monotonic() < kill_at + KILL_PATIENCE:
        time.sleep(pause)
        pause = min(pause * 2, _LONGEST_PAUSE)
        collect()
        living = _living(families)
        if time.monotonic() >= kill_at:  # Again on each round: one of them may have forked since we looked.
            _send(living, signal.SIGKILL)
            pause = min(pause, _LONGEST_PAUSE / 10)


def _living(families: list[Family]) -> list[int]:
    """Oldest first: a shell that saw its child die before its own signal came would go on to the next command."""
    if not can_be_seen():  # All that we can then name is the root's process group.
        return [-each.root for each in families if each.group_lives()]
    everyone = list(started_since(min(each.earliest for each in families) - _CLOCK_SLACK))
    return [pid for _, pid in sorted({(one.started, one.pid) for each in families for one in each.living(everyone)})]


def _send(pids: list[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(OSError):  # Gone, or it has become another user.
            os.kill(pid, number)


def bury(pid: int) -> None:
    """Orphans come to us when we are process 1 of a container, and nobody else would collect them."""
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(pid, os.WNOHANG)[0]:
            pass


def stop_orphans() -> None:
    """What the reaper runs once the owner of the trees is dead. Their ledger is its stdin."""
    sys.stdin.seek(0)
    if orphans := [Family.parse(line) for line in sys.stdin if line.strip()]:
        stop(orphans)
