"""Finds every process of a tree, and stops them.

The reaper runs this file as a script once the owner of the trees is dead, so it imports nothing from unhang.
"""

import contextlib
import os
import signal
import sys
import time
from collections.abc import Iterator

TERM_PATIENCE = 1.0  # Seconds between SIGTERM and SIGKILL.
KILL_PATIENCE = 5.0  # A process stuck in the kernel outlasts even SIGKILL; it dies when it wakes.
_FIRST_PAUSE = 0.002
_LONGEST_PAUSE = 0.1
_CLOCK_SLACK = 0.05  # The kernel gives start times in ticks.


class Process:
    __slots__ = ("dead", "parent", "pid", "session", "started")

    def __init__(self, pid: int, parent: int, session: int, started: float, dead: bool) -> None:
        self.pid = pid
        self.parent = parent
        self.session = session
        self.started = started
        self.dead = dead


if sys.platform == "linux":

    def clock() -> float:
        """Now, on the clock of `Process.started`."""
        return time.clock_gettime(time.CLOCK_BOOTTIME)

    # Start times from the last look, so that the next one need not read every old process again: with many calls
    # timing out at once, that starves the other threads. A pid that is reused gets a new inode.
    _start_times: dict[tuple[str, int], float] = {}

    def _processes(since: float) -> Iterator[Process]:
        """Those that started after `since`, and perhaps others."""
        global _start_times
        ticks, start_times = os.sysconf("SC_CLK_TCK"), {}
        for key in _entries():
            if 0 < (started := _start_times.get(key, 0)) < since:
                start_times[key] = started
            elif fields := _read(f"/proc/{key[0]}/stat").rpartition(b")")[2].split():
                started = start_times[key] = int(fields[19]) / ticks
                # A main thread that has exited shows as a zombie while the other threads run on.
                dead = fields[0] in b"ZX" and int(fields[17]) <= 1
                yield Process(int(key[0]), int(fields[1]), int(fields[3]), started, dead)
        _start_times = start_times

    def _entries() -> list[tuple[str, int]]:
        try:
            with os.scandir("/proc") as entries:
                return [(entry.name, entry.inode()) for entry in entries if entry.name.isdigit()]
        except OSError:  # Not mounted, or we are out of descriptors.
            return []

    def _carries(pid: int, marker: str) -> bool:
        return f"{marker}=".encode() in _read(f"/proc/{pid}/environ")

    def _read(path: str) -> bytes:
        try:
            with open(path, "rb", buffering=0) as file:
                return file.read()
        except OSError:  # Gone, or another user's.
            return b""

else:
    clock = time.time

    def _processes(since: float) -> Iterator[Process]:
        import psutil

        for found in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):
                session = os.getsid(found.pid) if sys.platform != "win32" else found.pid
                dead = found.status() == psutil.STATUS_ZOMBIE
                yield Process(found.pid, found.ppid(), session, found.create_time(), dead)

    def _carries(pid: int, marker: str) -> bool:
        import psutil

        try:
            return marker in psutil.Process(pid).environ()
        except (psutil.Error, OSError):
            return False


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
            if each.session == session or (each.pid, each.started) in self.seen or _carries(each.pid, self.marker)
        }
        while children := {each.pid: each for each in young if each.parent in members and each.pid not in members}:
            members |= children
        members.pop(os.getpid(), None)
        self.seen |= {(each.pid, each.started) for each in members.values()}
        for each in members.values():
            if each.dead and each.parent == os.getpid() and each.pid != self.root:
                _bury(each.pid)
        return [each for each in members.values() if not each.dead]


def stop(families: list[Family], patience: float = TERM_PATIENCE) -> None:
    """SIGTERM, then SIGKILL for whoever is left after `patience` seconds. Returns when all are gone."""
    living = _living(families)
    _send(living, signal.SIGTERM)
    if sys.platform != "win32":
        _send(living, signal.SIGCONT)  # A suspended process would sit on its SIGTERM.
    kill_at = time.monotonic() + patience
    pause = _FIRST_PAUSE
    while living and time.monotonic() < kill_at + KILL_PATIENCE:
        time.sleep(pause)
        pause = min(pause * 2, _LONGEST_PAUSE)
        living = _living(families)
        if time.monotonic() >= kill_at:  # Again on each round: one of them may have forked since we looked.
            _send(living, getattr(signal, "SIGKILL", signal.SIGTERM))
            pause = min(pause, _LONGEST_PAUSE / 10)


def _living(families: list[Family]) -> list[int]:
    """Oldest first: a shell that saw its child die before its own signal came would go on to the next command."""
    everyone = list(_processes(min(each.earliest for each in families) - _CLOCK_SLACK))
    return [pid for _, pid in sorted({(one.started, one.pid) for each in families for one in each.living(everyone)})]


def _send(pids: list[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(OSError):  # Gone, or it has become another user.
            os.kill(pid, number)


def _bury(pid: int) -> None:
    """Orphans come to us when we are process 1 of a container, and nobody else would collect them."""
    if sys.platform != "win32":
        with contextlib.suppress(ChildProcessError):
            os.waitpid(pid, os.WNOHANG)


if __name__ == "__main__":
    sys.stdin.seek(0)
    if orphans := [Family.parse(line) for line in sys.stdin if line.strip()]:
        stop(orphans)
