"""Takes a flight through admission, and starts its work where its style and isolation say."""

from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING

from unhang.core.policy import OFF_THE_LOOP
from unhang.core.redaction import describe_error
from unhang.core.status import Reason, Status
from unhang.guard import tasks
from unhang.guard.admission import Admission
from unhang.guard.context import tool_context
from unhang.runners.function import StillToAwait
from unhang.runners.pinned import pinned_threads
from unhang.runners.work import Ending
from unhang.system.threads import this_thread
from unhang.system.workers import run_safely, workers

if TYPE_CHECKING:
    from unhang.guard.call import Call
    from unhang.guard.flight import Flight

FEW, SMALL = 100, 100_000
_PINNED_THREAD_IS_BUSY = Ending(Status.REFUSED, reason=Reason.NO_TIME_LEFT, detail="Its pinned thread was busy")

LastStep = Callable[[], object] | None


def start(flight: "Flight", call: "Call") -> None:
    """On the caller's thread, so nothing here may wait."""
    if call.loop and _is_task(call) and _is_quick_to_admit(call):
        _start_on_loop(flight, call)
    elif call.policy.isolation == "pinned" and pinned_threads.is_current(_pinned_scope(call)):
        call.forgo_retries()  # It runs here or not at all: in the queue it would wait for its own caller.
        run_safely(_admit_and_run(flight, call, None))
    else:
        start_on_worker(flight, call)


def start_on_worker(flight: "Flight", call: "Call", tried: Admission | None = None) -> None:
    try:
        workers.submit(lambda: _admit_and_run(flight, call, tried))
    except RuntimeError as error:
        _refuse_for_lack_of_room(flight, error)


def _start_on_loop(flight: "Flight", call: "Call") -> None:
    """Spares an async call with the memory journal the trip to a worker and back."""
    admission = Admission(flight, call)
    if admission.try_usual_way():
        admission.pass_key()
        tasks.create(flight, call, call.work.arun)
    else:
        start_on_worker(flight, call, admission)


def _admit_and_run(flight: "Flight", call: "Call", tried: Admission | None) -> LastStep:
    try:
        admission = tried or Admission(flight, call)
        if not ((tried is None and admission.try_usual_way()) or admission.go_the_long_way()):
            return None
        admission.pass_key()
    except Exception as error:  # Not the tool's, which has not begun. The caller must hear of it all the same.
        flight.finish(Ending(Status.FAILED, error=error, detail=f"It was not started: {describe_error(error)}"))
        return None
    if call.work.style == "callback":
        _start_callback(flight, call)
    elif call.loop and _is_task(call):
        tasks.send_to_loop(flight, call, call.work.arun)
    elif call.policy.isolation == "pinned":
        return _queue_on_pinned_thread(flight, call)
    else:
        return _run_here(flight, call)
    return None


def _is_task(call: "Call") -> bool:
    """Whether its work belongs on its caller's event loop, if there is one."""
    return call.work.style == "async" and not (call.policy.isolation in OFF_THE_LOOP and call.work.movable)


def _is_quick_to_admit(call: "Call") -> bool:
    """Whether the journal, the effect and the identity of the call are sure not to hold up an event loop."""
    if not call.engine.journal.instant or callable(call.policy.effect):
        return False
    arguments = call.work.arguments
    for value in arguments.values():
        if not (len(value) <= SMALL if type(value) is str else value is None or type(value) in (int, float, bool)):
            return False
    return len(arguments) <= FEW


def _refuse_for_lack_of_room(flight: "Flight", error: RuntimeError) -> None:
    flight.refuse(Ending(Status.REFUSED, reason=Reason.OVERLOADED, detail=str(error).capitalize()))


def _run_here(flight: "Flight", call: "Call") -> LastStep:
    if not flight.take_off(this_thread.target):
        return None
    if call.work.style == "async":
        tasks.run_on_this_thread(flight, call, call.work.arun)
        return None
    variables, context = tool_context(flight, call)
    try:
        ending = variables.run(call.work.run, context)
    except StillToAwait as rest:
        goes_back = call.loop and not (call.policy.isolation in OFF_THE_LOOP and rest.movable)
        (tasks.send_to_loop if goes_back else tasks.run_on_this_thread)(flight, call, rest.arun)
        return None
    except BaseException as error:
        ending = flight.engine.ending_for(error)
    return flight.save_and_answer(flight.settle(ending))


def _start_callback(flight: "Flight", call: "Call") -> None:
    if flight.take_off(None):
        variables, context = tool_context(flight, call)
        try:
            variables.run(call.work.start, context, flight.finish)
        except Exception as error:
            flight.finish(flight.engine.ending_for(error))


def _pinned_scope(call: "Call") -> Hashable:
    return call.policy.scope, call.labels.scopes


def _queue_on_pinned_thread(flight: "Flight", call: "Call") -> LastStep:
    if pinned_threads.is_current(_pinned_scope(call)):
        return _run_here(flight, call)
    flight.hindrance = _PINNED_THREAD_IS_BUSY
    try:
        pinned_threads.of(_pinned_scope(call)).submit(lambda: _run_here(flight, call), lambda: flight.ending is None)
    except RuntimeError as error:
        _refuse_for_lack_of_room(flight, error)
    return None
