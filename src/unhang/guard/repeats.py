"""Acts on what the repeat rule says of a call that has an equal one open."""

import time

from unhang.core.ending import Ending
from unhang.core.record import Record
from unhang.core.repeat import RUNS, Action, has_stopped
from unhang.core.status import OK, Reason, Status
from unhang.guard.admission import Admission
from unhang.guard.driver import Driver
from unhang.guard.near import NearRepeats
from unhang.guard.questions import Questions
from unhang.system.owner import is_alive

NEWS_TRAVELS_WITHIN = 1.0  # Seconds that a write waits for an equal one in another live process, before it runs.
LONGEST_TURN = 3600.0  # Seconds of any wait for an equal write, after which this one is refused.
_OTHER_IS_SLOW = Ending(Status.REFUSED, reason=Reason.NO_TIME_LEFT, detail="An equal call is still running elsewhere")
_VERIFY_IS_SLOW = Ending(Status.REFUSED, reason=Reason.UNSAFE_REPEAT, detail="Its check gave no answer in time")


class PossibleRepeat:
    def __init__(self, driver: Driver, questions: Questions, near: NearRepeats, admission: Admission) -> None:
        self._driver, self._questions, self._near, self.admission = driver, questions, near, admission
        self._execution = admission.execution
        self._verified: dict[str, bool | None] = {}
        self._trusted: frozenset[str] = frozenset()
        self._waiting_since: float | None = None

    def decide(self) -> bool | None:
        """Whether it runs. If not, its caller has been served. None if `find_out` must come first."""
        execution = self._execution
        while execution.state == "admitting":
            self._ruling, at_hand = self.admission.rule(self._near, self._verified, self._trusted)
            action, earlier = self._ruling.action, self._ruling.earlier
            if action in RUNS:
                return True
            assert earlier is not None
            if action in (Action.VERIFY, Action.WAIT):
                return None
            if action is Action.REPLAY or (action is Action.HAND_OVER and earlier.id not in at_hand):
                for call in execution.calls:
                    self._driver.replay(earlier, call)
            elif action not in (Action.JOIN, Action.HAND_OVER):
                self._refuse(action, earlier)
            elif at_hand[earlier.id].is_stranded:
                self._driver.end(at_hand[earlier.id], Ending(Status.UNKNOWN, reason=Reason.CANCELLED))
            else:
                for call in execution.calls:  # If the earlier one has ended meanwhile, we rule again.
                    self._driver.serve_from(at_hand[earlier.id], call)
        return False

    def find_out(self) -> bool:
        """Waits until it can be decided."""
        runs = None
        while runs is None:
            assert self._ruling.earlier is not None
            (self._verify if self._ruling.action is Action.VERIFY else self._wait_for)(self._ruling.earlier)
            runs = self.decide()
        return runs

    def _verify(self, earlier: Record) -> None:
        self._execution.waiting_for = _VERIFY_IS_SLOW
        # Judged before asking: the earlier tool may act just after `verify` has looked, and then stop.
        no_counts = has_stopped(earlier, self._driver.journal.now(), is_alive(earlier.owner))
        answer = self._questions.verify(self._execution, self.admission.time_left())
        self._verified[earlier.id] = answer if answer or no_counts else None

    def _wait_for(self, other: Record) -> None:
        """Takes turns with an equal write elsewhere. A live owner would soon have told us if its caller had left."""
        now = time.monotonic()
        self._waiting_since = self._waiting_since or now
        waited = now - self._waiting_since
        self._execution.waiting_for = _OTHER_IS_SLOW
        if other.id not in self._trusted and waited >= NEWS_TRAVELS_WITHIN and is_alive(other.owner):
            self._trusted |= {other.id}
        elif waited >= min(3 * self.admission.time_left(), LONGEST_TURN):
            self._driver.refuse(self._execution, _OTHER_IS_SLOW)
        else:
            time.sleep(min(0.001 + waited / 4, 0.1))

    def _refuse(self, action: Action, earlier: Record) -> None:
        if action is Action.ALREADY_DONE:
            is_ours = earlier.run_key == self._execution.record.run_key and not earlier.opaque
            detail = (
                f"Its result was: {earlier.result}" if is_ours and earlier.result and earlier.status is OK else None
            )
            refusal = Ending(Status.REFUSED, reason=Reason.ALREADY_DONE, detail=detail)
            self._driver.refuse(self._execution, refusal, (earlier.id,))
        else:
            detail = _why_refused(self._execution.record, earlier)
            self._driver.refuse(self._execution, Ending(Status.REFUSED, reason=Reason.UNSAFE_REPEAT, detail=detail))


def _why_refused(record: Record, earlier: Record) -> str | None:
    is_equal = (record.identity, record.exact) == (earlier.identity, earlier.exact)
    if record.call_key and record.call_key == earlier.call_key:
        return None if is_equal else "It has that call's call_id, and other arguments. Give each call an id of its own"
    if earlier.run_key != record.run_key:
        is_done = earlier.resolution == "done"
        return "That call was done, but for another run" if is_done else "That call belongs to another run"
    if earlier.status is Status.FAILED:
        return "That call was said to be done, and then it failed"
    return None if is_equal else "Its arguments differ only slightly from that call's"
