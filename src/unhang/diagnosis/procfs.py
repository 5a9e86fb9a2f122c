"""Reads Linux's /proc. Nothing here stops, signals or traces the target."""

import functools
import os
import re
import sys
from typing import NamedTuple

from unhang.system.processes import can_be_seen

AVAILABLE = sys.platform == "linux" and can_be_seen()
LISTS_CHILDREN = os.path.exists("/proc/thread-self/children")
CHUNK = 8192
MAX_FILE = 8 << 20

_STATUS = re.compile(
    rb"Name:\t([^\n]*).*?\nState:\t(.).*?\nPPid:\t(\d+)(?:.*\nvoluntary_ctxt_switches:\t(\d+))?", re.DOTALL
)
_INTERPRETER_DATA = re.compile(
    rb"^(\w+)-(\w+) rw.*/(?:lib)?python[^/\n]*\n(?:\2-(\w+) rw-p \w+ 00:00 0 *\n)?", re.MULTILINE
)


class Counters(NamedTuple):
    name: str
    state: str
    parent: int
    wakeups: int | None
    cpu: float
    queued: float
    moved: int


class Proc:
    """The files of one process. What cannot be read, because it is gone or forbidden, comes back empty."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.root = f"/proc/{pid}/" if AVAILABLE else f"{os.devnull}/"  # where nothing can be read

    def read(self, name: str, offset: int = 0, limit: int = MAX_FILE) -> bytes:
        try:
            with open(self.root + name, "rb") as file:
                return os.pread(file.fileno(), limit, offset) if offset else file.read(limit)
        except (OSError, OverflowError):
            return b""

    def memory(self, address: int, size: int) -> bytes:
        """The bytes that a pointer leads to, such as a system call's argument."""
        return self.read("mem", address, size)

    def descriptor(self, fd: int) -> str:
        """What a descriptor is open on: a path, "socket:[inode]" or "pipe:[inode]"."""
        try:
            return os.readlink(f"{self.root}fd/{fd}")
        except OSError:
            return ""

    def numbers(self, directory: str) -> list[int]:
        try:
            return sorted(map(int, os.listdir(self.root + directory)))
        except OSError:
            return []

    def counters(self, tid: int) -> Counters | None:
        status = _STATUS.match(self.read(f"task/{tid}/status"))
        if status is None:
            return None
        name, state, parent, wakeups = status.groups()
        schedule = self.read(f"task/{tid}/schedstat").split()
        if schedule and int(schedule[0]):
            cpu, queued = int(schedule[0]) / 1e9, int(schedule[1]) / 1e9
        else:  # a kernel built without scheduler statistics
            cpu, queued = self._ticks(f"task/{tid}/stat", 11), 0.0
        moved = sum(map(int, self.read(f"task/{tid}/io").split()[1:4:2]))
        woke = None if wakeups is None else int(wakeups)
        return Counters(name.decode(errors="replace"), state.decode(), int(parent), woke, cpu, queued, moved)

    def reaped_cpu(self) -> float:
        return self._ticks("stat", 13)

    def _ticks(self, name: str, field: int) -> float:
        fields = self.read(name).rpartition(b")")[2].split()
        return sum(map(int, fields[field : field + 2])) / os.sysconf("SC_CLK_TCK")

    def children(self, tid: int) -> list[int]:
        if LISTS_CHILDREN:
            return [int(pid) for pid in self.read(f"task/{tid}/children").split()]
        if tid != self.pid or not can_be_seen():
            return []
        import psutil  # it searches all processes, and cannot tell which thread started a child

        try:
            return [child.pid for child in psutil.Process(self.pid).children()]
        except psutil.Error:
            return []

    def command(self) -> list[str]:
        return self.read("cmdline").decode(errors="replace").rstrip("\0").split("\0")

    @functools.cached_property
    def interpreter_data(self) -> list[range]:
        """Where a Python interpreter keeps its static data. The GIL is there; a program's own locks are on the heap."""
        found = _INTERPRETER_DATA.findall(self.read("maps"))
        return [range(int(start, 16), int(bss_end or end, 16)) for start, end, bss_end in found]


class OwnProc(Proc):
    """This process's files, read without letting go of the GIL.

    Next to a thread that computes, taking the GIL back costs 5 ms, and one sample makes some fifteen system calls of a
    few microseconds each.
    """

    def __init__(self, pid: int) -> None:
        import ctypes

        super().__init__(pid)
        self._libc = ctypes.PyDLL(None)
        self._libc.pread.argtypes = ctypes.c_int, ctypes.c_char_p, ctypes.c_size_t, ctypes.c_long
        self._libc.readlink.argtypes = ctypes.c_char_p, ctypes.c_char_p, ctypes.c_size_t
        self._new_buffer = ctypes.c_char * CHUNK

    def read(self, name: str, offset: int = 0, limit: int = MAX_FILE) -> bytes:
        fd = self._libc.open((self.root + name).encode(), os.O_RDONLY | os.O_CLOEXEC)
        if fd < 0:
            return b""
        data, buffer = bytearray(), self._new_buffer()
        try:
            while (size := self._libc.pread(fd, buffer, min(CHUNK, limit - len(data)), offset + len(data))) > 0:
                data += buffer.raw[:size]
        finally:
            self._libc.close(fd)
        return bytes(data)

    def descriptor(self, fd: int) -> str:
        buffer = self._new_buffer()
        self._libc.readlink(f"{self.root}fd/{fd}".encode(), buffer, CHUNK)
        return os.fsdecode(buffer.value)


@functools.lru_cache(maxsize=1)  # by pid, so that a forked child gets its own
def own(pid: int) -> Proc:
    if AVAILABLE:
        try:
            return OwnProc(pid)
        except (ImportError, OSError):  # no ctypes, or a static build
            pass
    return Proc(pid)
