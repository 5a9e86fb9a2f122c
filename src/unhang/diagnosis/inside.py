"""Samples a guarded call: its thread, task or process, and whatever that waits for."""

from __future__ import annotations

import contextlib
import functools
import math
import os
import sys
import threading
import time
from types import FrameType
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from unhang.core.diagnosis import Diagnosis, Sample, ThreadSample, Wait
from unhang.core.targets import ProcessTarget, Target, TaskTarget, ThreadTarget
from unhang.diagnosis import calling, greenlets, portable, procfs, stacks
from unhang.diagnosis.processes import sample_thread, sample_trees
from unhang.diagnosis.sockets import SocketTable
from unhang.diagnosis.text import clean
from unhang.diagnosis.verdict import SAMPLES, judge
from unhang.diagnosis.waits import Waiter, descriptor_wait
from unhang.system.frames import reading_other_threads
from unhang.system.green import greenlet_of

if TYPE_CHECKING:
    import asyncio

    from unhang.diagnosis.awaits import Chain

MAX_STORED = 8  # threads and children in a stored diagnosis

_POOL = os.path.join("concurrent", "futures", "thread.py")
_FUTURE = os.path.join("concurrent", "futures", "_base.py")


class Moment:
    """One look at this process, shared by all the probes of a batch."""

    def __init__(self) -> None:
        self.began = time.monotonic()
        self.proc = procfs.own(os.getpid())
        self.sockets = SocketTable()
        self._threads: dict[ThreadTarget, ThreadSample] = {}
        self._pings: dict[asyncio.AbstractEventLoop, threading.Event] = {}

    @functools.cached_property
    def _innermost(self) -> dict[int, FrameType]:
        frames = sys._current_frames()
        # Our own frame refers to this moment: a cycle would keep every frame alive.
        frames.pop(threading.get_ident(), None)
        return frames

    def frames(self, ident: int) -> list[FrameType]:
        greenlet = greenlet_of(ident)
        return stacks.unwind(greenlet.gr_frame if greenlet else self._innermost.get(ident))

    def thread(self, target: ThreadTarget) -> ThreadSample:
        if target not in self._threads:
            frames = self.frames(target.ident)
            stack = stacks.record(frames)
            if greenlet := greenlet_of(target.ident):
                return self._threads.setdefault(target, greenlets.sample_greenlet(greenlet, frames, stack))
            counted = sample_thread(self.proc, target.native_id, self.sockets, "thread", stack)
            self._threads[target] = counted or portable.sample_thread(target.native_id, frames, stack)
        return self._threads[target]

    def ping(self, loop: asyncio.AbstractEventLoop) -> threading.Event:
        """An event that is set once the loop runs a callback."""
        if loop not in self._pings:
            self._pings[loop] = threading.Event()
            with contextlib.suppress(RuntimeError):  # it is closed
                loop.call_soon_threadsafe(self._pings[loop].set)
        return self._pings[loop]

    @functools.cached_property
    def pool_threads(self) -> dict[object, threading.Thread]:
        """Which thread of an executor works on which future."""
        found = {}
        for thread in threading.enumerate():
            for frame in self.frames(thread.ident or 0):
                if frame.f_code.co_name == "run" and frame.f_code.co_filename.endswith(_POOL):
                    found[getattr(frame.f_locals.get("self"), "future", None)] = thread
        return found


class Series:
    """The samples of one target so far."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.sampled_at = -math.inf
        self._began = time.monotonic()
        self._samples: list[Sample] = []
        self._futures: list[object] = []
        self._wakeups = 0
        self._ping: threading.Event | None = None

    @property
    def lacks_stack(self) -> bool:
        return isinstance(self.target, ProcessTarget) and bool(self.target.stack) and len(self._samples) == SAMPLES

    def sample(self, moment: Moment) -> Diagnosis:
        self.sampled_at = time.monotonic()
        at = round(self.sampled_at - self._began, 4)
        loop_blocked = self._ping is not None and not self._ping.is_set()
        match self.target:
            case ProcessTarget(pid):
                threads = sample_trees([pid], moment.sockets)
            case ThreadTarget():
                with reading_other_threads():
                    threads = _thread_and_helpers(self.target, moment)
            case TaskTarget():
                with reading_other_threads():
                    threads = self._task_and_helpers(self.target, moment)
        # Progress restarts the budget, and sampling with it: only the latest samples count.
        self._samples = [*self._samples, Sample(at, tuple(threads), loop_blocked)][-SAMPLES:]
        return self._judge()

    def add_stack(self) -> Diagnosis:
        last = self._samples[-1]
        if isinstance(self.target, ProcessTarget) and self.target.stack and last.threads:
            main = replace(last.threads[0], stack=stacks.cut(self.target.stack() or ()))
            self._samples[-1] = replace(last, threads=(main, *last.threads[1:]))
        return self._judge()

    def _judge(self) -> Diagnosis:
        serves_stdin = isinstance(self.target, ProcessTarget) and self.target.serves_stdin
        return judge(self._samples, MAX_STORED, serves_stdin)

    def _task_and_helpers(self, target: TaskTarget, moment: Moment) -> list[ThreadSample]:
        """The task, then its loop's thread, then the helpers."""
        from unhang.diagnosis import awaits

        if target.task.done():
            return []
        chains = awaits.follow(target.task)
        futures = [chain.future for chain in chains]
        self._wakeups += futures != self._futures
        self._futures = futures
        task = ThreadSample(moment.proc.pid, 0, "task", cpu=0.0, wakeups=self._wakeups)
        loop = moment.thread(target.thread)
        if runner := next((chain for chain in chains if chain.future is None), None):
            # While a coroutine runs, the rest of its chain is on the thread's stack.
            frames = moment.frames(target.thread.ident)
            on_loop = bool(runner.frames) and runner.frames[-1] in frames
            stack = loop.stack if on_loop else stacks.record(runner.frames)
            helpers = _thread_and_helpers(target.thread, moment)[1:] if on_loop else []
            task = replace(task, running=True, stack=stack, wait=Wait("its turn") if not on_loop else None)
        else:
            task, helpers = _awaiting(task, chains, [], loop.tid, moment)
        self._ping = moment.ping(target.task.get_loop())
        return [task, loop, *helpers]


def _thread_and_helpers(target: ThreadTarget, moment: Moment, follow_threads: bool = True) -> list[ThreadSample]:
    thread, frames = moment.thread(target), moment.frames(target.ident)
    if any("asyncio" in frame.f_code.co_filename for frame in frames[-3:]):
        from unhang.diagnosis import awaits

        if follow_threads and (task := awaits.main_task(frames)):
            thread, helpers = _awaiting(thread, awaits.follow(task), frames, thread.tid, moment)
            return [thread, *helpers]
    if follow_threads and (worker := _worker(_self_in(frames, ("threading.py", "join"), (_FUTURE, "result")), moment)):
        return [replace(thread, wait=Wait("thread", clean(worker.name))), *_helper_thread(worker, moment)]
    popen = _self_in(frames, ("subprocess.py", "wait"), ("subprocess.py", "communicate"))
    if children := _awaited_children(thread, getattr(popen, "pid", 0), moment):
        wait = thread.wait if thread.wait and thread.wait.kind == "pipe" else Wait("child")
        return [replace(thread, wait=replace(wait, child=children[0])), *sample_trees(children, moment.sockets)]
    return [thread]


def _awaited_children(thread: ThreadSample, known: int, moment: Moment) -> list[int]:
    """Not all of the thread's children: it is reused, and an earlier call may have left one running."""
    if child := known or (thread.wait and thread.wait.child):
        return [child]
    return moment.proc.children(thread.tid) if thread.wait and thread.wait.kind == "child" else []


def _awaiting(
    subject: ThreadSample, chains: list[Chain], outer: list[FrameType], loop_tid: int, moment: Moment
) -> tuple[ThreadSample, list[ThreadSample]]:
    """`subject` as it waits for these chains, and the threads and children that they wait for."""
    chain = max(chains, key=lambda chain: (chain.fd is not None, bool(chain.worker or chain.wait.child)))
    fds = [each.fd for each in chains if each.fd is not None]
    wait = (
        descriptor_wait(Waiter(moment.proc, loop_tid, moment.sockets), fds)
        if procfs.AVAILABLE
        else calling.sockets_wait(fds)
    )
    wait = wait or chain.wait
    workers = [worker for each in chains if (worker := _worker(each.worker, moment))]
    if workers and wait.kind == "thread":
        wait = Wait("thread", clean(workers[0].name))
    helpers = [thread for worker in workers for thread in _helper_thread(worker, moment)]
    children = {wait.child, *(each.wait.child for each in chains)} - {0}
    helpers += sample_trees(sorted(children), moment.sockets)
    return replace(subject, wait=wait, stack=stacks.record(outer + chain.frames)), helpers


def _worker(awaited: object, moment: Moment) -> threading.Thread | None:
    if awaited is None or isinstance(awaited, threading.Thread):
        return awaited
    return moment.pool_threads.get(awaited)


def _helper_thread(worker: threading.Thread, moment: Moment) -> list[ThreadSample]:
    target = ThreadTarget(worker.ident or 0, worker.native_id or 0)
    thread, *children = _thread_and_helpers(target, moment, follow_threads=False)
    return [replace(thread, name=clean(worker.name)), *children]


def _self_in(frames: list[FrameType], *methods: tuple[str, str]) -> Any:
    """The object whose method, one of these in the standard library, the thread is waiting in."""
    for frame in frames[-4:]:
        code = frame.f_code
        for file, name in methods:
            if code.co_name == name and code.co_filename.endswith(os.sep + file):
                return None if stacks.is_own_code(code.co_filename) else frame.f_locals.get("self")
    return None
