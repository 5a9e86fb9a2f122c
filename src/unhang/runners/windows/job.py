"""A process tree as a Job Object. No descendant can leave it, and Windows ends it when we die.

Windows has no SIGTERM, so the tree gets no warning. A program that asks to break away from its job is refused.
"""

import ctypes
import os
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from ctypes import c_int64, c_size_t, c_uint32, c_void_p
from typing import Any

from unhang.runners.sweep import KILL_PATIENCE
from unhang.runners.windows.programs import command_line
from unhang.system.native import library

# From winnt.h, winbase.h and ntstatus.h.
CREATE_SUSPENDED, CREATE_NEW_PROCESS_GROUP, CREATE_NO_WINDOW = 0x4, 0x200, 0x0800_0000
ACCOUNTING, EXTENDED_LIMITS = 1, 9
KILL_ON_JOB_CLOSE = 0x2000
STATUS_CONTROL_C_EXIT = 0xC000_013A  # The exit code of what we end, so that nobody takes it for the program's own.


class _Limits(ctypes.Structure):
    _fields_ = (
        ("times", c_int64 * 2),
        ("flags", c_uint32),
        ("working_set", c_size_t * 2),
        ("processes", c_uint32),
        ("affinity", c_size_t),
        ("priorities", c_uint32 * 2),
        ("io", c_int64 * 6),
        ("memory", c_size_t * 4),
    )


class _Accounts(ctypes.Structure):
    _fields_ = (("times", c_int64 * 4), ("totals", c_uint32 * 2), ("active", c_uint32), ("ended", c_uint32))


class Job:
    """`Tree` says what the methods do."""

    def __init__(self, command: str | Sequence[str], env: Mapping[str, str], **options: Any) -> None:
        if not isinstance(command, str):
            path = env.get("PATH") or os.environ.get("PATH", "")
            command = command_line(command, path, os.fspath(options.get("cwd") or "."))
        # A hidden console keeps its prompts from ours. But what prints to our console must share it, deaf to Ctrl-C.
        console = CREATE_NO_WINDOW if options.get("stdout") else CREATE_NEW_PROCESS_GROUP
        # Suspended, or it could start a child before it is in the job.
        self.process: subprocess.Popen[bytes] = subprocess.Popen(
            command, env=env, creationflags=console | CREATE_SUSPENDED, **options
        )
        root = c_void_p(int(self.process._handle))  # type: ignore[attr-defined]
        self._closing = threading.Lock()  # Or `release` could close the handle while another thread is in `stop`.
        self._kernel = library("kernel32")
        self._job = c_void_p(self._kernel.CreateJobObjectW(None, None))
        self._limit(KILL_ON_JOB_CLOSE)
        self._kernel.AssignProcessToJobObject(self._job, root)  # Where a sandbox forbids it, only the root is ended.
        library("ntdll").NtResumeProcess(root)

    def send_signal(self, number: int) -> None:
        """Windows has no signal to ask with, so any one ends the tree."""
        self._kernel.TerminateJobObject(self._job, c_uint32(STATUS_CONTROL_C_EXIT))
        with suppress(OSError):
            self.process.kill()

    def stop(self, patience: float) -> None:
        give_up = time.monotonic() + KILL_PATIENCE
        with self._closing:
            self.send_signal(0)
            while self._active() and time.monotonic() < give_up:
                time.sleep(0.01)

    def release(self) -> None:
        with self._closing:
            if self._job:
                self._limit(0)
                job, self._job = self._job, c_void_p()
                self._kernel.CloseHandle(job)

    def _limit(self, flags: int) -> None:
        limits = _Limits(flags=flags)
        self._kernel.SetInformationJobObject(self._job, EXTENDED_LIMITS, ctypes.byref(limits), ctypes.sizeof(limits))

    def _active(self) -> int:
        found = _Accounts()
        if self._job:  # A null handle would ask about the job that we are in ourselves.
            self._kernel.QueryInformationJobObject(
                self._job, ACCOUNTING, ctypes.byref(found), ctypes.sizeof(found), None
            )
        return int(found.active)
