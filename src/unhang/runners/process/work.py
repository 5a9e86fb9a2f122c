"""A function as the guard's work, run in a worker process."""

import pickle
import threading
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from unhang.core.redaction import describe_error
from unhang.core.status import Reason, Status
from unhang.core.targets import ProcessTarget
from unhang.runners.context import CallContext
from unhang.runners.function import FunctionWork
from unhang.runners.process.calls import CallPickler
from unhang.runners.process.pool import EXIT_PATIENCE, Worker, pool
from unhang.runners.process.questions import QUESTIONS, Questions
from unhang.runners.process.surroundings import Surroundings
from unhang.runners.tree import describe_exit
from unhang.runners.work import Ending

CANCEL_PATIENCE = 1.0  # Seconds before SIGTERM, for a tool that watches for a cancel.


class Attempt:
    """One call in one worker."""

    def __init__(self, worker: Worker, context: CallContext) -> None:
        self.worker = worker
        self.sent = False
        self._questions = Questions(context)
        # Taken by whichever comes first, the call's end or the order to stop: a late order must not kill the next call.
        self._undecided = threading.Lock()
        self._running = threading.Lock()
        self._running.acquire()

    def converse(self, call: bytes) -> tuple[Any, ...] | None:
        """The call's last message, or None if the worker died. It is back in the pool, or gone, by then."""
        message = None
        try:
            message = self._exchange(call)
        except (EOFError, OSError):
            pass
        finally:
            self._questions.close()
            self._running.release()
            if not self._undecided.acquire(blocking=False):
                self.worker.end()
            elif message is None:
                self.worker.end(EXIT_PATIENCE)  # Its own exit code says more than our SIGTERM would.
            else:
                pool.give_back(self.worker)
        return message

    def stop(self) -> None:
        if not self._undecided.acquire(blocking=False):
            return
        # Any other tool would only use the time to do what its caller has given up on.
        if self._questions.tool_heeds_cancel:
            self.worker.ask_to_stop()
            if self._running.acquire(timeout=CANCEL_PATIENCE):
                return
        self.worker.tree.stop()
        self.worker.hang_up()

    def _exchange(self, call: bytes) -> tuple[Any, ...]:
        worker, here = self.worker, Surroundings.here()
        if worker.surroundings is None:
            worker.channel.receive()  # A worker that dies before it is ready has provably run nothing.
        self.sent = True
        worker.channel.send(None if here == worker.surroundings else here, call)
        worker.surroundings = here
        while (message := worker.channel.receive())[0] in QUESTIONS:
            worker.channel.send(*self._questions.answer(*message))
        return message


class ProcessWork(FunctionWork):
    movable = False
    killable = True
    # Entered around the tool in the worker, for what the guard's own context variables hold. It must be picklable.
    carried: Callable[[], AbstractContextManager[object]] | None = None

    def __init__(self, fn: Callable[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> None:
        super().__init__(fn, args, kwargs)
        self.style = "blocking"
        self._worker: Worker | None = None

    def run(self, context: CallContext) -> Ending:
        try:
            call = CallPickler().dumps_call(self.fn, self.args, self.kwargs, self.carried, context.id, context.key)
        except Exception as error:
            return Ending(Status.FAILED, error=self._unpicklable(error))
        try:
            worker = self._worker = pool.take()
        except OSError as error:
            return _not_run(f"No worker process could be started: {error.strerror}.")
        attempt = Attempt(worker, context)
        context.on_cancel(attempt.stop)
        if message := attempt.converse(call):
            return _ending(*message)
        fate = f"The worker process {describe_exit(worker.tree.process.returncode or 0)}"
        if not attempt.sent:
            return _not_run(f"{fate} as it started. Its stderr says why.")
        return Ending(Status.UNKNOWN, reason=Reason.CRASHED, detail=f"{fate}.")

    def target(self) -> ProcessTarget | None:
        if (worker := self._worker) is None:
            return None
        return ProcessTarget(worker.tree.process.pid, partial(worker.stack, is_async=self.signature.is_async))

    def _unpicklable(self, error: Exception) -> TypeError:
        culprit = next((name for name, value in self.arguments.items() if not _can_pickle(value)), None)
        what = "The tool, or something that it refers to," if culprit is None else f'The argument "{culprit}"'
        return TypeError(
            f"{what} cannot be pickled for a worker process ({describe_error(error)}), so the tool did not run. "
            'Pass plain data and make such objects inside the tool, or use isolation="thread".'
        )


def _can_pickle(value: object) -> bool:
    try:
        CallPickler().dumps(value)
    except Exception:
        return False
    return True


def _ending(kind: str, *content: Any) -> Ending:
    if kind == "raised":
        raise _error(*content)
    if kind == "unloadable":
        return _not_run(f"A worker process could not load the tool or its arguments ({content[0]}).")
    if kind == "unsendable":
        return _result_lost(content[0])
    try:
        return Ending(Status.OK, pickle.loads(content[0]))
    except Exception as error:
        return _result_lost(describe_error(error))


def _error(pickled: bytes | None, text: str, kind: str) -> BaseException:
    """The tool's exception; failing that, a stand-in that proves no more about the work than the original did."""
    try:
        error = pickle.loads(pickled or b"")
    except Exception:
        error = None
    if isinstance(error, BaseException):
        return error
    stand_in = {"tool_timeout": TimeoutError, "connection_lost": ConnectionAbortedError}.get(kind, RuntimeError)
    return stand_in(f"{text} (the exception itself could not be sent back from the worker process)")


def _not_run(why: str) -> Ending:
    return Ending(Status.FAILED, error=RuntimeError(f"{why} The tool did not run."))


def _result_lost(why: str) -> Ending:
    # Not `failed`, which invites a retry; and not `ok`, whose None would pass for the tool's answer.
    detail = f"The tool finished, but its result could not be sent back from the worker ({why}). Return plain data."
    return Ending(Status.UNKNOWN, reason=Reason.CRASHED, detail=detail)
