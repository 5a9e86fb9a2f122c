"""An executor whose jobs can be left behind. The usual one is joined at exit, so a hung job keeps the process alive."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from unhang.system.workers import workers

T = TypeVar("T")


class DaemonExecutor(ThreadPoolExecutor):
    """For the look-up of a name, which nothing can interrupt. An event loop takes only this base class."""

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        """Raises RuntimeError if no thread is to be had."""
        future: Future[T] = Future()
        future.set_running_or_notify_cancel()

        def run() -> None:
            try:
                future.set_result(fn(*args, **kwargs))
            except Exception as error:
                future.set_exception(error)

        workers.submit(run)
        return future
