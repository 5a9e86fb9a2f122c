"""The effects that reach into a running tool: sampling it, asking where it stands, stopping it and cutting it.

None is under the driver's lock, and a fault in a `Work` is only logged.
"""

import threading
from collections.abc import Callable, Mapping
from typing import Any

from unhang.config.model import DatabaseSettings
from unhang.core.lifecycle.effects import Parting
from unhang.core.redaction import redact_text
from unhang.core.status import Reason
from unhang.guard.call import Call, Execution
from unhang.guard.sampling import Sampler
from unhang.system.background import BackgroundJobs, logging_faults
from unhang.system.forks import reset_after_fork
from unhang.system.workers import workers

MOST_CANCEL_CALLBACKS = 1000  # Of one call. The oldest is dropped.


class Tools:
    def __init__(self, jobs: BackgroundJobs, send: Callable[..., None]) -> None:
        self._jobs, self._send = jobs, send
        self.databases: Mapping[str, DatabaseSettings] = {}  # Those that a diagnosis or a cut may ask.
        self.after_fork()
        reset_after_fork(self)

    def after_fork(self) -> None:
        self._lock = threading.RLock()  # A callback that the tool adds while we stop it is called by just one of us.

    def sample(self, call: Call) -> None:
        execution = call.execution
        if call.samples == 2 and execution.is_running:
            logging_faults(execution.request.work.nearly_due)
        call.sampler = call.sampler or Sampler(self.databases)
        if call.samples == 1:
            call.sampler.prepare()
        else:
            call.sampler.sample(call.target)
        if call.sampler.is_crowded_out:
            self._send(execution, call.forgo_samples)

    def on_cancel(self, execution: Execution, callback: Callable[[], object]) -> None:
        with self._lock:
            if not execution.was_stopped:
                if execution.is_running:
                    execution.on_cancel = (*execution.on_cancel[1 - MOST_CANCEL_CALLBACKS :], callback)
                return
            execution.saw_stop = True
        self._jobs.run(callback, execution.request.secrets)

    def stop(self, execution: Execution) -> None:
        with self._lock:
            callbacks, execution.on_cancel = execution.on_cancel, ()
            children = list(execution.children)
            execution.saw_stop |= bool(callbacks or children)
        for callback in callbacks:
            self._jobs.run(callback, execution.request.secrets)
        if interrupt := execution.interrupt:
            logging_faults(interrupt)
        for child in children:
            self._jobs.run(child.cancel if execution.record.reason is Reason.CANCELLED else child.on_due)

    def cut(self, execution: Execution) -> None:
        def report(text: str, was_cut: bool) -> None:
            self._send(execution, execution.cut, redact_text(text, secrets=execution.request.secrets), was_cut)

        def watch() -> None:
            from unhang.cutting import cut_when_blocked

            cut_when_blocked(
                target,
                still_runs=lambda: execution.target is target,
                report=report,
                began=execution.started,
                quiet=execution.quiet,
                databases=self.databases,
            )

        # The thread of any other work only waits on our own line to a process or a server.
        target, work = execution.target, execution.request.work
        if target is not None and work.is_sampled and not work.killable:
            workers.submit(watch)


def parting(call: Call, *, timed_out: bool) -> Parting:
    execution = call.execution
    if not execution.is_running:
        return Parting()
    work, secrets = execution.request.work, execution.request.secrets
    said = logging_faults(work.overdue_detail) if timed_out else None
    detail = " ".join(filter(None, (said, execution.last_report)))
    diagnosis = call.sampler.diagnosis(secrets) if call.sampler and call.samples else None
    return Parting(redact_text(detail, secrets=secrets) if detail else None, partial_of(execution), diagnosis)


def partial_of(execution: Execution) -> Any:
    partial_result = logging_faults(execution.request.work.partial, secrets=execution.request.secrets)
    return execution.partial if partial_result is None else partial_result
