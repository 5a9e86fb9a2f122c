"""Takes each execution from its caller to its start: on which thread it is admitted, and together with which others.

A call has a thread commit its start record, and a plain tool then runs on that thread. But only `LANES` threads do
so at once. Calls that come meanwhile wait in a queue, with no thread, and the next free lane commits them together.
"""

import threading
from collections import deque
from functools import partial

from unhang.core.ending import Ending
from unhang.core.status import WRITE, Reason, Status
from unhang.guard.admission import JOURNAL_IS_SLOW, Admission, record_together
from unhang.guard.call import Execution
from unhang.guard.driver import Driver
from unhang.guard.near import NearRepeats
from unhang.guard.questions import Questions, TooManyHang
from unhang.guard.repeats import PossibleRepeat
from unhang.guard.request import Request
from unhang.guard.start import NO_THREAD, LastStep, Starter, is_on_its_pinned_thread, is_task, not_started
from unhang.system.forks import reset_after_fork
from unhang.system.workers import workers

LANES = 4
BATCH = 64  # PostgreSQL takes a lock for each, and by default has room for this many in a transaction.
MOST_WAITING = 100_000  # Calls that wait for a lane. Further ones are refused as `overloaded`.
FEW_VALUES, SHORT_TEXT = 200, 100_000
_QUEUE_IS_FULL = Ending(Status.REFUSED, reason=Reason.OVERLOADED, detail="Too many calls are waiting for the journal")


class Intake:
    def __init__(self, driver: Driver, starter: Starter, refuses_when_down: bool) -> None:
        self._driver, self._starter, self._refuses_when_down = driver, starter, refuses_when_down
        self._journal, self._questions = driver.journal, Questions()
        self._near = NearRepeats(driver.journal)
        self.after_fork()
        reset_after_fork(self)

    def after_fork(self) -> None:
        self._lock = threading.RLock()
        self._free_lanes = LANES
        self._waiting: deque[Admission] = deque()

    def admit_on_worker(self, execution: Execution) -> None:
        self._starter.on_worker(execution, partial(self._admit_here, execution))

    def admit(self, execution: Execution) -> None:
        """On the caller's thread, so nothing here may wait."""
        request, policy = execution.request, execution.policy
        if policy.isolation == "pinned" and is_on_its_pinned_thread(request) and not is_task(request):
            for call in execution.calls:
                call.forgo_retries()  # It runs here or not at all: in the queue it would wait for its own caller.
            self._admit_on_callers_thread(execution)
        elif policy.mode == "observe":
            if request.loop is None and request.work.style == "blocking":
                self._admit_on_callers_thread(execution)
            else:
                self.admit_on_worker(execution)
        elif request.loop and _is_plain(request):
            self._admit_for_loop(Admission(self._driver, execution, self._refuses_when_down))
        else:
            self.admit_on_worker(execution)

    def _admit_on_callers_thread(self, execution: Execution) -> None:
        if last_step := self._admit_here(execution, may_queue=False):
            last_step()

    def _admit_here(self, execution: Execution, may_queue: bool = True) -> LastStep:
        """On a thread that goes on to run the tool."""
        try:
            if execution.policy.depends_on_arguments:
                self._fill_in(execution)
            admission = Admission(self._driver, execution, self._refuses_when_down)
            admission.identify()
            uses_lane = may_queue and admission.needs_journal and not self._journal.instant
            if uses_lane and not self._take_lane(or_queue=admission):
                return None
            try:
                if uses_lane:
                    self._near.notice_crashes()
                repeat = None if admission.record() else self._as_repeat(admission)
                runs = repeat is None or repeat.decide()
            finally:
                if uses_lane:
                    self._pass_lane_on()
            if not (repeat.find_out() if repeat and runs is None else runs):
                return None
            admission.pass_key()
        except Exception as error:
            self._driver.refuse(execution, not_started(error))
            return None
        return self._starter.here(execution)

    def _fill_in(self, execution: Execution) -> None:
        try:
            record = self._questions.fill_in(execution)
        except TooManyHang as error:
            self._driver.object_to(execution, Ending(Status.REFUSED, reason=Reason.OVERLOADED, detail=str(error)))
        except Exception as error:
            self._driver.object_to(execution, not_started(error))
        else:
            with self._driver.lock:
                execution.identified(record, None)

    def _admit_for_loop(self, admission: Admission) -> None:
        """Spares an awaited call a thread of its own."""
        execution = admission.execution
        if self._journal.instant and is_task(execution.request):
            admission.identify()
            if admission.record():
                admission.pass_key()
                self._starter.create_task(execution, execution.request.work.arun)
                return
        if self._take_lane(or_queue=admission if admission.is_checked else None):
            self._start_lane([admission])
        elif not admission.is_checked:  # In the queue, a locked journal would hold it up with the writes.
            self._driver.recorder.save_later(execution.record)
            self._start(admission)

    def _as_repeat(self, admission: Admission) -> PossibleRepeat:
        return PossibleRepeat(self._driver, self._questions, self._near, admission)

    def _start(self, admission: Admission) -> None:
        admission.pass_key()
        self._starter.elsewhere(admission.execution)

    # Lanes

    def _take_lane(self, or_queue: Admission | None) -> bool:
        with self._lock:
            if self._free_lanes:
                self._free_lanes -= 1
                return True
            if or_queue is None:
                return False
            if len(self._waiting) < MOST_WAITING:
                or_queue.execution.waiting_for = JOURNAL_IS_SLOW
                self._waiting.append(or_queue)
                return False
        self._driver.refuse(or_queue.execution, _QUEUE_IS_FULL)
        return False

    def _next_batch(self) -> list[Admission]:
        """With none left, the lane is free again."""
        with self._lock:
            if not self._waiting:
                self._free_lanes += 1
                return []
            return [self._waiting.popleft() for _ in range(min(len(self._waiting), BATCH))]

    def _pass_lane_on(self) -> None:
        if batch := self._next_batch():
            self._start_lane(batch)

    def _start_lane(self, batch: list[Admission]) -> None:
        while batch and not workers.submit(partial(self._serve_lane, batch)):
            for admission in batch:
                self._driver.refuse(admission.execution, NO_THREAD)
            batch = self._next_batch()

    def _serve_lane(self, batch: list[Admission]) -> None:
        while batch:
            try:
                self._admit_together([each for each in batch if each.execution.state == "admitting"])
            except Exception as error:
                for admission in batch:
                    self._driver.refuse(admission.execution, not_started(error))
            batch = self._next_batch()

    def _admit_together(self, batch: list[Admission]) -> None:
        for admission in batch:
            admission.identify()
        self._near.notice_crashes()
        recorded = record_together(self._driver, batch)
        for admission in recorded:
            self._start(admission)
        undecided = [admission for admission in batch if admission not in recorded]
        while undecided:
            repeat = self._as_repeat(first := undecided.pop(0))
            if runs := repeat.decide():
                # They were all made before it was found to repeat nothing, so neither do they.
                twins = record_together(
                    self._driver, [each for each in undecided if each.is_twin_of(first)], anyway=True
                )
                undecided = [admission for admission in undecided if admission not in twins]
                for admission in (first, *twins):
                    self._start(admission)
            elif runs is None:
                self._starter.on_worker(first.execution, partial(self._find_out, repeat))

    def _find_out(self, repeat: PossibleRepeat) -> None:
        if repeat.find_out():
            self._start(repeat.admission)


def _is_plain(request: Request) -> bool:
    """Whether its effect and identity take no time to find, and none of the user's code."""
    policy = request.policy
    if policy.depends_on_arguments or (policy.effect is not WRITE and (policy.key_arg or request.call_id)):
        return False
    values = list((request.work.as_sent or request.work.arguments).values())
    for value in values:  # It grows as we go.
        kind = type(value)
        if (kind is dict or kind is list or kind is tuple) and len(values) + len(value) <= FEW_VALUES:
            values += [*value, *value.values()] if kind is dict else value
        elif not (len(value) <= SHORT_TEXT if kind is str else value is None or kind in (int, float, bool)):
            return False
    return len(values) <= 2 * FEW_VALUES
