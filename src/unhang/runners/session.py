"""A process tree on Linux and macOS: a session, with a mark in its environment, and listed for the reaper."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from typing import Any

from unhang.runners import sweep
from unhang.runners.reaper import ledger
from unhang.system.processes import clock

MARKER_PREFIX = "UNHANG_TREE_"


class Session:
    """`Tree` says what the methods do."""

    def __init__(self, command: str | Sequence[str], env: Mapping[bytes, bytes], **options: Any) -> None:
        marker = MARKER_PREFIX + os.urandom(8).hex().upper()
        self._family = sweep.Family(marker, clock())
        ledger.write(self._family)  # Before the start, or our death just after it would leave the tree unlisted.
        try:
            self.process: subprocess.Popen[bytes] = subprocess.Popen(
                command, env={**env, marker.encode(): b"1"}, start_new_session=True, **options
            )
        except BaseException:
            self.release()
            raise
        self._family.root, self._family.latest = self.process.pid, clock()
        ledger.write(self._family)

    def send_signal(self, number: int) -> None:
        if self.process.returncode is None:
            with contextlib.suppress(OSError):
                os.killpg(self.process.pid, number)

    def stop(self, patience: float) -> None:
        sweep.stop([self._family], patience, self._collect)
        self.send_signal(signal.SIGKILL)  # In case /proc could not be read.

    def release(self) -> None:
        ledger.erase(self._family)

    def _collect(self) -> None:
        if self.process.poll() is not None:  # The root first: its exit code belongs to `Popen`.
            sweep.bury(-self.process.pid)
