"""Calls into Windows and macOS for what neither Python nor psutil offers."""

import ctypes
import sys
from functools import cache
from typing import Any

# From winnt.h and sys/proc_info.h.
THREAD_QUERY_LIMITED_INFORMATION = 0x800
PROC_PIDTHREADID64INFO = 15


@cache
def library(name: str | None) -> Any:
    """Our own copy, so that the types which we declare disturb no other user of it."""
    if sys.platform != "win32":
        return ctypes.CDLL(name)
    loaded = ctypes.WinDLL(name)
    if name == "kernel32":
        loaded.CreateJobObjectW.restype = loaded.OpenThread.restype = ctypes.c_void_p
    return loaded


def thread_cpu(pid: int, thread: int) -> tuple[float, int] | None:
    """The CPU seconds of one of our threads, and a count that grows whenever it runs, however briefly."""
    if sys.platform == "win32":
        kernel = library("kernel32")
        if not (handle := ctypes.c_void_p(kernel.OpenThread(THREAD_QUERY_LIMITED_INFORMATION, False, thread))):
            return None
        began, ended, system, user, cycles = (ctypes.c_uint64() for _ in range(5))
        known = kernel.GetThreadTimes(handle, *map(ctypes.byref, (began, ended, system, user)))
        kernel.QueryThreadCycleTime(handle, ctypes.byref(cycles))  # The times move in steps of 16 ms.
        kernel.CloseHandle(handle)
        return ((system.value + user.value) / 1e7, cycles.value) if known else None
    if ask := getattr(library(None), "proc_pidinfo", None):  # psutil gives a Mac's threads numbers of its own.
        info = (ctypes.c_uint64 * 14)()  # A proc_threadinfo, which begins with two times in nanoseconds.
        if ask(pid, PROC_PIDTHREADID64INFO, ctypes.c_uint64(thread), info, ctypes.sizeof(info)) > 0:
            return (info[0] + info[1]) / 1e9, info[0] + info[1]
    return None


def mac_id() -> str:
    """The start of a Mac's hardware UUID, or nothing."""
    uuid, one_second = ctypes.create_string_buffer(16), (ctypes.c_long * 2)(1, 0)
    ask = getattr(library(None), "gethostuuid", None)
    return uuid.raw[:4].hex() if ask and ask(uuid, one_second) == 0 else ""
