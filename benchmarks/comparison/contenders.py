"""Each library, in each way that its documentation offers.

A way is an async context manager that gives `call(tool, budget)`. That returns the tool's value, raises the tool's
error, or raises `NoResult`. A library is imported only by its own ways.
"""

import asyncio
import concurrent.futures
import logging
from contextlib import asynccontextmanager
from functools import partial

CUT = 0.5  # In place of 30 s.
THREADS = 64  # The default pool, of the number of cores plus four, would be used up by twenty hangs.


class NoResult(Exception):
    """The library's own word that the time is up, or that it will not make the call."""


@asynccontextmanager
async def guard(isolation):
    import unhang

    logging.getLogger("unhang").addHandler(logging.NullHandler())

    async def call(tool, budget, effect="read"):
        policy = {"budget": budget, "effect": effect, "isolation": isolation}
        if isolation == "task":
            outcome = await guard.acall("tool", tool, **policy)
        else:
            outcome = guard.call("tool", tool, **policy)
        try:
            return outcome.unwrap()
        except (unhang.OutcomeUnknown, unhang.CallRefused):
            raise NoResult from None

    with unhang.Guard({"defaults": {"cut": CUT}}, "journal.db") as guard:
        yield call


@asynccontextmanager
async def thread_pool():
    async def call(tool, budget, effect=None):
        future = pool.submit(tool)
        try:
            return future.result(budget)
        except TimeoutError:
            if future.done():
                raise
            future.cancel()
            raise NoResult from None

    pool = concurrent.futures.ThreadPoolExecutor(THREADS)
    yield call
    pool.shutdown(wait=False, cancel_futures=True)


@asynccontextmanager
async def wait_for(in_thread):
    async def call(tool, budget, effect=None):
        task = asyncio.ensure_future(asyncio.to_thread(tool) if in_thread else tool())
        try:
            return await asyncio.wait_for(asyncio.shield(task), budget)  # Unshielded, it waits for the cancel to work.
        except TimeoutError:
            if task.done():
                raise
            task.cancel()
            raise NoResult from None

    asyncio.get_running_loop().set_default_executor(concurrent.futures.ThreadPoolExecutor(THREADS))
    yield call


@asynccontextmanager
async def anyio_scope(where):
    import anyio.to_process
    import anyio.to_thread

    start = {
        "task": lambda tool: tool(),
        "thread": partial(anyio.to_thread.run_sync, abandon_on_cancel=True),
        "process": partial(anyio.to_process.run_sync, cancellable=True),
    }[where]

    async def call(tool, budget, effect=None):
        with anyio.move_on_after(budget):
            return await start(tool)
        raise NoResult

    yield call


@asynccontextmanager
async def stoppable_thread():
    from func_timeout import FunctionTimedOut, func_timeout

    async def call(tool, budget, effect=None):
        try:
            return func_timeout(budget, tool)
        except FunctionTimedOut:
            raise NoResult from None

    yield call


@asynccontextmanager
async def pebble_pool():
    from pebble import ProcessPool

    async def call(tool, budget, effect=None):
        try:
            return pool.schedule(tool, timeout=budget).result()
        except TimeoutError as error:
            if hasattr(error, "traceback"):  # Pebble adds that to what the tool raised.
                raise
            raise NoResult from None

    with ProcessPool() as pool:
        yield call


@asynccontextmanager
async def wrapt_decorator(use_signals):
    from wrapt_timeout_decorator import timeout

    async def call(tool, budget, effect=None):
        return timeout(budget, use_signals=use_signals, timeout_exception=NoResult)(lambda: tool())()

    yield call


# A library's ways are tried in this order. The ways named "task" take only async tools.
LIBRARIES = {
    "unhang": {way: partial(guard, way) for way in ("task", "thread", "process")},
    "thread pool": {"thread": thread_pool},
    "asyncio.wait_for": {"task": partial(wait_for, False), "thread": partial(wait_for, True)},
    "anyio": {way: partial(anyio_scope, way) for way in ("task", "thread", "process")},
    "func_timeout": {"thread": stoppable_thread},
    "pebble": {"process": pebble_pool},
    "wrapt_timeout_decorator": {"process": partial(wrapt_decorator, False), "signal": partial(wrapt_decorator, True)},
}
