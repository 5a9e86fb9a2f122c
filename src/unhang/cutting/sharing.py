"""Whether another thread uses the connection that a tool is blocked on.

A thread that only later turns to the connection is not seen, nor is one that waits on a lock which is no part of the
connection's class. Either finds it closed.
"""

import functools
import os
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from types import FrameType

from unhang.core.evidence import package_of
from unhang.cutting.objects import named_in_call, self_of, within
from unhang.diagnosis import procfs, stacks, waits

FRESH_FOR = 0.05  # seconds

Users = dict[int, set[int]]  # the idents of the threads that use each object, by its id


class Survey:
    """One look at all threads. When many tools are cut at once they share it, or the work would grow as its square."""

    def __init__(self) -> None:
        began, proc = time.monotonic(), procfs.own(os.getpid())
        self._waiting_on: dict[str, set[int]] = defaultdict(set)
        on_a_socket = set()
        for tid in proc.numbers("task"):
            fds, _ = waits.descriptors(proc, waits.syscall(proc, tid))
            for link in map(proc.descriptor, fds or ()):
                self._waiting_on[link].add(tid)
                if link.startswith("socket:") and len(fds or ()) == 1:
                    on_a_socket.add(tid)
        # A thread that waits on one socket is not waiting for its turn on another.
        busy = {each.ident for each in threading.enumerate() if each.native_id in on_a_socket} | {threading.get_ident()}
        self._stacks = {ident: stacks.unwind(top) for ident, top in sys._current_frames().items() if ident not in busy}
        self._by_package: dict[str, Users] = {}
        self._kept: list[object] = []  # so that no id is reused
        self._stale_at = 2 * time.monotonic() - began + FRESH_FOR

    @property
    def is_stale(self) -> bool:
        return time.monotonic() > self._stale_at

    def waiting_on(self, link: str) -> set[int]:
        """The native ids of the threads that, by the kernel's word, wait on the socket that /proc calls `link`."""
        return self._waiting_on[link]

    def in_methods_of(self, layers: "Layers") -> set[int]:
        """A thread that waits for its turn on a connection is in a method of an object that has it."""
        found = set()
        for package in layers.packages:
            if package not in self._by_package:
                self._by_package[package] = self._users_in(package)
            found |= {ident for key in layers.objects for ident in self._by_package[package].get(key, ())}
        return found

    def calling(self, is_it: Callable[[object], bool]) -> set[int]:
        """A driver that is written in C has no frames, so this goes by what each thread's current call names."""
        return {ident for ident, held in self._named if is_it(held)}

    @functools.cached_property
    def _named(self) -> list[tuple[int, object]]:
        return [(ident, held) for ident, frames in self._stacks.items() for held in named_in_call(frames[-1])]

    def _users_in(self, package: str) -> Users:
        users = defaultdict(set)
        for ident, frames in self._stacks.items():
            for held in _selves(package, frames):
                users[id(held)].add(ident)
                self._kept.append(held)
        return users


class Layers:
    """The objects that make up a connection, such as a socket, a stream on it and a protocol on that."""

    def __init__(self, is_it: Callable[[object], bool], frames: Sequence[FrameType]) -> None:
        self.objects: dict[int, object] = {}
        self.packages: set[str] = set()
        for frame in reversed(frames):
            # Further out than a library, an object that has the connection is the program, and no layer.
            if frame is not frames[-1] and stacks.is_own_code(frame.f_code.co_filename):
                continue
            if (held := self_of(frame)) is not None and id(held) not in self.objects:
                inner = [each for each in within(held, 2) if id(each) in self.objects or is_it(each)]
                self.objects |= {id(each): each for each in (held, *inner)} if inner else {}
            if id(held) in self.objects:
                self.packages.add(package_of(frame))

    @property
    def are_http2(self) -> bool:
        parts = (each for held in self.objects.values() for each in within(held, 1))
        return any(str(type(each).__module__).startswith("h2.") for each in parts)


def _selves(package: str, frames: Sequence[FrameType]) -> Iterable[object]:
    found = (self_of(frame) for frame in frames if package_of(frame) == package)
    selves = {id(held): held for held in found if held is not None}
    return (each for held in selves.values() for each in within(held, 1))
