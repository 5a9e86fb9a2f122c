"""Takes a flight through admission, and starts its work where its style and isolation say."""

import threading
from collections.abc import Awaitable, Callable, Mapping
from contextvars import Context
from functools import partial
from typing import TYPE_CHECKING

from unhang.core.redaction import describe_error
from unhang.core.status import Reason, Status
from unhang.core.targets import TaskTarget, ThreadTarget
from unhang.guard.admission import Admission
from unhang.guard.context import FlightContext
from unhang.runners.context import CallContext, current_context
from unhang.runners.function import StillToAwait
from unhang.runners.pinned import PinnedThread, pinned_threads
from unhang.runners.work import Ending
from unhang.system.loops import call_on_loop
from unhang.system.workers import Job, run_safely, workers

if TYPE_CHECKING:
    import asyncio

    from unhang.guard.call import Call
    from unhang.guard.flight import Flight

FEW, SMALL = 100, 100_000

AsyncRun = Callable[[CallContext], Awaitable[Ending]]
LastStep = Callable[[], object] | None


class _ThisThread(threading.local):
    def __init__(self) -> None:
        self.target = ThreadTarget(threading.get_ident(), threading.get_native_id())


_here = _ThisThread()


def start(flight: "Flight", call: "Call") -> None:
    """On the caller's thread, so nothing here may wait."""
    launch, arguments = Launch(flight, call), flight.work.arguments
    if launch.on_callers_loop and flight.engine.journal.instant and (not arguments or _are_few_and_small(arguments)):
        launch.begin_on_loop()
    elif flight.policy.isolation == "pinned" and launch.is_nested_in_its_pinned_thread():
        run_safely(launch.admit_and_run())  # It would wait for ever for the thread that is waiting for it.
    else:
        launch.submit(launch.admit_and_run)


def _are_few_and_small(arguments: Mapping[str, object]) -> bool:
    """So that working out the identity of the call cannot hold up an event loop."""
    for value in arguments.values():
        if not (len(value) <= SMALL if type(value) is str else value is None or type(value) in (int, float, bool)):
            return False
    return len(arguments) <= FEW


def start_on_worker(flight: "Flight", call: "Call") -> None:
    launch = Launch(flight, call)
    launch.submit(launch.admit_and_run)


def _current_task() -> "asyncio.Task[None]":
    import asyncio

    task = asyncio.current_task()
    assert task is not None
    return task


class Launch:
    _task: "asyncio.Task[None] | None" = None  # Not set yet for a task that starts eagerly, or in a private loop.

    def __init__(self, flight: "Flight", call: "Call") -> None:
        self.flight, self.call = flight, call
        work = flight.work
        moved = work.movable and flight.policy.isolation in ("thread", "pinned")
        self.on_callers_loop = work.style == "async" and self.call.loop is not None and not moved

    def submit(self, job: Job) -> None:
        try:
            workers.submit(job)
        except RuntimeError as error:
            self._refuse_for_lack_of_room(error)

    def begin_on_loop(self) -> None:
        """Spares an async call with the memory journal the trip to a worker and back."""
        admission = Admission(self.flight, self.call)
        if admission.try_usual_way():
            admission.pass_key()
            self._create_task(self.flight.work.arun)
        else:
            self.submit(partial(self.admit_and_run, admission))

    def admit_and_run(self, tried: Admission | None = None) -> LastStep:
        flight = self.flight
        try:
            admission = tried or Admission(flight, self.call)
            if not ((tried is None and admission.try_usual_way()) or admission.go_the_long_way()):
                return None
            admission.pass_key()
        except Exception as error:  # Not the tool's, which has not begun. The caller must hear of it all the same.
            flight.finish(Ending(Status.FAILED, error=error, detail=f"It was not started: {describe_error(error)}"))
            return None
        if flight.work.style == "callback":
            self._start_callback()
        elif self.on_callers_loop:
            self._send_to_loop(flight.work.arun)
        elif flight.policy.isolation == "pinned":
            return self._queue_on_pinned_thread()
        else:
            return self._run_here()
        return None

    def _tool_context(self) -> tuple[Context, FlightContext]:
        """The tool sees its caller's context variables, and `current()`."""
        variables, context = self.call.context.copy(), FlightContext(self.flight)
        variables.run(current_context.set, context)
        return variables, context

    def _refuse_for_lack_of_room(self, error: RuntimeError) -> None:
        self.flight.refuse(Ending(Status.REFUSED, reason=Reason.OVERLOADED, detail=str(error).capitalize()))

    # On a thread

    def _run_here(self) -> LastStep:
        flight = self.flight
        if not flight.take_off(_here.target):
            return None
        if flight.work.style == "async":
            self._run_in_private_loop(flight.work.arun)
            return None
        variables, context = self._tool_context()
        try:
            ending = variables.run(flight.work.run, context)
        except StillToAwait as rest:
            (self._send_to_loop if self.call.loop else self._run_in_private_loop)(rest.arun)
            return None
        except BaseException as error:
            ending = flight.engine.ending_for(error)
        return flight.save_and_answer(flight.settle(ending))

    def _pinned_thread(self) -> PinnedThread:
        return pinned_threads.of((self.flight.policy.scope, self.call.labels.scopes))

    def is_nested_in_its_pinned_thread(self) -> bool:
        return threading.current_thread().name == "unhang-pinned" and self._pinned_thread().is_current()

    def _queue_on_pinned_thread(self) -> LastStep:
        flight = self.flight
        flight.hindrance = Ending(Status.REFUSED, reason=Reason.NO_TIME_LEFT, detail="Its pinned thread was busy")
        try:
            thread = self._pinned_thread()
            if thread.is_current():
                return self._run_here()
            thread.submit(self._run_here, lambda: flight.ending is None)
        except RuntimeError as error:
            self._refuse_for_lack_of_room(error)
        return None

    # By callback

    def _start_callback(self) -> None:
        flight = self.flight
        if flight.take_off(None):
            variables, context = self._tool_context()
            try:
                variables.run(flight.work.start, context, flight.finish)
            except Exception as error:
                flight.finish(flight.engine.ending_for(error))

    # As a task

    def _send_to_loop(self, arun: AsyncRun) -> None:
        assert self.call.loop is not None
        if not self.flight.running:
            self.flight.hindrance = Ending(Status.REFUSED, reason=Reason.NO_TIME_LEFT, detail="Its event loop was busy")
        if not call_on_loop(self.call.loop, partial(self._create_task, arun)):
            self._lose_loop()

    def _create_task(self, arun: AsyncRun) -> None:
        assert self.call.loop is not None
        variables, context = self._tool_context()
        # The loop holds a waiting task only weakly, but by the time this one waits, its flight holds it.
        self._task = self.call.loop.create_task(self._serve(arun, context), context=variables)

    def _run_in_private_loop(self, arun: AsyncRun) -> None:
        import asyncio

        variables, context = self._tool_context()
        with asyncio.Runner() as runner:
            runner.run(self._serve(arun, context), context=variables)

    async def _serve(self, arun: AsyncRun, context: FlightContext) -> None:
        flight, task = self.flight, self._task or _current_task()
        target, flight.interrupt = TaskTarget(task, _here.target), partial(self._cancel_task, task)
        if flight.running:  # It began as a plain function.
            flight.target = target
            if flight.stopped:
                self._cancel_task(task)
        elif not flight.take_off(target):
            return
        try:
            ending = await arun(context)
        except BaseException as error:
            ending = flight.engine.ending_for(error)
        callers = flight.settle(ending)
        if flight.engine.journal.instant or flight.is_saved_on_take:
            flight.save_and_answer(callers)()
        else:
            flight.engine.in_background(lambda: flight.save_and_answer(callers)())

    def _cancel_task(self, task: "asyncio.Task[object]") -> None:
        def cancel() -> None:
            self.flight.heard_stop |= task.cancel()

        if not call_on_loop(task.get_loop(), cancel):
            self.flight.engine.in_background(self._lose_loop)

    def _lose_loop(self) -> None:
        """The loop was closed, so the task will never go on."""
        if self.flight.running:
            self.flight.finish(Ending(Status.UNKNOWN, reason=Reason.CANCELLED))
        else:
            self.flight.refuse(Ending(Status.REFUSED, reason=Reason.NO_TIME_LEFT, detail="Its event loop was closed"))
