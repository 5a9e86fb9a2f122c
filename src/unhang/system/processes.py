"""The processes on this machine: from /proc on Linux, and from psutil elsewhere. Nothing here signals one."""

import os
import re
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple


class Process(NamedTuple):
    pid: int
    parent: int
    session: int
    started: float  # By `clock()`.
    birthmark: str  # The start as the journal has it. With the pid, it names one process for good.
    dead: bool


if sys.platform == "linux":
    _TICKS = os.sysconf("SC_CLK_TCK")
    # Start times from the last look, so that the next one need not read every old process again: with many calls
    # timing out at once, that starves the other threads. A pid that is reused gets a new inode.
    _start_times: dict[tuple[int, int], float] = {}

    def clock() -> float:
        return time.clock_gettime(time.CLOCK_BOOTTIME)

    def can_be_seen() -> bool:
        """Not if /proc is missing, or is another PID namespace's, as in some sandboxes: its pids are then not ours."""
        try:
            status = _read("/proc/self/status")
        except OSError:
            return False
        # NSpid gives our pid in each namespace, from that of /proc down to our own.
        pids = re.findall(rb"\n(?:Pid|NSpid):\t(.*)", status)
        return set(pids) == {b"%d" % os.getpid()}

    def look_at(pid: int) -> Process:
        """Raises ProcessLookupError if it is gone, and another OSError if we may not or cannot look."""
        if pid != os.getpid() and not can_be_seen():
            os.kill(pid, 0)
            raise PermissionError(pid)
        return _from_stat(pid, "self" if pid == os.getpid() else pid)

    def _from_stat(pid: int, entry: int | str) -> Process:
        try:
            fields = _read(f"/proc/{entry}/stat").rpartition(b")")[2].split()
        except FileNotFoundError:
            os.kill(pid, 0)  # /proc may hide the processes of other users; this tells those from dead ones.
            raise
        if not fields:
            raise ProcessLookupError(pid)
        # A main thread that has exited shows as a zombie while the other threads run on.
        dead = fields[0] in b"ZX" and int(fields[17]) <= 1
        return Process(pid, int(fields[1]), int(fields[3]), int(fields[19]) / _TICKS, fields[19].decode(), dead)

    def started_since(since: float) -> Iterator[Process]:
        """Perhaps with some older ones. Ask `can_be_seen` first."""
        global _start_times
        start_times = {}
        with suppress(OSError), os.scandir("/proc") as entries:  # We may be out of descriptors.
            for key in [(int(entry.name), entry.inode()) for entry in entries if entry.name.isdigit()]:
                if 0 < (started := _start_times.get(key, 0)) < since:
                    start_times[key] = started
                    continue
                with suppress(OSError):
                    process = _from_stat(key[0], key[0])
                    start_times[key] = process.started
                    yield process
        _start_times = start_times

    def has_variable(pid: int, name: str) -> bool:
        with suppress(OSError):
            return f"{name}=".encode() in _read(f"/proc/{pid}/environ")
        return False

    def _read(path: str) -> bytes:
        with open(path, "rb", buffering=0) as file:
            return file.read()

else:
    clock = time.time

    def can_be_seen() -> bool:
        return True

    def look_at(pid: int) -> Process:
        import psutil

        try:
            found = psutil.Process(pid)
            # On a Mac, `create_time` shifts with each step of the clock since psutil was loaded. Its own key does not.
            started = getattr(found, "_ident", (pid, None))[1] if psutil.MACOS else None
            started = started or found.create_time()
            session = 0 if sys.platform == "win32" else os.getsid(pid)
            dead = found.status() == psutil.STATUS_ZOMBIE
            return Process(pid, found.ppid(), session, started, str(round(started)), dead)
        except psutil.NoSuchProcess:
            raise ProcessLookupError(pid) from None
        except psutil.Error:
            raise PermissionError(pid) from None

    def started_since(since: float) -> Iterator[Process]:
        import psutil

        for pid in psutil.pids():
            with suppress(OSError):
                yield look_at(pid)

    def has_variable(pid: int, name: str) -> bool:
        import psutil

        with suppress(psutil.Error, OSError):
            return name in psutil.Process(pid).environ()
        return False
