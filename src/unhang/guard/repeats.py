"""Acts on what the repeat rule says of a call that has an equal one open."""

import time

from unhang.core.ending import Ending
from unhang.core.record import Record
from unhang.core.repeat import RUNS, Action, has_stopped
from unhang.core.status import Reason, Status
from unhang.guard.admission import Admission
from unhang.guard.driver import Driver
from unhang.guard.questions import Questions
from unhang.system.owner import is_alive

NEWS_TRAVELS_WITHIN = 1.0
LONGEST_TURN = 3600.0
_OTHER_IS_SLOW = Ending(Status.REFUSED, reason=Reason.NO_TIME_LEFT, detail="An equal call is still running elsewhere")
_VERIFY_IS_SLOW = Ending(Status.REFUSED, reason=Reason.UNSAFE_REPEAT, detail="Its check gave no answer in time")


class PossibleRepeat:
    def __init__(self, driver: Driver, questions: Questions, admission: Admission) -> None:
        self._driver, self._questions, self.admission = driver, questions, admission
        self._execution = admission.execution
        self._verified: dict[str, bool | None] = {}
        self._trusted: frozenset[str] = frozenset()
        self._waiting_since: float | None = None

    def decide(self) -> bool | None:
        """Whether it runs. If not, its caller has been served. None if `find_out` must come first."""
        execution = self._execution
        while execution.state == "admitting":
            self._ruling, at_hand = self.admission.rule(self._verified, self._trusted)
            action, earlier = self._ruling.action, self._ruling.earlier
            if action in RUNS:
                return True
            assert earlier is not None
            if action in (Action.VERIFY, Action.WAIT):
                return None
            if action not in (Action.JOIN, Action.HAND_OVER):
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
        if is_alive(other.owner) and waited >= NEWS_TRAVELS_WITHIN:
            self._trusted |= {other.id}
        elif waited >= min(3 * self.admission.time_left(), LONGEST_TURN):
            self._driver.refuse(self._execution, _OTHER_IS_SLOW)
        else:
            time.sleep(min(0.001 + waited / 4, 0.1))

    def _refuse(self, action: Action, earlier: Record) -> None:
        reason, detail = Reason.UNSAFE_REPEAT, None
        if action is Action.ALREADY_DONE:
            is_stored = earlier.result and not earlier.opaque and earlier.status is Status.OK
            reason, detail = Reason.ALREADY_DONE, f"Its result was: {earlier.result}" if is_stored else None
        elif earlier.run_key != self._execution.record.run_key:
            detail = "That call belongs to another run"
        elif action is Action.REFUSE_ONCE:
            detail = "It is refused only this once: if you have checked that it was not done, the same call will run"
        unblocks = () if action is Action.REFUSE else (earlier.id,)
        self._driver.refuse(self._execution, Ending(Status.REFUSED, reason=reason, detail=detail), unblocks)
