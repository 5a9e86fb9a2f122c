"""A worker's Python stack.

A signal handler in C writes it, so it comes even while the tool holds the GIL. On Windows a thread has to.
"""

import faulthandler
import os
import re
import signal
import socket
import sys
import threading
import time
from types import FrameType

from unhang.system.frames import reading_other_threads

ANSWER_PATIENCE = 0.25  # Seconds.
ASK_FOR_STACK, ASK_FOR_AWAITS = b"t", b"a"
_LONGEST_DUMP = 128 * 1024  # faulthandler writes at most 100 frames of about 1,000 characters.
_MOST_FRAMES = 100
_IDLE_LOOP = ("selectors.py", "windows_events.py")
_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)
_END = re.compile(rb'(File "<string>", line 1 in <module>|  \.\.\.)\n$')

Frames = list[tuple[str, int, str]]


def answer_signals(line: socket.socket) -> None:
    # SIGURG is ignored by default, so it is harmless before this line and after a tool has reset its handlers.
    faulthandler.register(signal.SIGURG, line.fileno(), all_threads=False)


@reading_other_threads()
def describe_main_thread() -> bytes:
    frames, frame = [], sys._current_frames().get(threading.main_thread().ident or 0)
    while frame:
        frames.append(frame)
        frame = frame.f_back
    return _describe(frames)


def describe_awaits(coroutine: object) -> bytes:
    """A suspended coroutine and those that it awaits."""
    frames = []
    while frame := getattr(coroutine, "cr_frame", None):
        frames.append(frame)
        coroutine = getattr(coroutine, "cr_await", None)
    return _describe(frames[::-1])


def _describe(innermost_first: list[FrameType]) -> bytes:
    """In faulthandler's format."""
    places = [(each.f_code.co_filename, each.f_lineno, each.f_code.co_name) for each in innermost_first[:_MOST_FRAMES]]
    lines = [f'  File "{file}", line {line} in {name}' for file, line, name in places if file != "<string>"]
    return b"".join(line.encode("unicode_escape") + b"\n" for line in [*lines, "  ..."])


def request(pid: int, line: socket.socket, *, is_async: bool) -> Frames | None:
    """Innermost last."""
    _read(line, 0)  # An answer that came too late last time.
    if sys.platform == "win32":
        line.send(ASK_FOR_STACK)
    else:
        os.kill(pid, signal.SIGURG)
    frames = _read(line, ANSWER_PATIENCE)
    if is_async and frames and frames[-1][0].endswith(_IDLE_LOOP):  # So the tool is suspended.
        line.send(ASK_FOR_AWAITS)
        frames = _read(line, ANSWER_PATIENCE) or frames
    return frames or None


def _read(line: socket.socket, patience: float) -> Frames:
    dump = b""
    deadline = time.monotonic() + patience
    while len(dump) < _LONGEST_DUMP and not _END.search(dump[-64:]):
        line.settimeout(max(deadline - time.monotonic(), 0))
        try:
            chunk = line.recv(_LONGEST_DUMP)
        except (TimeoutError, BlockingIOError):
            break
        if not chunk:
            break
        dump += chunk
    found = _FRAME.findall(dump.decode("unicode_escape", "replace"))
    return [(file, int(number), function) for file, number, function in reversed(found)]
