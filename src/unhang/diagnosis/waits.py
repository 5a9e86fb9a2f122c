"""Works out what a sleeping thread waits on, from the system call that it is in."""

import os
import re
import struct
import time
from collections.abc import Iterable
from typing import NamedTuple

from unhang.core.diagnosis import Wait
from unhang.diagnosis.procfs import AVAILABLE, Proc
from unhang.diagnosis.sockets import SocketTable
from unhang.diagnosis.text import clean

MAX_DESCRIPTORS = 64  # of one poll, select or epoll
MAX_PATH = 4096

# The calls that a thread can sleep in, by their numbers on x86-64 and on ARM64.
_NUMBERS = {
    "io": ((0, 1, 17, 18, 19, 20, 40, 42, 43, 44, 45, 46, 47, 74, 75, 275, 288, 299, 307),
           (63, 64, 65, 66, 67, 68, 71, 76, 82, 83, 202, 203, 206, 207, 211, 212, 242, 243, 269)),
    "open": ((257,), (56,)),
    "poll": ((7,), ()),
    "ppoll": ((271,), (73,)),
    "select": ((23,), ()),
    "pselect": ((270,), (72,)),
    "epoll": ((232, 281), (22,)),
    "epoll2": ((441,), (441,)),
    "futex": ((202,), (98,)),
    "nanosleep": ((35,), (101,)),
    "clock_nanosleep": ((230,), (115,)),
    "wait4": ((61,), (260,)),
    "waitid": ((247,), (95,)),
    "file lock": ((72, 73), (25, 32)),
    "signal": ((34, 128, 130), (133, 137)),
}  # fmt: skip
_COLUMN = {"x86_64": 0, "aarch64": 1}.get(os.uname().machine) if AVAILABLE else None
_CALLS = {} if _COLUMN is None else {number: name for name, row in _NUMBERS.items() for number in row[_COLUMN]}

KNOWS_SYSCALLS = _COLUMN is not None

# The kernel function that it sleeps in says less, but needs no permission to trace.
_CHANNELS = (
    ("futex", "lock"),
    ("nanosleep", "sleep"),
    ("do_wait", "child"),
    ("pipe|fifo|wait_for_partner", "pipe"),
    ("locks_|lock_inode|setlk", "file lock"),
    ("poll|select", "event loop"),
    ("sk_|sock|inet_|tcp_|unix_|wait_woken|more_packets", "socket"),
    ("sigsuspend|sigtimedwait|pause", "signal"),
)
FUTEX_COMMAND, FUTEX_WAIT, FUTEX_CLOCK_REALTIME, TIMER_ABSTIME, P_PID = 0x7F, 0, 0x100, 1, 1


class Waiter(NamedTuple):
    """A thread, and where to look up what it has open."""

    proc: Proc
    tid: int
    sockets: SocketTable


class Syscall(NamedTuple):
    name: str  # a key of _NUMBERS; "running"; or empty if it is another call, or the kernel will not say
    args: list[int]


def syscall(proc: Proc, tid: int) -> Syscall:
    """The system call that a thread sleeps in."""
    fields = proc.read(f"task/{tid}/syscall").split()
    if len(fields) <= 6:
        return Syscall("running" if fields == [b"running"] else "", [])
    return Syscall(_CALLS.get(int(fields[0]), ""), [int(field, 16) for field in fields[1:7]])


def descriptors(proc: Proc, call: Syscall) -> tuple[list[int] | None, float | None]:
    """The descriptors that a system call waits on, and its timeout. None for what is not known, or not there."""
    name, args = call
    match name:
        case "io":
            return [args[0]], None
        case "poll" | "ppoll":
            timeout = _milliseconds(args[2]) if name == "poll" else _seconds(proc, args[2])
            return _polled(proc, args[0], args[1]), timeout
        case "select" | "pselect":
            return _selected(proc, args[0], args[1:3]), _seconds(proc, args[4], unit=1e6 if name == "select" else 1e9)
        case "epoll" | "epoll2":
            fds = re.findall(rb"tfd: *(\d+)", proc.read(f"fdinfo/{args[0]}"))[:MAX_DESCRIPTORS]
            return list(map(int, fds)), _milliseconds(args[3]) if name == "epoll" else _seconds(proc, args[3])
    return None, None


def thread_wait(waiter: Waiter) -> Wait | None:
    """None if the thread has woken meanwhile, or the kernel will not say."""
    proc = waiter.proc
    call, args = found = syscall(proc, waiter.tid)
    fds, timeout = descriptors(proc, found)
    match call:
        case "running":
            return None
        case "":
            return _channel_wait(waiter)
        case "io":
            return descriptor_wait(waiter, fds or ())
        case "open":  # a FIFO with nobody at the other end, or a network file system
            return Wait("file", clean(os.fsdecode(proc.memory(args[1], MAX_PATH).partition(b"\0")[0])))
        case "poll" | "ppoll" | "select" | "pselect" if fds == []:
            return Wait("sleep", timeout=timeout)
        case "poll" | "ppoll" | "select" | "pselect" | "epoll" | "epoll2":
            wait = descriptor_wait(waiter, fds or (), timeout, in_loop=call.startswith("epoll"))
            return wait or Wait("event loop", timeout=timeout)
        case "futex":
            return _futex_wait(proc, address=args[0], operation=args[1], timespec=args[3])
        case "nanosleep":
            return Wait("sleep", timeout=_seconds(proc, args[0]))
        case "clock_nanosleep":
            return Wait("sleep", timeout=_seconds(proc, args[2], until=args[0] if args[1] & TIMER_ABSTIME else None))
        case "wait4":
            return Wait("child", child=max(_signed(args[0]), 0))
        case "waitid":
            return Wait("child", child=args[1] if args[0] == P_PID else 0)
        case "file lock":
            return Wait(call, clean(proc.descriptor(args[0])))
    return Wait(call)


def _channel_wait(waiter: Waiter) -> Wait | None:
    proc, tid, _ = waiter
    channel = proc.read(f"task/{tid}/wchan").decode(errors="replace")
    kind = next((kind for pattern, kind in _CHANNELS if re.search(pattern, channel)), None)
    if kind in ("socket", "event loop"):
        # Which descriptor is not known, so every connection of the process is a suspect.
        fds = [fd for fd in proc.numbers("fd")[:MAX_DESCRIPTORS] if proc.descriptor(fd).startswith("socket:")]
        return descriptor_wait(waiter, fds, in_loop=True) or Wait(kind)
    return Wait(kind) if kind else None


def descriptor_wait(
    waiter: Waiter, fds: Iterable[int], timeout: float | None = None, in_loop: bool = False
) -> Wait | None:
    """The most telling of the descriptors. An event loop's own plumbing does not count."""
    proc, _, sockets = waiter
    links = {fd: proc.descriptor(fd) for fd in fds}
    found = [sockets.find(proc, fd, int(link[8:-1])) for fd, link in links.items() if link.startswith("socket:[")]
    if peers := [each for each in found if each.address and not each.listening]:
        addresses = sorted({each.address for each in peers})
        counts = [each.moved for each in peers if each.moved is not None]
        silences = [each.silent_for for each in peers if each.silent_for is not None]
        detail = addresses[0] + (f" and {len(addresses) - 1} more" if addresses[1:] else "")
        moved, silent_for = sum(counts) if counts else None, min(silences, default=None)
        return Wait("socket", clean(detail), moved, silent_for, timeout, own_port=0 if peers[1:] else peers[0].own_port)
    if listener := next((each for each in found if each.listening), None):
        return Wait("listening socket", clean(listener.address), timeout=timeout)
    if pipes := {fd: link for fd, link in links.items() if link.startswith("pipe:[")}:
        standard = next((name for fd, name in enumerate(("stdin", "stdout", "stderr")) if fd in pipes), "")
        child = 0 if standard else _child_with(waiter, set(pipes.values()))
        if standard or child or not in_loop:
            return Wait("pipe", standard, timeout=timeout, child=child)
    if path := next((link for link in links.values() if link.startswith("/")), None):
        kind = "terminal" if path.startswith(("/dev/pts/", "/dev/tty")) else "file"
        return Wait(kind, clean(path), timeout=timeout)
    return Wait("socket", timeout=timeout) if found and not in_loop else None


def _child_with(waiter: Waiter, pipes: set[str]) -> int:
    """The child, of this thread or the main one, that has one of these pipes as a standard stream."""
    proc = waiter.proc
    children = [pid for tid in {waiter.tid, proc.pid} for pid in proc.children(tid)][-MAX_DESCRIPTORS:]
    return next((pid for pid in children if any(Proc(pid).descriptor(fd) in pipes for fd in range(3))), 0)


def _polled(proc: Proc, address: int, count: int) -> list[int] | None:
    size = min(count & 0xFFFFFFFF, MAX_DESCRIPTORS) * 8
    data = proc.memory(address, size)
    return [fd for (fd,) in struct.iter_unpack("=i4x", data) if fd >= 0] if len(data) == size else None


def _selected(proc: Proc, count: int, addresses: list[int]) -> list[int]:
    count = min(_signed(count), 1024)
    bits = 0
    for address in filter(None, addresses):
        bits |= int.from_bytes(proc.memory(address, (count + 7) // 8), "little")
    return [fd for fd in range(count) if bits >> fd & 1][:MAX_DESCRIPTORS]


def _futex_wait(proc: Proc, address: int, operation: int, timespec: int) -> Wait:
    if any(address in span for span in proc.interpreter_data):
        return Wait("GIL")
    clock = time.CLOCK_REALTIME if operation & FUTEX_CLOCK_REALTIME else time.CLOCK_MONOTONIC
    return Wait("lock", timeout=_seconds(proc, timespec, None if operation & FUTEX_COMMAND == FUTEX_WAIT else clock))


def _seconds(proc: Proc, address: int, until: int | None = None, unit: float = 1e9) -> float | None:
    """The length of a timespec; or, if it is a moment on the clock `until`, the time left."""
    data = proc.memory(address, 16) if address else b""
    if len(data) < 16 or until not in (None, time.CLOCK_REALTIME, time.CLOCK_MONOTONIC):
        return None
    whole, fraction = struct.unpack("=qq", data)
    return round(float(whole + fraction / unit - (0 if until is None else time.clock_gettime(until))), 4)


def _milliseconds(register: int) -> float | None:
    return None if _signed(register) < 0 else _signed(register) / 1000


def _signed(register: int) -> int:
    return (register & 0x7FFFFFFF) - (register & 0x80000000)
