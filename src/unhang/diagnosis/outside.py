"""Diagnoses any running process from outside, by reading only."""

import os
import time
from collections.abc import Callable

import psutil
from msgspec.structs import replace

from unhang.core.diagnosis import Diagnosis, Sample, ThreadSample
from unhang.core.problems import UnhangError
from unhang.diagnosis import procfs, spy
from unhang.diagnosis.processes import MAX_THREADS, sample_trees
from unhang.diagnosis.sockets import SocketTable
from unhang.diagnosis.verdict import SAMPLES, judge
from unhang.system.processes import can_be_seen

MIN_INTERVAL, MAX_INTERVAL = 0.02, 3600.0
MAX_SPIED = 4  # Python processes of one tree

NO_SYSCALLS = (
    "The system calls of process {pid} may not be read, so what it waits on is a best guess. "
    "Run as root, or set kernel.yama.ptrace_scope to 0."
)


def diagnose(pid: int, interval: float = 2.0) -> Diagnosis:
    """Says what a running process is doing, from three samples `interval` seconds apart. It is never paused.

    Raises UnhangError if there is no such process, or if it may not be inspected.
    """
    return observe(pid, interval, lambda: None)


def observe(pid: int, interval: float, on_sample: Callable[[], object]) -> Diagnosis:
    if not MIN_INTERVAL <= interval <= MAX_INTERVAL:
        raise UnhangError(f"An interval of {interval:g} s is out of range. Give one from 20 ms to 1 h.")
    process = _find(pid)
    samples: list[Sample] = []
    notes = _notes(pid)
    began = time.monotonic()
    for _ in range(SAMPLES):
        if samples:
            time.sleep(max(began + samples[-1].at + interval - time.monotonic(), 0))
        at = round(time.monotonic() - began, 4)
        # is_running() also notices that the pid has gone to another process.
        threads = (
            _without_us(sample_trees([pid], SocketTable(), from_outside=True), pid) if process.is_running() else []
        )
        samples.append(Sample(at, _with_stacks(threads, notes)))
        on_sample()
        if not threads:
            break
    return replace(judge(samples, keep=MAX_THREADS), notes=tuple(dict.fromkeys(notes.values())))


def _find(pid: int) -> psutil.Process:
    if not can_be_seen():
        raise UnhangError(
            "/proc does not show this PID namespace, so no process can be read. Run this outside the sandbox."
        )
    try:
        process = psutil.Process(pid) if pid > 0 else None
        if process and process.status() == psutil.STATUS_ZOMBIE and process.num_threads() == 1:
            raise UnhangError(f"Process {pid} has exited. Look at its parent, {process.ppid()}, which has not noticed.")
        if process:
            process.io_counters() if procfs.AVAILABLE else process.cpu_times()
            return process
    except psutil.AccessDenied:
        raise UnhangError(f"No permission to inspect process {pid}. Run as the user who owns it, or as root.") from None
    except (psutil.NoSuchProcess, OverflowError):
        pass
    raise UnhangError(f"There is no process {pid}. Look up the pid with ps or pgrep.")


def _notes(pid: int) -> dict[int, str]:
    """What cannot be seen, by the pid that it is about; 0 for the whole."""
    if procfs.AVAILABLE and not procfs.Proc(pid).read("syscall"):
        return {0: NO_SYSCALLS.format(pid=pid)}
    return {}


def _without_us(threads: list[ThreadSample], pid: int) -> list[ThreadSample]:
    """When the target is an ancestor of ours, such as the shell, the work of sampling is not its work."""
    return threads if pid == os.getpid() else [thread for thread in threads if thread.pid != os.getpid()]


def _with_stacks(threads: list[ThreadSample], notes: dict[int, str]) -> tuple[ThreadSample, ...]:
    pythons = [thread.pid for thread in threads if thread.pid == thread.tid and _is_python(thread)][:MAX_SPIED]
    found: dict[int, dict[int, spy.Spied]] = {}
    for pid in pythons:
        try:
            found[pid] = spy.read_stacks(pid)
            notes.pop(pid, None)
        except spy.NoStacks as reason:
            notes[pid] = str(reason)
    return tuple(_with_stack(thread, found.get(thread.pid, {}).get(thread.tid)) for thread in threads)


def _is_python(main: ThreadSample) -> bool:
    return bool(procfs.Proc(main.pid).interpreter_data) or main.name.lower().startswith("python")


def _with_stack(thread: ThreadSample, spied: spy.Spied | None) -> ThreadSample:
    if spied is None:
        return thread
    name = spied.name if spied.name and thread.tid != thread.pid else thread.name
    return replace(thread, name=name, stack=spied.stack, holds_gil=spied.holds_gil)
