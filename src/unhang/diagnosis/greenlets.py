"""Samples a greenlet. The kernel knows only its hub, so what it waits for is read from its frames."""

import os
from contextlib import suppress
from types import FrameType
from typing import Any
from weakref import WeakKeyDictionary

from unhang.core.diagnosis import Frame, ThreadSample, Wait
from unhang.diagnosis.calling import sockets_wait

_PACKAGES = tuple(os.sep + name + os.sep for name in ("gevent", "eventlet"))
_KINDS = {"sleep": "sleep", "acquire": "lock", "wait": "lock", "getaddrinfo": "name lookup"}

# Each wait has a frame of its own, so another frame means that it woke in between.
_last_seen: WeakKeyDictionary[Any, tuple[list[FrameType], int]] = WeakKeyDictionary()


def sample_greenlet(greenlet: Any, frames: list[FrameType], stack: tuple[Frame, ...]) -> ThreadSample:
    before, wakeups = _last_seen.get(greenlet, (frames[-1:], 0))
    wakeups += before != frames[-1:]
    _last_seen[greenlet] = frames[-1:], wakeups
    waits = [_wait_in(frame) for frame in frames if any(name in frame.f_code.co_filename for name in _PACKAGES)]
    wait = next(filter(None, waits), Wait("event loop"))  # The outermost says most: `recv` waits, too.
    return ThreadSample(os.getpid(), id(greenlet), "greenlet", wait=wait, cpu=0.0, wakeups=wakeups, stack=stack)


def _wait_in(frame: FrameType) -> Wait | None:
    owner = frame.f_locals.get("self")
    with suppress(AttributeError, OSError):
        if type(owner).__name__ == "Popen":
            return Wait("child", child=owner.pid)  # type: ignore[union-attr]
        if "socket" in type(owner).__name__.lower():
            return sockets_wait([owner.fileno()])  # type: ignore[union-attr]
    return Wait(kind) if (kind := _KINDS.get(frame.f_code.co_name)) else None
