"""A tool that waits for a child process: the child is ended, with all that it started."""

import subprocess
import time
from collections.abc import Callable
from contextlib import suppress

import psutil

from unhang.cutting.look import Look, NotCut
from unhang.cutting.objects import self_of
from unhang.cutting.sharing import Survey
from unhang.diagnosis.sockets import SocketTable
from unhang.diagnosis.text import clean
from unhang.diagnosis.waits import Waiter, thread_wait
from unhang.system import processes

TERM_PATIENCE = 1.0
TICK = 0.01
NEAR = 5  # frames between `Popen.wait` or `communicate` and the system call


def find(look: Look) -> "Child | None":
    if not (pid := _awaited(look)):
        return None
    # The thread is reused, so a child of its own may still be a server that an earlier call started for all calls.
    if pid not in look.proc.children(look.tid) or _age(pid) > time.monotonic() - look.began:
        raise NotCut("the process that it waits for was not started by this call")
    return Child(pid)


def _awaited(look: Look) -> int:
    for frame in look.frames[-NEAR:]:
        if frame.f_code.co_name in ("wait", "communicate") and frame.f_globals.get("__name__") == "subprocess":
            return int(getattr(self_of(frame), "pid", 0))
    if any(not look.proc.descriptor(fd).startswith("pipe:") for fd in look.descriptors or ()):
        return 0
    wait = thread_wait(Waiter(look.proc, look.tid, SocketTable()))
    if wait is None or wait.kind == "child":
        return wait.child if wait else 0
    # A child that it only talks to may be kept for later calls, unless the tool has it in a variable of its own.
    variables = (value for frame in look.frames for value in list(frame.f_locals.values()))
    return next((each.pid for each in variables if type(each) is subprocess.Popen and each.pid == wait.child), 0)


def _age(pid: int) -> float:
    """At least so many seconds: the kernel counts a start in ticks."""
    return processes.clock() - processes.look_at(pid).started - TICK


class Child:
    is_query = is_quick = False

    def __init__(self, pid: int) -> None:
        self._process = psutil.Process(pid)  # It knows when it started, so it is never a later one with that pid.
        self.mark: object = self._process
        if not _is_alive(self._process):
            raise NotCut("its child has exited, and a process that the child left behind keeps its output open")

    def users(self, survey: Survey) -> set[int]:
        return set()  # This call started it.

    def cut(self, again: bool) -> str:
        name = clean(self._process.name())
        family = _signal([self._process], psutil.Process.terminate)
        give_up = time.monotonic() + TERM_PATIENCE
        while any(map(_is_alive, family)) and time.monotonic() < give_up:
            time.sleep(0.01)
        _signal(list(filter(_is_alive, family)), psutil.Process.kill)
        return f"killed its child {self._process.pid} ({name})"


def _signal(roots: list[psutil.Process], send: Callable[[psutil.Process], None]) -> set[psutil.Process]:
    """Lists them all first: the children of one that has ended can no longer be found."""
    family = set(roots)
    for root in roots:
        with suppress(psutil.Error):
            family.update(root.children(recursive=True))
    for process in family:
        with suppress(psutil.Error):
            send(process)
    return family


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
