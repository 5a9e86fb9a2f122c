"""Turns Python stacks into short records, and finds the user's own line in them."""

import functools
import os
import re
from collections.abc import Sequence
from types import FrameType

from unhang.core.diagnosis import Frame
from unhang.core.redaction import printable

MAX_FRAMES = 12  # kept of one stack
MAX_DEPTH = 300  # looked at

Place = tuple[str, int, str]

_OURS = (os.path.dirname(os.path.dirname(__file__)) + os.sep, os.path.dirname(os.__file__) + os.sep)
# By pattern too, since another process may run another Python.
_LIBRARY = re.compile(r"[/\\](site|dist)-packages[/\\]|/lib(64)?/python\d\.\d+t?/|^<frozen ")


@functools.lru_cache(maxsize=1024)
def is_own_code(file: str) -> bool:
    """Whether the user wrote it: not unhang, the standard library or an installed package."""
    return not file.startswith(_OURS) and not _LIBRARY.search(file)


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
