"""Runs a flight's work as an asyncio task: on its caller's event loop, or on a private one."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING

from unhang.core.redaction import describe_error
from unhang.core.status import Reason, Status
from unhang.core.targets import TaskTarget
from unhang.guard.context import FlightContext, tool_context
from unhang.runners.context import CallContext
from unhang.runners.work import Ending
from unhang.system.loops import call_on_loop
from unhang.system.threads import this_thread

if TYPE_CHECKING:
    import asyncio

    from unhang.guard.call import Call
    from unhang.guard.flight import Flight

AsyncRun = Callable[[CallContext], Awaitable[Ending]]

_LOOP_IS_BUSY = Ending(Status.REFUSED, reason=Reason.NO_TIME_LEFT, detail="Its event loop was busy")
_LOOP_IS_CLOSED = Ending(Status.REFUSED, reason=Reason.NO_TIME_LEFT, detail="Its event loop was closed")
_MUST_BE_AWAITED = "It did not run: its caller blocks the event loop of their pinned thread. Await it, with acall."


def create(flight: "Flight", call: "Call", arun: AsyncRun) -> None:
    """On the thread of the caller's loop."""
    assert call.loop is not None
    variables, context = tool_context(flight, call)
    # The loop holds a waiting task only weakly, but by the time this one waits, its flight holds it.
    call.loop.create_task(_serve(flight, arun, context), context=variables)


def send_to_loop(flight: "Flight", call: "Call", arun: AsyncRun) -> None:
    """From any thread."""
    assert call.loop is not None
    if not flight.running:
        flight.hindrance = _LOOP_IS_BUSY
    if not call_on_loop(call.loop, partial(create, flight, call, arun)):
        _lose_loop(flight)


def run_on_this_thread(flight: "Flight", call: "Call", arun: AsyncRun) -> None:
    """In a private loop. A pinned call inside a pinned async tool finds one running already."""
    import asyncio

    running = asyncio._get_running_loop()
    if running is None:
        _run_in_private_loop(flight, call, arun)
    elif running is call.loop:
        create(flight, call, arun)
    else:
        flight.finish(Ending(Status.FAILED, error=RuntimeError(_MUST_BE_AWAITED)))


def _run_in_private_loop(flight: "Flight", call: "Call", arun: AsyncRun) -> None:
    import asyncio

    runner = asyncio.Runner()
    try:
        runner.get_loop()
    except OSError as error:  # A loop takes three descriptors.
        flight.finish(Ending(Status.FAILED, error=error, detail=f"It was not started: {describe_error(error)}"))
        return
    variables, context = tool_context(flight, call)
    with runner:
        runner.run(_serve(flight, arun, context), context=variables)


async def _serve(flight: "Flight", arun: AsyncRun, context: FlightContext) -> None:
    import asyncio

    task = asyncio.current_task()
    assert task is not None
    target, flight.interrupt = TaskTarget(task, this_thread.target), partial(_cancel, flight, task)
    if flight.running:  # It began as a plain function.
        flight.target = target
        if flight.stopped:
            _cancel(flight, task)
    elif not flight.take_off(target):
        return
    try:
        ending = await arun(context)
    except BaseException as error:
        ending = flight.engine.ending_for(error)
    callers = flight.settle(ending)
    if flight.is_saved_on_take or flight.engine.journal.instant:
        flight.save_and_answer(callers)()
    else:
        flight.engine.in_background(lambda: flight.save_and_answer(callers)())


def _cancel(flight: "Flight", task: "asyncio.Task[object]") -> None:
    def cancel() -> None:
        flight.heard_stop |= task.cancel()

    if not call_on_loop(task.get_loop(), cancel):
        flight.engine.in_background(partial(_lose_loop, flight))


def _lose_loop(flight: "Flight") -> None:
    """The loop was closed, so the task will never go on."""
    if flight.running:
        flight.finish(Ending(Status.UNKNOWN, reason=Reason.CANCELLED))
    else:
        flight.refuse(_LOOP_IS_CLOSED)
