"""Turns Python stacks into short records, and finds the user's own line in them."""

import functools
import gc
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import FrameType

from unhang.core.diagnosis import Frame
from unhang.core.redaction import printable
from unhang.system.forks import ForkGate

MAX_FRAMES = 12  # kept of one stack
MAX_DEPTH = 300  # looked at

Place = tuple[str, int, str]

_OURS = (os.path.dirname(os.path.dirname(__file__)) + os.sep, os.path.dirname(os.__file__) + os.sep)
# By pattern too, since another process may run another Python.
_LIBRARY = re.compile(r"[/\\](site|dist)-packages[/\\]|/lib(64)?/python\d\.\d+t?/|^<frozen ")
_one_reader = ForkGate()  # A child forked meanwhile would never collect garbage.


@functools.lru_cache(maxsize=1024)
def is_own_code(file: str) -> bool:
    """Whether the user wrote it: not unhang, the standard library or an installed package."""
    return not file.startswith(_OURS) and not _LIBRARY.search(file)


@contextmanager
def reading_other_threads() -> Iterator[None]:
    """Wraps every look at other threads' frames.

    Python 3.11 may collect garbage in the middle of one. If a finalizer then lets another thread run, that thread can
    free the frame, or deadlock the interpreter on its list of threads. Later versions collect only between steps.
    """
    with _one_reader:
        pauses = sys.version_info < (3, 12) and gc.isenabled()
        try:
            if pauses:
                gc.disable()
            yield
        finally:
            if pauses:
                gc.enable()


def unwind(frame: FrameType | None) -> list[FrameType]:
    """A thread's frames, innermost last."""
    frames: list[FrameType] = []
    while frame is not None and len(frames) < MAX_DEPTH:
        frames.append(frame)
        frame = frame.f_back
    return frames[::-1]


def record(frames: Sequence[FrameType]) -> tuple[Frame, ...]:
    return cut([(frame.f_code.co_filename, frame.f_lineno or 0, frame.f_code.co_name) for frame in frames])


def cut(places: Sequence[Place]) -> tuple[Frame, ...]:
    """The innermost frames; and the user's innermost one, however deep in a library the rest are."""
    kept = list(places[-MAX_FRAMES:])
    if own := next((place for place in reversed(places) if is_own_code(place[0])), None):
        kept = kept if own in kept else [own, *kept[1:]]
    return tuple(Frame(printable(file), line, printable(function)) for file, line, function in kept)


def where(stack: Sequence[Frame]) -> str | None:
    frame = next((frame for frame in reversed(stack) if is_own_code(frame.file)), None)
    return f"{os.path.basename(frame.file)}:{frame.line} in {frame.function}" if frame else None
