"""Two things that CPython can do and has no Python API for. Its memory is read through /proc, so no read can crash."""

import functools
import os
import socket
import struct
import sys
import threading
from collections.abc import Callable
from itertools import pairwise
from types import BuiltinMethodType, FrameType
from typing import Any
from weakref import WeakKeyDictionary

from unhang.core.targets import ThreadTarget
from unhang.diagnosis import procfs, waits

NEWEST = (3, 14)
WORD = 8
STATE_WORDS = 32  # of a PyThreadState: as far as its thread's ids
FRAME_HEADER_WORDS = 10
MOST_THREADS = 100_000

_states: WeakKeyDictionary[threading.Thread, int] = WeakKeyDictionary()


@functools.cache
def lacking() -> str:
    """What this platform lacks for a safe cut; empty if nothing."""
    if not (procfs.AVAILABLE and waits.KNOWS_SYSCALLS):
        return "that needs Linux on x86-64 or ARM64"
    if sys.implementation.name != "cpython" or sys.version_info[:2] > NEWEST or "t" in getattr(sys, "abiflags", ""):
        return "that needs CPython up to {}.{}, with the GIL".format(*NEWEST)
    try:
        _api()
        if procfs.own(os.getpid()).read(f"task/{threading.get_native_id()}/syscall") and _trampoline():
            return ""
    except (ImportError, AttributeError, OSError, ValueError):
        pass
    return "this process may not look at its own threads"


def set_profile(thread: ThreadTarget, function: Callable[..., object]) -> bool:
    """`sys.setprofile` for another thread. False if that thread is gone."""
    alive, call = _running(thread), _trampoline()
    state = _state_of(alive)
    # A thread that exits takes this lock before it frees its state, so it cannot free it while we write there.
    with threading._active_limbo_lock:  # type: ignore[attr-defined]
        if not (state and _running(thread) is alive):
            return False
        _api()._PyEval_SetProfile(state, call, function)
    return True


def has_profile(thread: ThreadTarget, function: object) -> bool:
    return id(function) in _words(_state_of(_running(thread)), STATE_WORDS)


def holds_socket(frame: FrameType, fd: int) -> bool:
    """Whether a socket object with that descriptor is in a frame's own variables, or an operand of its current call.

    An attribute would not do: since the call began, another thread may have closed that socket and put a new one there.
    """
    code = frame.f_code
    slots = len({*code.co_varnames, *code.co_cellvars, *code.co_freevars}) + code.co_stacksize
    kinds = {id(kind) for kind in _with_subclasses(socket.SocketType)}
    *_, data = _words(id(frame), 4)  # the count of references, the type, f_back, f_frame
    addresses = [word & ~1 for word in _words(data, FRAME_HEADER_WORDS + slots) if word >> 16]  # 3.14 tags bit 0
    objects = (_object_or_its_self(address) for address in addresses[::-1])
    return any(words and words[1] in kinds and words[2] & 0xFFFFFFFF == fd for words in objects)


def _object_or_its_self(address: int) -> tuple[int, ...]:
    """The count, the type, and a socket's descriptor. `runners/sends.py` makes a bound method the operand of a send."""
    words = _words(address, 3)
    owner = _words(address + 3 * WORD, 1) if words and words[1] == id(BuiltinMethodType) else ()
    return _words(owner[0], 3) if owner and owner[0] else words


def _with_subclasses(kind: type) -> list[type]:
    subclasses: list[type] = kind.__subclasses__()
    return [kind, *(each for subclass in subclasses for each in _with_subclasses(subclass))]


def _words(address: int, count: int) -> tuple[int, ...]:
    data = procfs.own(os.getpid()).memory(address, count * WORD)
    return struct.unpack(f"{count}Q", data) if len(data) == count * WORD else ()


def _running(target: ThreadTarget) -> threading.Thread | None:
    """Not a thread that C code started: that one gets a new state each time it enters Python."""
    thread: threading.Thread | None = threading._active.get(target.ident)  # type: ignore[attr-defined]
    is_ours = thread and thread.native_id == target.native_id and not isinstance(thread, threading._DummyThread)
    return thread if is_ours else None


def _state_of(thread: threading.Thread | None) -> int:
    """The address of its PyThreadState, or 0."""
    if thread is None:
        return 0
    if thread not in _states:
        _states.update(_find_states())
    state = _states.get(thread, 0)
    return state if (thread.ident, thread.native_id) in list(pairwise(_words(state, STATE_WORDS))) else 0


def _find_states() -> dict[threading.Thread, int]:
    """They form a list, newest first, in which the second word leads to the next.

    A thread that is just starting still has the ids of the one that started it, whose own state comes later. So the
    last match counts, and a walk that an exiting thread has broken off before the oldest state counts for nothing.
    """
    threads = {(each.ident, each.native_id): each for each in threading.enumerate()}
    found: dict[threading.Thread, int] = {}
    state: int = _api().PyInterpreterState_ThreadHead(_api().PyInterpreterState_Get())
    for _ in range(MOST_THREADS):
        if not (words := _words(state, STATE_WORDS)):
            break
        found |= {threads[ids]: state for ids in pairwise(words) if ids in threads}
        if not words[1]:
            return found if found.get(threading.main_thread()) == state else {}
        state = words[1]
    return {}


@functools.cache
def _trampoline() -> int:
    """The C function by which CPython calls a profile function. A thread's state has it two words before that one."""

    def marker(*_: object) -> None:
        pass

    usual = sys.getprofile()
    sys.setprofile(marker)
    try:
        words = _words(_api().PyThreadState_Get(), STATE_WORDS)
    finally:
        sys.setprofile(usual if callable(usual) else None)
    return words[words.index(id(marker)) - 2]


@functools.cache
def _api() -> Any:
    import ctypes

    api = ctypes.PyDLL(None)  # not ctypes.pythonapi, whose declarations the whole program shares
    for function in (api.PyThreadState_Get, api.PyInterpreterState_Get, api.PyInterpreterState_ThreadHead):
        function.restype = ctypes.c_void_p
    api.PyInterpreterState_ThreadHead.argtypes = (ctypes.c_void_p,)
    api._PyEval_SetProfile.argtypes = ctypes.c_void_p, ctypes.c_void_p, ctypes.py_object
    return api
