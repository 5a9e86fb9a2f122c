"""A command attached to our own streams and signals, for `unhang run`."""

import hashlib
import os
import select
import signal
import stat
import subprocess
from collections.abc import Sequence
from typing import Any

from unhang.core.commands import ShellResult
from unhang.core.ending import Ending
from unhang.core.status import Reason, Status
from unhang.runners.context import CallContext
from unhang.runners.shell.capture import Capture
from unhang.runners.shell.work import ShellWork
from unhang.runners.tree import Tree

HASHED_INPUT = 16 * 1024 * 1024  # Bytes of a file on stdin that count for the identity, beside its size.

_INTERRUPTS = {getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT") if hasattr(signal, name)}
_MESSAGES = {getattr(signal, name) for name in ("SIGUSR1", "SIGUSR2") if hasattr(signal, name)}


class AttachedWork(ShellWork):
    def __init__(self, command: Sequence[str]) -> None:
        super().__init__(command)
        _open_standard_streams()
        self._input_start = os.lseek(0, 0, os.SEEK_CUR) if stat.S_ISREG(os.fstat(0).st_mode) else None
        self.arguments = {**self.arguments, "input": _input_identity(self._input_start)}
        self.own_code: int | None = None  # Of the last try, if it exited by itself.
        self._interrupted = False
        self._tree: Tree | None = None
        self._unsent: list[int] = []

    @property
    def can_be_retried(self) -> bool:
        """Not if its input comes through a pipe: a retry would get only what the first try had left."""
        mode = os.fstat(0).st_mode
        return not (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)) or _is_spent(0)

    def forward_signals(self) -> None:
        for number in _INTERRUPTS | _MESSAGES:
            if signal.getsignal(number) is not signal.SIG_IGN:  # As under nohup: the command inherits that.
                signal.signal(number, self._on_signal)

    def run(self, context: CallContext) -> Ending:
        if self._interrupted:
            return Ending(Status.FAILED, error=InterruptedError("A signal came first, so the command was not started."))
        self.own_code = None
        if self._input_start is not None:
            os.lseek(0, self._input_start, os.SEEK_SET)
        return super().run(context)

    def _on_signal(self, number: int, _frame: object) -> None:
        self._interrupted |= number in _INTERRUPTS
        if number not in self._unsent:
            self._unsent.append(number)
        self._send_signals()

    def _send_signals(self) -> None:
        """Called from both sides of the start, so a signal that arrives during it is sent once and not lost."""
        while self._tree:
            try:
                self._tree.send_signal(self._unsent.pop(0))
            except IndexError:
                return

    def _start(self) -> Tree:
        self._tree = super()._start()
        self._send_signals()
        return self._tree

    def _streams(self) -> dict[str, Any]:
        # Two pipes would shuffle lines that are bound for one place.
        # Windows gives every pipe the number 0, so there they cannot be told apart.
        stderr = subprocess.STDOUT if os.fstat(1).st_ino and os.path.sameopenfile(1, 2) else subprocess.PIPE
        return {"stdin": subprocess.DEVNULL if os.isatty(0) else None, "stdout": subprocess.PIPE, "stderr": stderr}

    def _take(self, context: CallContext, stream: int, kept: Capture, chunk: bytes) -> bool:
        super()._take(context, stream, kept, chunk)
        unsent = memoryview(chunk)
        while unsent:
            try:
                unsent = unsent[os.write(stream, unsent) :]
            except BlockingIOError:  # Node leaves its pipes non-blocking.
                select.select([], [stream], [])
            except OSError:  # Our reader has gone, and the command is to find that out as it would without us.
                return False
        return True

    def _ending(self, result: ShellResult, code: int) -> Ending:
        ending = super()._ending(result, code)
        if ending.status is not Status.UNKNOWN:
            self.own_code = code
        if self._interrupted and code != 0:  # An error that the signal provoked proves nothing about the work.
            return Ending(Status.UNKNOWN, result, Reason.CANCELLED, detail=ending.detail)
        return ending


def _open_standard_streams() -> None:
    """One that was closed for us would hand its number to the next file opened, and the output would go there."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)


def _is_spent(pipe: int) -> bool:
    """Empty and closed, as cron leaves it."""
    if not hasattr(select, "poll"):
        return False
    watch = select.poll()
    watch.register(pipe, select.POLLIN)
    return watch.poll(0) == [(pipe, select.POLLHUP)]


def _input_identity(offset: int | None) -> str | None:
    """A digest of a file on stdin. A pipe has none: it may never end, and what it holds so far is a matter of luck."""
    if offset is None:
        return None
    size = max(os.fstat(0).st_size - offset, 0)
    digest = hashlib.sha256(os.read(0, min(size, HASHED_INPUT))).hexdigest()
    os.lseek(0, offset, os.SEEK_SET)
    return f"{size} bytes, sha256 {digest[:16]}"
