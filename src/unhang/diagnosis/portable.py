"""Samples without /proc, as on Windows and macOS: a thread by its CPU time and its stack, a process through psutil."""

import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from types import FrameType
from typing import TYPE_CHECKING

from unhang.core.diagnosis import Frame, ThreadSample, Wait
from unhang.diagnosis.calling import OTHER_CALL, frame_wait
from unhang.diagnosis.text import address
from unhang.system.processes import can_be_seen

if TYPE_CHECKING:
    import psutil

if sys.platform == "linux":

    def thread_cpu(pid: int, thread: int) -> tuple[float, int] | None:
        with suppress(OSError):
            used = time.clock_gettime_ns(~thread << 3 | 6)  # The kernel's name for that thread's CPU clock.
            return used / 1e9, used
        return None

else:
    from unhang.system.native import thread_cpu

MAX_REMEMBERED = 20_000  # threads

# No system counts a thread's wake-ups for us. So for each: how it was last seen, and how often that had changed.
_last_seen: dict[int, tuple[object, int]] = {}


def sample_thread(tid: int, frames: list[FrameType], stack: tuple[Frame, ...]) -> ThreadSample:
    """A thread of this process."""
    pid = os.getpid()
    if not frames or (used := thread_cpu(pid, tid)) is None:
        return ThreadSample(pid, tid, "thread", stack=stack)
    wait, now = frame_wait(frames[-1]), (used, id(frames[-1]), frames[-1].f_lasti)
    if len(_last_seen) >= MAX_REMEMBERED:
        _last_seen.clear()
    before, wakeups = _last_seen.get(tid, (None, 0))
    if wait and wait.kind == OTHER_CALL and now != before:
        wait = None  # It computes in there, or is only passing through.
    wakeups += wait is not None and now != before
    _last_seen[tid] = now, wakeups
    return ThreadSample(pid, tid, "thread", running=not wait, wait=wait, cpu=used[0], wakeups=wakeups, stack=stack)


def sample_trees(pids: Iterable[int], title: Callable[[list[str]], str], *, with_peers: bool) -> Iterator[ThreadSample]:
    """Each process as one thread, parents first.

    Not `with_peers` beside a guard: psutil holds the GIL while it lists connections, which can take seconds.
    """
    import psutil

    for pid in pids:
        if not can_be_seen():
            yield ThreadSample(pid, pid)
            continue
        tree = {}
        with suppress(psutil.Error):
            for process in (psutil.Process(pid), *psutil.Process(pid).children(recursive=True)):
                with suppress(psutil.Error, OSError):
                    command = process.cmdline()
                    if not command or not command[0].lower().endswith("conhost.exe"):  # Its console, no part of it.
                        tree[process] = process.ppid(), title(command)
        parents = {parent for parent, _ in tree.values()}
        for process, (parent, name) in tree.items():
            with suppress(psutil.Error, OSError):
                wait = _process_wait(process, parents) or (_peers(process) if with_peers else None)
                cpu, wakeups = sum(process.cpu_times()[:2]), process.num_ctx_switches().voluntary
                yield ThreadSample(process.pid, process.pid, name, parent, wait=wait, cpu=cpu, wakeups=wakeups)


def _process_wait(process: "psutil.Process", parents: set[int]) -> Wait | None:
    if sys.platform != "win32" and process.status() == "stopped":
        return Wait("stopped", "SIGSTOP")
    return Wait("child") if process.pid in parents else None


def _peers(process: "psutil.Process") -> Wait | None:
    """Which connection it waits on cannot be seen, so each one is a suspect."""
    connections = process.net_connections("tcp")
    own_ends = {each.laddr for each in connections}  # Python's socket pairs are TCP on Windows.
    peers = sorted({address(each.raddr) for each in connections if each.raddr and each.raddr not in own_ends})
    # With no timeout, a wake-up would pass for data.
    return Wait("socket", peers[0] + (f" and {len(peers) - 1} more" if peers[1:] else ""), timeout=0) if peers else None
