"""Late results that a run has not been told of. Each goes once into the note of that run's next outcome."""

from unhang.core.outcome import late_news
from unhang.core.record import Record

MOST_WAITING = 1000
MOST_IN_ONE_NOTE = 5


class LateNews:
    """Each step is one dictionary operation, so two callers that finish together never tell the same."""

    def __init__(self) -> None:
        self.waiting: dict[str, tuple[str, Record]] = {}

    def add(self, audience: str, record: Record) -> None:
        self.waiting[record.id] = audience, record
        if len(self.waiting) > MOST_WAITING:
            self.forget(next(iter(self.waiting.copy())))

    def forget(self, call_id: str) -> None:
        self.waiting.pop(call_id, None)

    def take(self, audience: str) -> str | None:
        ours = [record for whose, record in list(self.waiting.values()) if whose == audience][:MOST_IN_ONE_NOTE]
        return " ".join(late_news(record) for record in ours if self.waiting.pop(record.id, None)) or None
