"""Worker processes, and the idle ones that wait for the next call. There is no pool size, so no call ever queues."""

import atexit
import math
import pickle
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any
from weakref import WeakSet

from unhang.runners.process import stacks
from unhang.runners.process.channel import READY, Channel
from unhang.runners.process.remote import STOP
from unhang.runners.process.surroundings import Surroundings
from unhang.runners.tree import Tree
from unhang.runners.watchdog import watchdog
from unhang.system.forks import reset_after_fork
from unhang.system.workers import workers

MAX_IDLE = 8
MAX_UNCLAIMED = 2  # Workers that are still starting after their caller has left. Further ones are killed.
IDLE_SECONDS = 300.0
START_PATIENCE = 60.0  # Seconds for a worker's start and imports. It is then killed, and its call is `failed`.
EXIT_PATIENCE = 1.0  # Seconds for an idle worker to run its exit handlers.

# A fresh interpreter: a fork would copy our locks without their threads, and multiprocessing would run __main__ again.
_BOOT = "import sys; sys.path[:] = sys.argv[3:]; from unhang.runners.process.worker import main; main()"


class Worker:
    def __init__(self) -> None:
        self._imported: set[str] | None = None
        self._surroundings: Surroundings | None = None  # As it was last told.
        self.idle_since = 0.0
        self.is_starting = True
        self._closing = threading.Lock()  # Or `end` could close a descriptor that the sampler or a cancel is using.
        with ExitStack() as theirs, ExitStack() as ours:
            lines = [socket.socketpair() for _ in range(2)]
            main_line, self._side_line = (ours.enter_context(near) for near, _ in lines)
            self.tree = _start([theirs.enter_context(far) for _, far in lines])
            ours.pop_all()
        self.channel = Channel(main_line)

    def prepare(self, modules: set[str]) -> tuple[Any, ...]:
        """Waits for it to start and to import `modules`. This is apart from the call, which has provably not begun."""
        if self._imported is not None and modules <= self._imported:
            return READY
        self.channel.socket.settimeout(START_PATIENCE)
        self.is_starting = True
        try:
            self.send_order(sorted(modules))
            reply = self.channel.receive()
        finally:
            self.is_starting = False
        self.channel.socket.settimeout(None)
        if reply == READY:
            self._imported = modules | (self._imported or set())
        return reply

    def send_order(self, order: list[str] | bytes) -> None:
        news = None
        if not (self._surroundings and self._surroundings.still_hold()):
            news = self._surroundings = Surroundings.here()
        self.channel.send(news, order)

    def stack(self, *, is_async: bool) -> stacks.Frames | None:
        with self._closing, suppress(OSError):
            if not self.is_starting and self.tree.process.poll() is None:
                return stacks.request(self.tree.process.pid, self._side_line, is_async=is_async)
        return None

    def ask_to_stop(self) -> None:
        with self._closing, suppress(OSError):
            self._side_line.send(STOP)

    def hang_up(self) -> None:
        """Ends the worker's loop, and wakes any thread of ours that waits for it."""
        with self._closing, suppress(OSError):
            self.channel.socket.shutdown(socket.SHUT_RDWR)

    def end(self, patience: float = 0.0) -> None:
        """Stops its tree, once it has had `patience` seconds to exit by itself."""
        self.hang_up()
        with suppress(subprocess.TimeoutExpired):
            self.tree.process.wait(patience)
        self.tree.stop()
        with self._closing:
            self.close_lines()

    def close_lines(self) -> None:
        self.channel.socket.close()
        self._side_line.close()


def _start(lines: list[socket.socket]) -> Tree:
    numbers = [line.fileno() for line in lines]
    flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    command = [sys.executable, *flags, "-c", _BOOT, *map(str, [*numbers, *sys.path])]
    if sys.platform != "win32":
        return Tree(command, stdin=subprocess.DEVNULL, pass_fds=numbers)
    # A venv's python.exe only launches the real one, which would then not get the sockets that we share by pid.
    command[0] = sys._base_executable
    launcher = {} if command[0] == sys.executable else {"__PYVENV_LAUNCHER__": sys.executable}
    tree = Tree(command, stdin=subprocess.PIPE, extra_env=launcher)
    with tree.process.stdin as pipe:
        pickle.dump([line.share(tree.process.pid) for line in lines], pipe)
    return tree


class Pool:
    def __init__(self) -> None:
        self._all: WeakSet[Worker] = WeakSet()
        self.after_fork()
        reset_after_fork(self)

    def after_fork(self) -> None:
        for worker in self._all:  # They are the parent's.
            worker.close_lines()
            worker.tree.process.poll()  # Finds that it is no child of ours, and so will not warn that it still runs.
        self._all = WeakSet()
        self._idle: list[Worker] = []
        self._unclaimed: list[Worker] = []
        self._lock = threading.Lock()
        self.due = math.inf

    def take(self) -> Worker:
        while worker := self._warmest():
            if worker.tree.process.poll() is None:
                return worker
            worker.end()
        worker = Worker()
        self._all.add(worker)
        return worker

    def keep_starting(self, worker: Worker) -> bool:
        """Whether a worker whose caller has left may finish starting. Short calls in a row must not pile them up."""
        with self._lock:
            self._unclaimed = [each for each in self._unclaimed if each.is_starting and each is not worker]
            if len(self._unclaimed) >= MAX_UNCLAIMED:
                return False
            self._unclaimed.append(worker)
        return True

    def give_back(self, worker: Worker) -> None:
        worker.idle_since = time.monotonic()
        with self._lock:
            self._idle.append(worker)
            self._trim()
            watchdog.watch(self)

    def on_due(self) -> None:
        with self._lock:
            self._trim()

    def close(self) -> None:
        with self._lock:
            idle, self._idle = self._idle, []
        for worker in idle:
            worker.hang_up()
        deadline = time.monotonic() + EXIT_PATIENCE
        for worker in idle:
            worker.end(deadline - time.monotonic())

    def _warmest(self) -> Worker | None:
        with self._lock:
            return self._idle.pop() if self._idle else None

    def _trim(self) -> None:
        stale = time.monotonic() - IDLE_SECONDS
        while self._idle and (len(self._idle) > MAX_IDLE or self._idle[0].idle_since <= stale):
            if not workers.submit(partial(self._idle[0].end, EXIT_PATIENCE)):
                break  # No thread is to be had just now, so the worker stays a little longer.
            del self._idle[0]
        self.due = self._idle[0].idle_since + IDLE_SECONDS if self._idle else math.inf


pool = Pool()
atexit.register(pool.close)
