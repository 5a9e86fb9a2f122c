"""Runs an admitted execution's work where its style and isolation say: on a thread, as a task, or by callback."""

from collections.abc import Awaitable, Callable
from contextvars import Context
from functools import partial
from typing import TYPE_CHECKING

from unhang.core.ending import Ending
from unhang.core.errors import Rule
from unhang.core.policy import OFF_THE_LOOP
from unhang.core.redaction import describe_error
from unhang.core.status import Reason, Status
from unhang.core.targets import TaskTarget
from unhang.guard.call import Execution
from unhang.guard.context import ToolContext
from unhang.guard.driver import Driver
from unhang.guard.endings import ending_for, under_policy
from unhang.guard.request import Request
from unhang.runners.context import CallContext, current_context
from unhang.runners.function import StillToAwait
from unhang.runners.pinned import pinned_threads
from unhang.runners.sends import watch_sends
from unhang.system.loops import call_on_loop, in_context, running_loop
from unhang.system.threads import this_thread
from unhang.system.workers import Job, workers

if TYPE_CHECKING:
    import asyncio

AsyncRun = Callable[[CallContext], Awaitable[Ending]]
LastStep = Callable[[], object] | None  # See system/workers.py.

NO_THREAD = Ending(Status.REFUSED, reason=Reason.OVERLOADED, detail="No thread could be had for it")
_PINNED_THREAD_IS_BUSY = Ending(Status.REFUSED, reason=Reason.NO_TIME_LEFT, detail="Its pinned thread was busy")
_LOOP_IS_BUSY = Ending(Status.REFUSED, reason=Reason.NO_TIME_LEFT, detail="Its event loop was busy")
_LOOP_IS_CLOSED = Ending(Status.REFUSED, reason=Reason.NO_TIME_LEFT, detail="Its event loop was closed")
_MUST_BE_AWAITED = "It did not run: its caller blocks the event loop of their pinned thread. Await it, with acall."


def is_task(request: Request) -> bool:
    """Whether its work belongs on its caller's event loop."""
    work = request.work
    is_moved = request.policy.isolation in OFF_THE_LOOP and work.movable
    return request.loop is not None and work.style == "async" and not is_moved


def is_on_its_pinned_thread(request: Request) -> bool:
    return pinned_threads.is_current(_pinned_scope(request))


def not_started(error: Exception) -> Ending:
    """For an error that is not the tool's, which has not begun. The caller must hear of it all the same."""
    return Ending(Status.FAILED, error=error, detail=f"It was not started: {describe_error(error)}")


class Starter:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self.rules: tuple[Rule, ...] = ()  # From `guard.recognise`.
        watch_sends()

    def on_worker(self, execution: Execution, job: Job) -> None:
        if not workers.submit(job):
            self._driver.refuse(execution, NO_THREAD)

    def elsewhere(self, execution: Execution) -> None:
        """From a thread that has other things to do."""
        if is_task(execution.request):
            self._send_to_loop(execution, execution.request.work.arun)
        else:
            self.on_worker(execution, partial(self.here, execution))

    def here(self, execution: Execution) -> LastStep:
        """From a thread that the tool may have."""
        request = execution.request
        if request.work.style == "callback":
            self._start_callback(execution)
        elif request.loop is not None and is_task(request):
            self._send_to_loop(execution, request.work.arun)
        elif request.policy.isolation == "pinned" and not is_on_its_pinned_thread(request):
            self._queue_on_pinned_thread(execution)
        else:
            return self._run(execution)
        return None

    def _ended(self, execution: Execution, context: ToolContext, ending: Ending | BaseException) -> LastStep:
        """Whatever a tool returns or raises comes through here, on its own thread or task."""
        if isinstance(ending, BaseException):
            ending = ending_for(ending, self.rules, context)
        ending = under_policy(ending, execution, self.rules)
        return self._driver.end_but_for_last_step(execution, ending)

    def _context_for(self, execution: Execution) -> tuple[Context, ToolContext]:
        """The tool sees its caller's context variables, and `current()`."""
        variables, context = execution.request.variables.copy(), ToolContext(self._driver, execution)
        variables.run(current_context.set, context)
        execution.variables = variables
        return variables, context

    # On a thread

    def _run(self, execution: Execution) -> LastStep:
        request = execution.request
        if not self._driver.start(execution, this_thread.target):
            return None
        if request.work.style == "async":
            self._run_in_this_threads_loop(execution, request.work.arun)
            return None
        variables, context = self._context_for(execution)
        try:
            ending = variables.run(request.work.run, context)
        except StillToAwait as rest:
            execution.target = None  # This thread may go on to another call, which must not be cut in its place.
            goes_back = request.loop and not (request.policy.isolation in OFF_THE_LOOP and rest.movable)
            (self._send_to_loop if goes_back else self._run_in_this_threads_loop)(execution, rest.arun)
            return None
        except BaseException as error:
            return self._ended(execution, context, error)
        return self._ended(execution, context, ending)

    def _queue_on_pinned_thread(self, execution: Execution) -> None:
        execution.waiting_for = _PINNED_THREAD_IS_BUSY
        if refusal := self._driver.over_limit(execution):  # Said now, and not when a hung tool frees the thread.
            self._driver.refuse(execution, refusal)
            return
        try:
            thread = pinned_threads.of(_pinned_scope(execution.request))
            thread.submit(partial(self._run, execution), lambda: execution.state == "admitting")
        except RuntimeError as error:
            detail = str(error).capitalize()
            self._driver.refuse(execution, Ending(Status.REFUSED, reason=Reason.OVERLOADED, detail=detail))

    def _start_callback(self, execution: Execution) -> None:
        def finish(ending: Ending | BaseException) -> None:
            if last_step := self._ended(execution, context, ending):
                last_step()

        if self._driver.start(execution, None):
            variables, context = self._context_for(execution)
            try:
                variables.run(execution.request.work.start, context, finish)
            except Exception as error:
                finish(error)

    # As a task

    def create_task(self, execution: Execution, arun: AsyncRun) -> None:
        """On the thread of the caller's loop."""
        loop = execution.request.loop
        assert loop is not None
        variables, context = self._context_for(execution)
        if (callers_task := execution.request.callers_task) is None:
            # The loop holds a waiting task only weakly, but by the time this one waits, its execution holds it.
            loop.create_task(self._serve(execution, arun, context, loop), context=variables)
        elif not callers_task.done():
            callers_task.set_result(lambda: in_context(variables, self._serve(execution, arun, context, loop)))

    def _send_to_loop(self, execution: Execution, arun: AsyncRun) -> None:
        loop = execution.request.loop
        assert loop is not None
        execution.waiting_for = _LOOP_IS_BUSY
        if not call_on_loop(loop, partial(self.create_task, execution, arun)):
            self._lose_loop(execution)

    def _run_in_this_threads_loop(self, execution: Execution, arun: AsyncRun) -> None:
        """That is a private one, but a pinned call inside a pinned async tool finds one running already."""
        import asyncio

        if (running := running_loop()) is not None:
            if running is execution.request.loop:
                self.create_task(execution, arun)
            else:
                self._driver.end(execution, Ending(Status.FAILED, error=RuntimeError(_MUST_BE_AWAITED)))
            return
        runner = asyncio.Runner()
        try:
            loop = runner.get_loop()
        except OSError as error:  # A loop takes three descriptors.
            self._driver.end(execution, not_started(error))
            return
        variables, context = self._context_for(execution)
        with runner:
            runner.run(self._serve(execution, arun, context, loop), context=variables)

    async def _serve(
        self, execution: Execution, arun: AsyncRun, context: ToolContext, loop: "asyncio.AbstractEventLoop"
    ) -> None:
        import asyncio

        task = asyncio.current_task(loop)
        assert task is not None
        target = TaskTarget(task, this_thread.target)
        if execution.request.callers_task is None:
            execution.interrupt = partial(self._cancel, execution, task)
        if execution.is_running:  # It began on a thread.
            execution.target = target
            if execution.was_stopped:
                self._cancel(execution, task)
        elif not self._driver.start(execution, target):
            return
        try:
            ending = await arun(context)
        except BaseException as error:
            last_step = self._ended(execution, context, error)
        else:
            last_step = self._ended(execution, context, ending)
        if last_step:
            last_step()

    def _cancel(self, execution: Execution, task: "asyncio.Task[object]") -> None:
        def cancel() -> None:
            execution.saw_stop |= task.cancel()

        if not call_on_loop(task.get_loop(), cancel):
            self._lose_loop(execution)

    def _lose_loop(self, execution: Execution) -> None:
        if execution.is_running:
            self._driver.end(execution, Ending(Status.UNKNOWN, reason=Reason.CANCELLED))
        else:
            self._driver.refuse(execution, _LOOP_IS_CLOSED)


def _pinned_scope(request: Request) -> tuple[str, ...]:
    return request.place[1], *request.labels.scopes
