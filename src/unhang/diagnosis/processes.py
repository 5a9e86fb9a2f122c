"""Samples the threads of a process and of its descendants."""

import os
import shlex
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice

from unhang.core.diagnosis import Frame, ThreadSample, Wait
from unhang.diagnosis import portable, procfs
from unhang.diagnosis.procfs import Proc
from unhang.diagnosis.sockets import SocketTable
from unhang.diagnosis.text import clean
from unhang.diagnosis.waits import Waiter, thread_wait

MAX_PROCESSES = 64
MAX_THREADS = 256  # of the whole tree


def sample_thread(
    proc: Proc, tid: int, sockets: SocketTable, name: str = "", stack: tuple[Frame, ...] = (), reaped_cpu: float = 0.0
) -> ThreadSample | None:
    """None if the thread has ended."""
    counters = proc.counters(tid)
    if counters is None or counters.state in "ZX":
        return None
    wait: Wait | None = None
    if counters.state in "Tt":
        wait = Wait("stopped", "SIGSTOP" if counters.state == "T" else "a debugger")
    elif counters.state != "R":
        wait = thread_wait(Waiter(proc, tid, sockets)) or (Wait("disk") if counters.state == "D" else None)
    return ThreadSample(
        pid=proc.pid,
        tid=tid,
        name=name or clean(counters.name),
        parent=counters.parent,
        running=counters.state == "R",
        wait=wait,
        cpu=round(counters.cpu, 6),
        queued=round(counters.queued, 6),
        reaped_cpu=reaped_cpu,
        wakeups=counters.wakeups,
        moved=counters.moved,
        stack=stack,
    )


def sample_trees(pids: Iterable[int], sockets: SocketTable, *, from_outside: bool = False) -> list[ThreadSample]:
    """Every main thread first, parents before children, so that a crowd of threads cannot push a child out."""
    if not procfs.AVAILABLE:
        return list(islice(portable.sample_trees(pids, _title, with_peers=from_outside), MAX_PROCESSES))
    tree = list(islice(_walk(pids), MAX_PROCESSES))
    threads = [
        sample_thread(proc, proc.pid, sockets, _title(proc.command()), reaped_cpu=proc.reaped_cpu()) for proc, _ in tree
    ]
    others = ((proc, tid) for proc, tids in tree for tid in tids if tid != proc.pid)
    threads += (sample_thread(proc, tid, sockets) for proc, tid in islice(others, MAX_THREADS - len(threads)))
    return [thread for thread in threads if thread]


def _walk(pids: Iterable[int]) -> Iterator[tuple[Proc, list[int]]]:
    waiting = deque(pids)
    while waiting:
        proc = Proc(waiting.popleft())
        tids = proc.numbers("task")[:MAX_THREADS]
        yield proc, tids
        waiting += (child for tid in tids for child in proc.children(tid))


def _title(command: list[str]) -> str:
    if not any(command):
        return ""
    # A lone word may be a title that the program set itself, spaces and all.
    words = [os.path.basename(command[0]), *command[1:]] if " " not in command[0] else command
    return clean(shlex.join(words) if words[1:] else words[0])
