"""Says where a harness is stuck: its thread, the threads that it set to work, and the tasks on their loops."""

import asyncio
import os
import sys
import threading
import traceback
from types import FrameType

from unhang.diagnosis.awaits import follow
from unhang.system.frames import reading_other_threads

MAX_STACKS = 20
MAX_FRAMES = 12

Snapshot = dict[threading.Thread, list[tuple[FrameType, int]]]

_STANDARD_LIBRARY = os.path.dirname(threading.__file__)
_PLUMBING = (
    threading.__file__,
    os.path.join(_STANDARD_LIBRARY, "asyncio", ""),
    os.path.join(_STANDARD_LIBRARY, "concurrent", ""),
    os.path.join(_STANDARD_LIBRARY, "selectors.py"),
    os.path.join(os.path.dirname(__file__), "harness.py"),
)


@reading_other_threads()
def snapshot() -> Snapshot:
    """The stack of every other thread, outermost frame first."""
    frames = sys._current_frames()
    return {
        thread: list(traceback.walk_stack(frames[thread.ident]))[::-1]
        for thread in threading.enumerate()
        if thread.ident in frames and thread is not threading.current_thread()
    }


def describe(harness: threading.Thread, before: Snapshot) -> str:
    now = snapshot()
    # A thread that stands where it stood before the run has nothing to do with it.
    involved = [thread for thread in now if now[thread] != before.get(thread)]
    parts = []
    for thread in sorted(involved, key=lambda thread: thread is not harness):
        parts.append(_format(f"Thread {thread.name}", now[thread]))
        for task in _tasks(now[thread]):
            parts.append(_format(f"Task {task.get_name()}", [(one, one.f_lineno) for one in follow(task)[0].frames]))
    shown = [part for part in parts if part]
    left_out = f"\n({len(shown) - MAX_STACKS} more are not shown.)" if len(shown) > MAX_STACKS else ""
    return "\n".join(shown[:MAX_STACKS]) + left_out


def _tasks(stack: list[tuple[FrameType, int]]) -> list[asyncio.Task[object]]:
    """The tasks of the loop that a thread runs, oldest first."""
    for frame, _ in stack:
        if frame.f_code is asyncio.BaseEventLoop.run_forever.__code__:
            names = {task.get_name(): task for task in asyncio.all_tasks(frame.f_locals["self"])}
            return [names[name] for name in sorted(names, key=lambda name: (len(name), name))]
    return []


def _format(title: str, stack: list[tuple[FrameType, int]]) -> str:
    telling = [(frame, line) for frame, line in stack if not frame.f_code.co_filename.startswith(_PLUMBING)]
    if len(telling) > MAX_FRAMES:
        telling = telling[:2] + telling[2 - MAX_FRAMES :]
    return f"{title}:\n{''.join(traceback.StackSummary.extract(iter(telling)).format())}" if telling else ""
