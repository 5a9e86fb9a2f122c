"""Stops our process trees when we die without the chance to, as by SIGKILL.

The reaper is one idle `sh` that reads a pipe which only we hold open. When the pipe closes it becomes a Python that
reads the trees from a ledger. So a tree costs a few writes to a file in memory, and no Python waits beside us.
PR_SET_PDEATHSIG would not do: it reaches only the direct child, and fires when the thread that started it ends.

It cannot help if it is killed along with us, or where there is no /bin/sh.
"""

import atexit
import contextlib
import os
import select
import subprocess
import sys
import threading

from unhang.runners import sweep
from unhang.system.forks import reset_after_fork

_SLOT = 96  # Bytes for each tree in the ledger.
# In the background, so that it is not our child: a wait() for all children, or a kill of them, must pass it by.
# The ledger arrives as stdout. A line on the pipe says that there is nothing to do.
_SCRIPT = 'exec 3<&0 4<&1 >/dev/null; { read -r _ <&3 || exec "$@" <&4; } &'
_SWEEP = "import sys; sys.path += sys.argv[1:]; from unhang.runners.sweep import stop_orphans; stop_orphans()"
_OUR_FOLDER = os.path.abspath(os.path.join(__file__, "..", "..", ".."))


class Ledger:
    """The trees that this process answers for."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._file: int | None = None
        self._lifeline: int | None = None
        self._slots: dict[sweep.Family, int] = {}
        self._free: list[int] = []

    def write(self, family: sweep.Family) -> None:
        with self._lock:
            if self._file is None:
                self._file = _nameless_file()
            if family not in self._slots:
                self._ensure_reaper(self._file)
                self._slots[family] = self._free.pop() if self._free else len(self._slots)
            _fill(self._file, self._slots[family], str(family))

    def erase(self, family: sweep.Family) -> None:
        with self._lock:
            if self._file is not None and (slot := self._slots.pop(family, None)) is not None:
                _fill(self._file, slot, "")
                self._free.append(slot)

    def dismiss_reaper(self) -> None:
        """Spares a clean exit the start of another Python."""
        with self._lock, contextlib.suppress(OSError):
            if self._lifeline is not None and not self._slots:
                lifeline, self._lifeline = self._lifeline, None
                with open(lifeline, "wb", buffering=0) as pipe:
                    pipe.write(b"\n")

    def after_fork(self) -> None:
        """The child's copy of the pipe would hide the parent's death from the reaper."""
        for descriptor in (self._file, self._lifeline):
            if descriptor is not None:
                os.close(descriptor)
        Ledger.__init__(self)

    def _ensure_reaper(self, file: int) -> None:
        if self._lifeline is not None:
            if not hasattr(select, "poll"):  # eventlet takes it away.
                return
            watch = select.poll()
            watch.register(self._lifeline, select.POLLERR)
            if not watch.poll(0):
                return
            os.close(self._lifeline)  # Someone killed it.
            self._lifeline = None
        path = [_OUR_FOLDER, *(folder for folder in map(str, sys.path) if os.path.isabs(folder))]
        reading, self._lifeline = os.pipe()
        copy = os.dup(file)  # gevent starts a child with `os.fork`, and `after_fork` then closes the original.
        try:
            subprocess.call(
                ["/bin/sh", "-c", _SCRIPT, "unhang-reaper", sys.executable, "-IS", "-c", _SWEEP, *path],
                stdin=reading,
                stdout=copy,
                stderr=subprocess.DEVNULL,
                cwd="/",
                start_new_session=True,
            )
        except FileNotFoundError:
            pass  # An image with no shell: trees are still stopped, but not after our own death.
        finally:
            os.close(reading)
            os.close(copy)


def _fill(file: int, slot: int, text: str) -> None:
    os.pwrite(file, f"{text:{_SLOT - 1}}\n".encode(), slot * _SLOT)


def _nameless_file() -> int:
    if hasattr(os, "memfd_create"):
        return os.memfd_create("unhang-trees")
    import tempfile

    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


ledger = Ledger()
atexit.register(ledger.dismiss_reaper)
reset_after_fork(ledger)
