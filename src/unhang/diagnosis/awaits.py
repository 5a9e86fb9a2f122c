"""Follows a task's chain of awaits to what it really waits for.

The loop keeps running meanwhile, so any link may have changed by the time it is read; a sample can afford that. Objects
are looked at only in the frames of libraries, to find a socket, a child or a thread. None is recorded.
"""

import asyncio
import concurrent.futures
import gc
import os
import socket
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice, takewhile
from types import AsyncGeneratorType, CoroutineType, FrameType, GeneratorType
from typing import Any

from unhang.core.diagnosis import Wait
from unhang.diagnosis.stacks import MAX_DEPTH, is_own_code

MAX_TASKS = 16  # followed out of one gather or task group

_ASYNCIO = os.path.dirname(asyncio.__file__) + os.sep
_STREAM_PACKAGES = ("asyncio.", "anyio.", "aiohttp.", "websockets.", "uvloop.")
_LINKS = ("_transport", "transport", "_protocol", "_process")
_PRIMITIVES = {"acquire": "lock", "get": "queue", "put": "queue", "join": "queue", "wait": "event"}


@dataclass
class Chain:
    """One task's awaits, and those of the tasks that led to it."""

    frames: list[FrameType] = field(default_factory=list)
    future: object = None  # replaced each time the task wakes; None while it runs
    wait: Wait = field(default_factory=lambda: Wait("future"))
    fd: int | None = None
    worker: "threading.Thread | concurrent.futures.Future[Any] | None" = None


def follow(task: "asyncio.Task[Any]") -> list[Chain]:
    """A chain for each innermost task: there are several behind a gather or a task group."""
    chains: list[Chain] = []
    waiting: list[tuple[asyncio.Task[Any], list[FrameType]]] = [(task, [])]
    seen = {task}
    while waiting:
        current, outer = waiting.pop(0)
        links = list(islice(_links(current.get_coro()), MAX_DEPTH))
        frames = outer + [frame for _, frame in links]
        future = getattr(current, "_fut_waiter", None)
        library = list(takewhile(lambda link: not is_own_code(link[1].f_code.co_filename), reversed(links)))
        inner = [each for each in _awaited_tasks(future, library) if each not in seen][: MAX_TASKS - len(seen)]
        seen.update(inner)
        waiting += [(each, frames) for each in inner]
        if not inner:
            chains.append(_explain(Chain(frames, future), library))
    return chains


def _links(awaitable: object) -> Iterator[tuple[object, FrameType]]:
    while awaitable is not None:
        if isinstance(awaitable, CoroutineType):
            frame, inner = awaitable.cr_frame, awaitable.cr_await
        elif isinstance(awaitable, AsyncGeneratorType):
            frame, inner = awaitable.ag_frame, awaitable.ag_await
        elif isinstance(awaitable, GeneratorType):
            frame, inner = awaitable.gi_frame, awaitable.gi_yieldfrom
        else:  # `async for` and __await__ put a wrapper with no attributes in the chain
            kinds = (CoroutineType, AsyncGeneratorType)
            awaitable = next((each for each in gc.get_referents(awaitable) if isinstance(each, kinds)), None)
            continue
        if frame is not None:
            yield awaitable, frame
        awaitable = inner


def _awaited_tasks(future: object, library: list[tuple[object, FrameType]]) -> list["asyncio.Task[Any]"]:
    if future is None:
        return []
    found: list[object] = [future, *getattr(future, "_children", ())[:MAX_TASKS]]
    if library and library[0][1].f_code.co_name in ("wait_for", "_wait", "_cancel_and_wait", "__aexit__", "_aexit"):
        for held in gc.get_referents(library[0][0]):
            found += [held, *getattr(held, "_children", ())] if asyncio.isfuture(held) else _members(held)
    return [each for each in found if isinstance(each, asyncio.Task) and not each.done()]


def _members(held: object) -> list[object]:
    group = getattr(held, "_tasks", None) if _from_streams(held) else held
    return list(group) if isinstance(group, set) else []


def _explain(chain: Chain, library: list[tuple[object, FrameType]]) -> Chain:
    """Fills in what the chain's last future stands for."""
    if library and library[0][1].f_code.co_filename.startswith(_ASYNCIO):
        name = library[0][1].f_code.co_name
        if name == "sleep":
            timer = next((held for held in gc.get_referents(library[0][0]) if type(held) is asyncio.TimerHandle), None)
            chain.wait = Wait("sleep", timeout=round(timer.when() - time.monotonic(), 4) if timer else None)
            return chain
        chain.wait = Wait(_PRIMITIVES.get(name, "future"))
        if name == "acquire":
            return chain
    chain.worker = _executor_future(chain.future)
    for held in (held for coroutine, _ in library for held in gc.get_referents(coroutine)):
        if chain.worker or _note(chain, held):
            break
    if chain.worker:
        chain.wait = Wait("thread")
    return chain


def _note(chain: Chain, held: object, depth: int = 3) -> bool:
    """Whether `held` leads to a thread, a child or a descriptor, which is then noted in the chain."""
    kind = type(held)  # isinstance() could run a proxy's __class__
    if issubclass(kind, threading.Thread):
        chain.worker = held  # type: ignore[assignment]
    elif issubclass(kind, socket.socket):
        chain.fd = socket.socket.fileno(held)  # type: ignore[arg-type]
    elif _from_streams(held):
        return _note_stream(chain, held, depth)
    else:
        return False
    return True


def _note_stream(chain: Chain, held: Any, depth: int) -> bool:
    if hasattr(held, "get_pid"):
        chain.wait = Wait("child", child=held.get_pid())
        return True
    if hasattr(held, "is_closing") and (end := held.get_extra_info("socket") or held.get_extra_info("pipe")):
        chain.fd = -1 if getattr(end, "closed", False) else end.fileno()
        return True
    return depth > 0 and any(_note(chain, getattr(held, link, None), depth - 1) for link in _LINKS)


def _from_streams(held: object) -> bool:
    return str(type(held).__module__).startswith(_STREAM_PACKAGES)


def _executor_future(future: object) -> "concurrent.futures.Future[Any] | None":
    """What run_in_executor() chained to `future`; only the callback that passes a cancel on knows it."""
    for callback, _ in getattr(future, "_callbacks", None) or ():
        if getattr(callback, "__name__", "") == "_call_check_cancel":
            held = (cell.cell_contents for cell in callback.__closure__)
            return next((each for each in held if isinstance(each, concurrent.futures.Future)), None)
    return None


def main_task(frames: list[FrameType]) -> "asyncio.Task[Any] | None":
    """The task for which a thread runs a loop, if that loop is now idle."""
    for frame in reversed(frames):
        code = frame.f_code
        if code.co_filename.startswith(_ASYNCIO) and code.co_name in ("run_until_complete", "run"):
            task = frame.f_locals.get("future") or frame.f_locals.get("task")
            return task if isinstance(task, asyncio.Task) else None
        if code.co_name not in ("select", "_poll", "_run_once", "run_forever"):
            return None
    return None
