"""Runs a framework's coroutine on the guard's worker, so that the plain function inside it runs there too.

Left alone, frameworks run such a function on the caller's loop, where no deadline can fire, or in a pool that
`asyncio.run` and the interpreter wait for on the way out.
"""

import asyncio
import contextlib
import inspect
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from functools import partial
from typing import Any, TypeVar

from unhang.runners.context import CallContext
from unhang.system.workers import workers

T = TypeVar("T")

WRAP_UP_SECONDS = 5.0


def run_privately(awaitable: Awaitable[T], context: CallContext, home: asyncio.AbstractEventLoop | None) -> T:
    """`home` is the caller's loop."""
    with contextlib.closing(asyncio.new_event_loop()) as loop:
        executor = _ThisThread(loop, home)
        loop.set_default_executor(executor)
        task = asyncio.ensure_future(awaitable, loop=loop)
        task.add_done_callback(lambda _: loop.stop())
        context.on_cancel(partial(executor.cancel, task))
        while not task.done():
            loop.run_forever()
            executor.run_jobs()
        return task.result()


async def on_worker(function: Callable[[], T]) -> T:
    """As `asyncio.to_thread`, but nothing waits for the thread on the way out."""
    future: Future[T] = Future()
    job = partial(copy_context().run, function)
    if not workers.submit(lambda: _run_job(future, job)):
        raise RuntimeError("No thread could be had for the tool.")
    return await asyncio.wrap_future(future)


def _run_job(future: Future[T], job: Callable[[], T]) -> None:
    if not future.set_running_or_notify_cancel():
        return
    try:
        future.set_result(job())
    except BaseException as error:
        # An asyncio future refuses StopIteration, and would then never be done.
        future.set_exception(RuntimeError(repr(error)) if isinstance(error, StopIteration) else error)


class _ThisThread(ThreadPoolExecutor):  # A loop accepts no other type. The pool is never started.
    """Stops the loop to run each job, because a plain tool may call `asyncio.run`, which a running loop forbids."""

    def __init__(self, loop: asyncio.AbstractEventLoop, home: asyncio.AbstractEventLoop | None) -> None:
        super().__init__()
        self._loop, self._home = loop, home
        self._jobs: deque[tuple[Future[Any], Callable[[], Any]]] = deque()
        self._has_result = False

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future: Future[T] = Future()
        self._jobs.append((future, partial(fn, *args, **kwargs)))
        self._loop.stop()
        return future

    def run_jobs(self) -> None:
        while self._jobs:
            future, job = self._jobs.popleft()
            self._has_result = True
            _run_job(future, partial(self._value_of, job))

    def cancel(self, task: asyncio.Future[Any]) -> None:
        """The loop hears of it only after the function has ended, and must not throw that late result away."""
        with contextlib.suppress(RuntimeError):  # The loop is closed, so the task is done.
            self._loop.call_soon_threadsafe(
                lambda: self._loop.call_later(WRAP_UP_SECONDS if self._has_result else 0, task.cancel)
            )

    def _value_of(self, job: Callable[[], Any]) -> Any:
        value = job()
        if not inspect.iscoroutine(value):
            return value
        self._has_result = False
        return value if self._home is None else _await_on(self._home, value)


async def _await_on(home: asyncio.AbstractEventLoop, coroutine: Coroutine[Any, Any, T]) -> T:
    """A plain function returned a coroutine, which may use objects that belong to the caller's loop."""
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(coroutine, home))
