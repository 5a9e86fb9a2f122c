"""What is remembered of executions that have ended, for those who ask later or have yet to be told."""

import threading

from msgspec.structs import replace

from unhang.core.ending import Ending
from unhang.core.outcome import late_news
from unhang.core.record import Record
from unhang.core.status import OK
from unhang.guard.call import Execution

MOST_RESULTS = MOST_UNTOLD = 1000
MOST_IN_ONE_NOTE = 5


class Aftermath:
    """It is added to under the driver's lock. All else is one dictionary operation at a time."""

    def __init__(self) -> None:
        self.results: dict[str, Ending] = {}  # For replays, and for `guard.result`.
        self.waits: dict[threading.Event, str] = {}  # Each is set when the execution with that id ends.
        self.untold: dict[str, tuple[str, Record]] = {}  # Late results, each with its audience.

    def keep_result(self, execution: Execution) -> None:
        """If it has ended, and may be asked for."""
        is_wanted = execution.record.status is OK and (execution.record.call_key or execution.is_wanted_again)
        if execution.ending and (is_wanted or (execution.is_late and execution.policy.background)):
            self.results[execution.id] = execution.ending
            if len(self.results) > MOST_RESULTS:
                del self.results[next(iter(self.results))]

    def ended_late(self, execution: Execution, *, is_told: bool) -> None:
        record = execution.record
        is_news = record.late and execution.parent is None and (record.identity or execution.policy.background)
        if is_news and not is_told:
            # Outside any run, the next call may be another user's.
            has_an_audience = record.run_key or execution.request.work.private_to
            is_private = not has_an_audience and (execution.opaque or not execution.policy.background)
            self.untold[record.id] = (
                execution.request.audience,
                replace(record, result=None, error=None) if is_private else record,
            )
            if len(self.untold) > MOST_UNTOLD:
                self.told(next(iter(self.untold.copy())))
        for event, call_id in self.waits.copy().items():
            if call_id == execution.id:
                event.set()

    def told(self, call_id: str) -> None:
        self.untold.pop(call_id, None)

    def news_for(self, audience: str, but_not: str | None) -> str | None:
        """`but_not` is a call whose result the repeat rule has just kept from this caller.

        Of two callers who finish together, the one who pops a result tells it.
        """
        waiting = self.untold.copy().values()
        ours = [record for whose, record in waiting if whose == audience and record.id != but_not][:MOST_IN_ONE_NOTE]
        return " ".join(late_news(record) for record in ours if self.untold.pop(record.id, None)) or None
