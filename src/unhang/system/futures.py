"""For a job that nothing can interrupt, such as the look-up of a name, and that its caller must be able to leave."""

from collections.abc import Callable
from concurrent.futures import Future  # Not an executor: its module cannot be imported once the program is ending.
from typing import TypeVar

from unhang.system.workers import workers

T = TypeVar("T")


def start_job(job: Callable[[], T]) -> Future[T]:
    """Runs it on a daemon thread. Raises RuntimeError if none is to be had."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(job())
        except Exception as error:
            future.set_exception(error)

    if not workers.submit(run):
        future.set_exception(RuntimeError("No thread could be had."))
    return future
