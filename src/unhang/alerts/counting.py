"""Applies the rules to what the journal holds, inside one transaction."""

from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from unhang.alerts import rules, text
from unhang.alerts.model import DAY, Alert
from unhang.alerts.rules import Storm, Tally
from unhang.alerts.state import Documents, key_of
from unhang.config import AlertSettings
from unhang.core.record import Record

STORMS, INCIDENTS = "alert.storm", "alert.incident"


class _Tool(Struct, frozen=True):
    tally: Tally
    last: Record


class Counting:
    """Processes count together if they alert the same `audience`.

    Two projects often share the user's journal, and neither may use up, or be sent, the other's alerts.
    """

    def __init__(self, documents: Documents, settings: AlertSettings, audience: str) -> None:
        self._documents = documents
        self._settings = settings
        self._audience = audience
        self._tallies = f"alert.tally.{audience}"
        self._storm = self._stored_storm = documents.get(STORMS, audience, Storm) or Storm()
        self.alerts: list[Alert] = []

    def add_alerts(self, alerts: Iterable[Alert]) -> None:
        for alert in alerts:
            if alert.once is not None:
                key = key_of(self._audience, alert.once)
                if self._documents.get(INCIDENTS, key, bool):
                    continue
                self._documents.put(INCIDENTS, key, True, expires=self._documents.now + alert.once_for)
            self.alerts.append(alert)

    def add_timeouts(self, timeouts: Sequence[tuple[float, Record]]) -> None:
        """All of one tool, with the moment of each."""
        key = key_of(timeouts[0][1].tool)
        known = self._documents.get(self._tallies, key, _Tool)
        tally = known.tally if known else Tally()
        for moment, record in timeouts:
            tally = self._report(rules.count_timeout(tally, moment, self._settings), record, moment)
        self._save(key, tally, timeouts[-1][1])

    def finish(self, *, hurry: bool) -> float | None:
        """Raises the rolled-up alerts and the digest that are due. Gives the moment at which more will be."""
        now, later = self._documents.now, []
        for document in self._documents.scheduled(self._tallies):
            if document.due is not None and document.due > now:
                later.append(document.due)
                break
            if known := self._documents.get(self._tallies, document.key, _Tool):
                self._save(document.key, self._report(known.tally, known.last, now), known.last)
            else:
                self._documents.delete(self._tallies, document.key)
        storm, counts = rules.take_digest(self._storm, now, hurry=hurry)
        if counts:
            self.alerts.append(text.digest(counts))
        if storm != self._stored_storm:
            self._documents.put(STORMS, self._audience, storm, expires=self._expiry(), due=storm.due)
        return min(later if storm.due is None else [*later, storm.due], default=None)

    def _report(self, tally: Tally, last: Record, now: float) -> Tally:
        tally, finding = rules.take_finding(tally, now, self._settings)
        if finding:
            self._storm, alone = rules.route(self._storm, text.shown(last.tool), finding, now, self._settings)
            if alone:
                self.alerts.append(text.hanging_tool(finding, last))
        return tally

    def _save(self, key: str, tally: Tally, last: Record) -> None:
        brief = replace(last, diagnosis=last.diagnosis and replace(last.diagnosis, samples=(), parts=()))
        self._documents.put(self._tallies, key, _Tool(tally, brief), expires=self._expiry(), due=tally.due)

    def _expiry(self) -> float:
        return self._documents.now + max(self._settings.cooldown, rules.LONGEST_COOLDOWN) + self._settings.window + DAY
