"""Reads another process's Python stacks with py-spy."""

import os
import shutil
import subprocess
import sysconfig
from typing import NamedTuple

import msgspec

from unhang.core.diagnosis import Frame
from unhang.core.problems import missing_extra
from unhang.diagnosis import stacks
from unhang.diagnosis.text import clean

TIMEOUT = 5.0  # seconds for one process

NOT_INSTALLED = str(missing_extra("Reading Python stacks with py-spy", "spy"))
NOT_ALLOWED = (
    "py-spy may not read process {pid}, so there are no Python stacks. Run as root, "
    "or set kernel.yama.ptrace_scope to 0; a container needs --cap-add SYS_PTRACE."
)


class NoStacks(Exception):
    """Says why not, and what to do about it."""


class Spied(NamedTuple):
    name: str
    stack: tuple[Frame, ...]
    holds_gil: bool


class _Frame(msgspec.Struct):
    name: str
    filename: str
    line: int


class _Thread(msgspec.Struct):
    frames: list[_Frame]
    owns_gil: bool = False
    os_thread_id: int | None = None
    thread_name: str | None = None


def read_stacks(pid: int) -> dict[int, Spied]:
    """The Python threads of a process, by their native ids."""
    # A tool installer puts only unhang's own script on PATH, so look next to it first.
    program = shutil.which("py-spy", path=sysconfig.get_path("scripts")) or shutil.which("py-spy")
    if program is None:
        raise NoStacks(NOT_INSTALLED)
    # Without --nonblocking py-spy pauses the target, which would stay paused for as long as we or py-spy were.
    command = [program, "dump", "--nonblocking", "--json", "--pid", str(pid)]
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=TIMEOUT)
        threads = msgspec.json.decode(done.stdout, type=list[_Thread]) if done.returncode == 0 else None
    except subprocess.TimeoutExpired as error:
        raise NoStacks(_failed(pid, "it timed out")) from error
    except (OSError, msgspec.DecodeError) as error:
        raise NoStacks(_failed(pid, str(error))) from error
    if threads is None:
        complaint = os.fsdecode(done.stderr)
        raise NoStacks(NOT_ALLOWED.format(pid=pid) if "permission" in complaint.lower() else _failed(pid, complaint))
    return {_native_id(thread, pid): _spied(thread) for thread in threads}


def _native_id(thread: _Thread, pid: int) -> int:
    return pid if thread.thread_name == "MainThread" else thread.os_thread_id or pid


def _spied(thread: _Thread) -> Spied:
    places = [(frame.filename, frame.line, frame.name.rpartition(".")[2]) for frame in reversed(thread.frames)]
    return Spied(clean(thread.thread_name or ""), stacks.cut(places), thread.owns_gil)


def _failed(pid: int, complaint: str) -> str:
    return f"py-spy could not read process {pid} ({clean(complaint.strip())}). Try again, or upgrade py-spy."
