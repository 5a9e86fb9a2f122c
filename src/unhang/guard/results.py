"""Waits for the result of an earlier call, such as one that has gone on in the background."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from math import inf

from msgspec.structs import replace

from unhang.agents.run import Labels
from unhang.core.ending import FrameworkReply
from unhang.core.lifecycle.call import STORED_TEXT
from unhang.core.outcome import Outcome
from unhang.core.problems import ResolveError, UnhangError
from unhang.core.record import Record
from unhang.core.redaction import redact_text
from unhang.core.status import OK, UNKNOWN, WRITE, Reason, Status, is_safe_to_retry
from unhang.guard.driver import Driver
from unhang.journal import review
from unhang.system.futures import start_job
from unhang.system.owner import is_alive
from unhang.system.workers import workers

SHORTEST_ID = 8
LOOK_EVERY = 0.25  # For a call of another process, a stop, and Ctrl-C.
_NOT_FOUND = "This run made no call with that id. Give the whole id, as you were told it."


class ResultWait:
    """It is no caller of that execution, so when it gives up nothing is stopped, counted or alerted."""

    def __init__(self, driver: Driver, call_id: object, budget: float, asker: Labels | None) -> None:
        """`asker` is the run that asks, and may see only its own calls. The program itself may see any."""
        self._driver, self._id, self._asker = driver, str(call_id).strip().lower(), asker
        self._started, self._budget = time.monotonic(), budget
        self._changed, self._has_left = threading.Event(), False
        self._is_for_its_run = False

    def wait(self) -> Outcome:
        """Raises UnhangError if there is no such call. Call `heard` once the outcome has arrived."""
        try:
            while True:
                self._changed.clear()
                outcome = self._look()
                if not outcome.running or self._has_left or self._time_left() <= 0:
                    return outcome
                self._changed.wait(min(self._time_left(), LOOK_EVERY))
        finally:
            self._driver.aftermath.waits.pop(self._changed, None)

    def heard(self, outcome: Outcome) -> Outcome:
        """Its result has been told, so it holds back no repeat any more."""
        if not self._is_for_its_run:  # A dashboard, say. The agent has heard nothing, and may yet repeat the call.
            return outcome
        if not outcome.running:
            self._driver.aftermath.told(outcome.id)
        if outcome.status is OK and outcome.late:
            self._driver.keep_result_of(outcome.id)
            self._driver.unblock(outcome.id)
        return outcome

    async def await_result(self) -> Outcome:
        import asyncio

        try:
            return self.heard(await asyncio.wrap_future(start_job(self.wait)))
        finally:
            self.detach()

    def start(self, answer: Callable[[Outcome | UnhangError], object]) -> None:
        """Waits on a worker, and answers there unless the asker has left."""

        def wait() -> None:
            try:
                result: Outcome | UnhangError = self.wait()
            except UnhangError as error:
                result = error
            if not self._has_left:
                answer(result)

        if not workers.submit(wait):
            answer(UnhangError("No thread could be had to wait for it. Try again later."))

    def detach(self) -> None:
        self._has_left = True
        self._changed.set()

    def _time_left(self) -> float:
        return self._started + self._budget - time.monotonic()

    def _look(self) -> Outcome:
        driver = self._driver
        with driver.lock:
            execution = driver.running.get(self._id) or driver.kept.get(self._id)
            driver.aftermath.waits[self._changed] = self._id
        record = execution.record if execution else driver.recorder.unsaved()[0].get(self._id) or self._read()
        self._is_for_its_run = record.run_key == (self._asker.key if self._asker else "")
        if self._asker is not None and not self._is_for_its_run:
            raise ResolveError(_NOT_FOUND)
        ending = (execution.ending if execution else None) or driver.aftermath.results.get(record.id)
        outcome = _outcome_of(record, driver.journal.now(), time.monotonic() - self._started)
        if execution and outcome.status is UNKNOWN:
            detail = redact_text(execution.last_report, secrets=execution.request.secrets)
            outcome = replace(outcome, detail=detail or outcome.detail, partial=execution.partial)
        if ending and outcome.status is not UNKNOWN:
            value = ending.text if type(ending.value) is FrameworkReply else ending.value
            return replace(outcome, value=value, error=ending.error, detail=record.error)
        return outcome

    def _read(self) -> Record:
        if len(self._id) >= SHORTEST_ID:
            with suppress(ResolveError):
                record = review.find_call(self._driver.journal, self._id, min(max(self._time_left(), 0.5), 5))
                self._id = record.id
                return record
        raise ResolveError(_NOT_FOUND)


def _outcome_of(record: Record, now: float, elapsed: float) -> Outcome:
    """As far as the journal can tell it."""
    status, reason = (UNKNOWN, Reason.DEADLINE) if record.status is Status.RUNNING else (record.status, record.reason)
    is_in_time = (record.goes_on or record.status is Status.RUNNING) and now < (record.stops_by or inf)
    goes_on = is_in_time and record.ended is None and is_alive(record.owner) is not False
    return Outcome(
        record.id,
        record.tool,
        status,
        reason,
        value=record.result if status is OK else None,
        elapsed=now - record.started if status is UNKNOWN and goes_on else record.elapsed or elapsed,
        safe_to_retry=is_safe_to_retry(
            status, reason, repeatable=record.effect is not WRITE or bool(record.key_digest)
        ),
        diagnosis=record.diagnosis if status is UNKNOWN else None,
        late=record.late,
        age=max(now - (record.ended or now), 0.0) if record.late else None,
        detail=STORED_TEXT if status is OK else record.error,
        running=status is UNKNOWN and goes_on,
    )
