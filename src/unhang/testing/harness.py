"""Runs the code under test where it cannot take the test down with it.

A thread that is stuck on anything but our fixtures stays until pytest exits, and with `daemon=False` holds up that
exit. Native code that holds the GIL stops the assertion too: pytest's `faulthandler_timeout` shows such a hang.
"""

import asyncio
import concurrent.futures.thread
import contextlib
import contextvars
import inspect
import threading
from collections.abc import Awaitable, Callable
from typing import Any

from unhang.testing import stacks

CLEAN_UP_SECONDS = 3


class Run:
    """One run of a harness, in a daemon thread. An async harness has an event loop of its own there.

    On the test's loop, a harness that blocks or ignores a cancel would hang the very assertion that watches it.
    """

    def __init__(self, harness: Callable[[], object]) -> None:
        if not callable(harness):
            raise TypeError("Pass a function that runs the harness, such as `lambda: agent.run(...)`, not its result.")
        self.value: Any = None
        self.error: BaseException | None = None
        self.finished = threading.Event()
        self._task: asyncio.Task[Any] | None = None
        self._before = stacks.snapshot()
        context = contextvars.copy_context()
        self._thread = threading.Thread(target=context.run, args=(self._run, harness), name="harness", daemon=True)
        self._thread.start()

    @property
    def is_async(self) -> bool:
        return self._task is not None

    def cancel_task(self) -> None:
        if self._task:
            with contextlib.suppress(RuntimeError):  # Its loop is closed, so it has ended.
                self._task.get_loop().call_soon_threadsafe(self._task.cancel)

    def where(self) -> str:
        return stacks.describe(self._thread, self._before)

    def abandon(self) -> None:
        """Stops it if it can be stopped. If not, sees to it that the process can still exit."""
        if self.is_async:
            self.cancel_task()
            self._thread.join(CLEAN_UP_SECONDS)
        self.let_process_exit()

    def let_process_exit(self) -> None:
        # At exit Python joins the workers of every ThreadPoolExecutor, daemons too, unless they are off this list.
        joined_at_exit = getattr(concurrent.futures.thread, "_threads_queues", {})
        for thread in threading.enumerate():
            if thread.daemon and thread not in self._before:
                joined_at_exit.pop(thread, None)

    def _run(self, harness: Callable[[], object]) -> None:
        try:
            self.value = harness()
            if inspect.isgenerator(self.value) or inspect.isasyncgen(self.value):
                raise TypeError("The harness returned a stream, so nothing has run. Pass a function that reads it all.")
        except BaseException as error:
            self.error = error
        if inspect.isawaitable(self.value):
            asyncio.run(self._await(self.value))
        self.finished.set()

    async def _await(self, awaitable: Awaitable[object]) -> None:
        self._task = asyncio.current_task()
        try:
            self.value = await awaitable
        except BaseException as error:
            self.error = error
        # Control is back now, however long the loop takes to get rid of the tasks that were left behind.
        self.finished.set()
