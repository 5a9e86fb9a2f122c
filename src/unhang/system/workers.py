"""Daemon threads that are reused. There is no pool size, so a hung job never makes another one wait."""

import logging
import threading
from collections.abc import Callable

from unhang.system.forks import reset_after_fork
from unhang.system.green import patch_proof

IDLE_SECONDS = 10.0

# A job may return a last step, such as waking its caller. That step runs once the thread is back among the idle
# ones, so a caller that makes one call after another keeps finding the same warm thread.
Job = Callable[[], Callable[[], object] | None]

log = logging.getLogger("unhang")


class _Worker:
    def __init__(self, idle: "dict[_Worker, None]", job: Job) -> None:
        self._idle = idle
        self.job: Job | None = job
        self.has_job = threading.Lock()
        threading.Thread(target=patch_proof(self._serve), name="unhang-worker", daemon=True).start()

    def _serve(self) -> None:
        while True:
            if self.has_job.acquire(True, IDLE_SECONDS):
                self._run_job()
                continue
            try:
                del self._idle[self]
            except KeyError:
                continue  # `submit` picked this worker just as its wait ran out, so a job is on its way.
            return

    def _run_job(self) -> None:
        job, self.job = self.job, None
        last_step = run_safely(job)
        self._idle[self] = None
        run_safely(last_step)


class Workers:
    def __init__(self) -> None:
        self._idle: dict[_Worker, None] = {}
        reset_after_fork(self)

    def submit(self, job: Job) -> bool:
        """False if no thread is idle and the system will not give another."""
        try:
            worker, _ = self._idle.popitem()
        except KeyError:
            try:
                _Worker(self._idle, job)
            except RuntimeError:
                return False
        else:
            worker.job = job
            worker.has_job.release()
        return True

    def after_fork(self) -> None:
        self._idle = {}


def run_safely(job: Callable[[], object] | None) -> Callable[[], object] | None:
    """Runs a job of our own, whose fault must not end the thread that serves others."""
    try:
        last_step = job() if job else None
    except BaseException as error:
        from unhang.core.redaction import describe_error, printable

        log.error("A background job raised %s", printable(describe_error(error)))
        return None
    return last_step if callable(last_step) else None


workers = Workers()
