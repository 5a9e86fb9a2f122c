"""A host whose date is wrong, before it has first heard PostgreSQL's."""

import time
from contextlib import closing

import pytest

import unhang
from tests.support.journals import new_location
from tests.support.waiting import eventually
from unhang.agents.record import RunRecord, live_runs, to_document
from unhang.alerts import Alerter
from unhang.config import AlertSettings
from unhang.core.record import Record
from unhang.core.status import Status
from unhang.journal import open_journal
from unhang.system.clock import Clock
from unhang.watch import processes

FAR = "node-7|boot|1|42|100"


class DayBehind(Clock):
    def now(self):
        return super().now() - 86400


@pytest.fixture
def location(request):
    return new_location(request, "postgres")


def test_its_first_report_of_a_run_is_not_overdue(location, monkeypatch):
    monkeypatch.setattr("unhang.guard.engine.Engine.warm_up", lambda *_: None)  # So the run makes first contact.
    began = time.time()
    with closing(open_journal(location)) as journal, unhang.Guard(journal=location, clock=DayBehind()) as guard:

        def reported():
            with journal.reading() as store:
                return [run for run in live_runs(store) if run.steps]

        with guard.agent("bot") as agent:
            agent.step("think")
            [run] = eventually(reported)
    assert began - 60 < run.started <= run.steps[0].started <= run.beat < run.reports_by


def test_its_watcher_believes_a_silence_from_the_start(location, monkeypatch):
    monkeypatch.setattr(processes, "SECOND_LOOK", 0.04)
    with closing(open_journal(location, clock=DayBehind())) as journal:
        watch = processes.ProcessWatch(journal)
        assert watch.check() == []
        then = journal.now() - 600
        run = RunRecord(id="r", agent="bot", run="r", run_key="k", owner=FAR, started=then, beat=then, reports_by=then)
        journal.put([to_document(run, then)])
        assert [alert.title for alert in watch.check()] == ["Agent bot has gone silent"]


def test_its_first_timeout_counts_toward_an_alert(location):
    clock, alerts = DayBehind(), []
    with (
        closing(open_journal(location, clock=clock)) as journal,
        closing(Alerter(journal, AlertSettings(), clock, alerts.append)) as alerter,
    ):
        with closing(open_journal(location)) as other:
            other.salt(60)  # Builds the schema, which may take longer than alerts wait.
        for _ in range(3):
            alerter.timeout(Record("a1", "search", Status.UNKNOWN, 0.0, FAR))
            assert alerter.flush(20)
    assert [alert.count for alert in alerts] == [3]
