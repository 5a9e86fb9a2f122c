"""A worker's Python stack. A signal handler in C writes it, so it comes even while the tool holds the GIL."""

import faulthandler
import os
import re
import signal
import socket
import sys
import time

ANSWER_PATIENCE = 0.25  # Seconds.
ASK_FOR_AWAITS = b"a"
_LONGEST_DUMP = 128 * 1024  # faulthandler writes at most 100 frames of about 1,000 characters.
_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)
_END = re.compile(rb'(File "<string>", line 1 in <module>|  \.\.\.)\n$')

Frames = list[tuple[str, int, str]]


def answer_requests(line: socket.socket) -> None:
    if sys.platform != "win32":
        # SIGURG is ignored by default, so it is harmless before this line and after a tool has reset its handlers.
        faulthandler.register(signal.SIGURG, line.fileno(), all_threads=False)


def describe_awaits(coroutine: object) -> bytes:
    """A suspended coroutine and those that it awaits, in faulthandler's format."""
    lines = ["  ...\n"]
    while frame := getattr(coroutine, "cr_frame", None):
        lines.append(f'  File "{frame.f_code.co_filename}", line {frame.f_lineno} in {frame.f_code.co_name}\n')
        coroutine = getattr(coroutine, "cr_await", None)
    return "".join(reversed(lines)).encode("ascii", "backslashreplace")


def request(pid: int, line: socket.socket, *, is_async: bool) -> Frames | None:
    """Innermost last."""
    if sys.platform == "win32":
        return None
    _read(line, 0)  # An answer that came too late last time.
    os.kill(pid, signal.SIGURG)
    frames = _read(line, ANSWER_PATIENCE)
    if is_async and frames and frames[-1][0].endswith("selectors.py"):  # The loop is idle, so the tool is suspended.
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
