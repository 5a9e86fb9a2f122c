"""A function as the guard's work, run in a worker process."""

import pickle
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, cast

from unhang.core.ending import Ending
from unhang.core.errors import Kind, keep_verdict
from unhang.core.exit_codes import describe_exit
from unhang.core.redaction import describe_error
from unhang.core.status import Reason, Status
from unhang.core.targets import ProcessTarget
from unhang.runners.context import CallContext
from unhang.runners.function import FunctionWork
from unhang.runners.process.calls import CallPickler
from unhang.runners.process.conversation import WITHDRAWN, Conversation
from unhang.runners.process.pool import pool

_STILL_STARTING = Ending(Status.REFUSED, reason=Reason.NO_TIME_LEFT, detail="Its worker process was still starting.")
_STILL_PICKLING = Ending(Status.REFUSED, reason=Reason.NO_TIME_LEFT, detail="It was still being handed to a worker.")


class ProcessWork(FunctionWork):
    movable = False
    killable = True

    def __init__(self, fn: Callable[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> None:
        super().__init__(fn, args, kwargs)
        self._is_async, self.style = self.style == "async", "blocking"
        self._conversation: Conversation | None = None

    def run(self, context: CallContext) -> Ending:
        # First, so that a deadline during the pickling withdraws it.
        conversation = self._conversation = Conversation(context)
        covers = self.covers and self.covers.name
        about = pickle.dumps(context._origin), covers, context._secrets, context.id, context.key
        pickler = CallPickler()
        try:
            call = pickler.dumps_call(self.fn, self.args, self.kwargs, about)
        except Exception as error:
            return Ending(Status.FAILED, error=self._unpicklable(error), never_began=True)
        try:
            worker = pool.take()
        except OSError as error:
            return _not_run(f"No worker process could be started: {error.strerror}.")
        if message := conversation.hold(worker, call, pickler.modules):
            return _STILL_STARTING if message is WITHDRAWN else _ending(*message)
        fate = f"The worker process {describe_exit(worker.tree.process.returncode or 0)}"
        if not conversation.sent:
            return _not_run(f"{fate} as it started: see its stderr.")
        return Ending(Status.UNKNOWN, reason=Reason.CRASHED, detail=f"{fate}.")

    def withdraw(self) -> Ending | None:
        conversation = self._conversation
        if conversation is None or not conversation.withdraw():
            return None
        return _STILL_STARTING if conversation.worker else _STILL_PICKLING

    def target(self) -> ProcessTarget | None:
        worker = self._conversation.worker if self._conversation else None
        if worker is None:
            return None
        return ProcessTarget(worker.tree.process.pid, partial(worker.stack, is_async=self._is_async))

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
    if not isinstance(error, BaseException):
        stand_in = {"tool_timeout": TimeoutError, "connection_lost": ConnectionAbortedError}.get(kind, RuntimeError)
        error = stand_in(f"{text} (the exception itself could not be sent back from the worker process)")
    if kind != Kind.control_flow:
        keep_verdict(error, Kind(kind))
    return cast(BaseException, error)


def _not_run(why: str) -> Ending:
    return Ending(Status.FAILED, error=RuntimeError(f"{why} The tool did not run."), never_began=True)


def _result_lost(why: str) -> Ending:
    # Not `failed`, which invites a retry; and not `ok`, whose None would pass for the tool's answer.
    detail = f"The tool finished, but its result could not be sent back from the worker ({why}). Return plain data."
    return Ending(Status.UNKNOWN, reason=Reason.CRASHED, detail=detail)
