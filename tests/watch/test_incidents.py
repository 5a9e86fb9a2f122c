"""What takes other hosts, or days. The records are made by hand, and the clock is moved."""

import os
import sqlite3
from contextlib import closing

import pytest

from unhang.agents.record import RunRecord, list_runs, to_document
from unhang.config import Config
from unhang.core.problems import JournalError
from unhang.core.record import Record
from unhang.core.status import Status
from unhang.journal import Document, open_journal
from unhang.journal.review import record_crashes
from unhang.system.owner import this_process
from unhang.testing import MovableClock
from unhang.watch import processes, suspects, watcher
from unhang.watch.processes import ProcessWatch

FAR = "node-7|boot|1|42|100"


def dead(number=0):
    """Our own pid, as an earlier process had it."""
    return f"{this_process().rsplit('|', 2)[0]}|{os.getpid()}|earlier{number}"


@pytest.fixture
def clock():
    return MovableClock()


@pytest.fixture
def journal(tmp_path, clock, monkeypatch):
    monkeypatch.setattr(processes, "SECOND_LOOK", 0.04)
    with closing(open_journal(str(tmp_path / "journal.db"), clock=clock)) as journal:
        yield journal


def report(journal, owner, agent="bot"):
    now = journal.now()
    run = RunRecord(
        id=owner, agent=agent, run="r", run_key="k", owner=owner, started=now, beat=now, reports_by=now + 17
    )
    with journal.transaction("test") as store:
        store.put(to_document(run, now))


def titles(journal):
    return [alert.title for alert in dict.fromkeys(ProcessWatch(journal).check())]


def test_a_process_on_another_host_is_judged_by_its_silence(journal, clock):
    report(journal, FAR)
    clock.advance(suspects.FAR_SLACK)
    assert titles(journal) == []
    clock.advance(20)
    [first] = ProcessWatch(journal).check()
    assert (first.kind, first.title) == ("silent", "Agent bot has gone silent")
    assert "Process 42 on node-7" in first.message
    report(journal, FAR)
    assert titles(journal) == [first.title, "Agent bot is no longer silent"]
    clock.advance(60)
    [second] = ProcessWatch(journal).check()
    assert (second.kind, second.once == first.once) == ("silent", False)


def test_a_silent_call_that_is_marked_as_crashed_has_not_recovered(journal, clock, monkeypatch):
    now = journal.now()
    journal.save([Record(id="a1", tool="t", status=Status.RUNNING, started=now, owner=FAR, open=True, budget=5.0,
                         deadline=now + 5, stops_by=now + 5)])  # fmt: skip
    clock.advance("1h")
    assert titles(journal) == ["Process 42 on node-7 has gone silent"]
    assert record_crashes(journal)
    monkeypatch.setattr(suspects, "RECENT_UNKNOWN", 0)  # Newer calls have pushed it out of sight.
    assert titles(journal) == ["Process 42 on node-7 has gone silent"]


def test_a_process_that_speaks_up_during_the_second_look_raises_nothing(journal, clock, monkeypatch):
    report(journal, this_process())
    clock.advance(60)
    monkeypatch.setattr(processes, "_diagnosis", lambda owner: report(journal, owner) or "blocked")
    assert titles(journal) == []


def test_many_deaths_at_once_give_a_handful_of_alerts(journal):
    for number in range(30):
        report(journal, dead(number))
    assert titles(journal) == ["Agent bot was killed"] * processes.MOST_ALONE + [
        "More processes are in trouble: 25 killed"
    ]


def test_a_round_reads_a_bounded_number_of_runs_and_the_next_goes_on(journal, monkeypatch):
    monkeypatch.setattr("unhang.agents.record.MOST_LIVE", 2)
    for number in range(3):
        report(journal, dead(number))
    assert [len(titles(journal)) for _ in range(2)] == [2, 3]


def test_a_round_reads_a_bounded_number_of_calls(journal, monkeypatch):
    monkeypatch.setattr(suspects, "MOST_CALLS", 2)
    journal.save([Record(f"a{n}", "t", Status.RUNNING, journal.now(), dead(n), open=True) for n in range(3)])
    assert set(suspects.find_suspects(journal)) == {dead(1), dead(2)}


def test_a_run_that_was_killed_while_the_journal_was_locked_is_marked_so_later(journal, monkeypatch):
    monkeypatch.setattr(processes, "LOCK_WAIT", 0.05)
    report(journal, dead())
    watch = ProcessWatch(journal)
    with closing(sqlite3.connect(journal.name)) as other:
        other.execute("BEGIN IMMEDIATE")
        assert [alert.kind for alert in watch.check()] == ["killed"]
    monkeypatch.setattr(processes, "LOCK_WAIT", 20)
    watch.check()
    with journal.reading() as store:
        assert [run.end for run in list_runs(store)] == ["killed"]


def test_an_old_death_is_not_news(journal, clock):
    report(journal, dead())
    clock.advance(processes.TOO_OLD + 60)
    assert titles(journal) == []


def test_a_damaged_record_hides_no_other(journal):
    with journal.transaction("test") as store:
        for kind in ("run", "watch.incident"):
            store.put(Document(kind, "x", "{", journal.now(), journal.now() + 60, due=0))
    report(journal, dead(), agent="evil\x1b[2J\nbot")
    assert titles(journal) == [r"Agent evil\x1b[2J\nbot was killed"]


@pytest.mark.parametrize("trouble", ["the machine slept", "the journal was away"])
def test_silence_is_not_believed_just_after(journal, clock, monkeypatch, trouble):
    def away(*_):
        raise JournalError("It is away.")

    report(journal, FAR)
    watch = ProcessWatch(journal)
    if trouble == "the machine slept":
        watch.check()
        clock.advance("1h")
    else:
        clock.advance("1h")
        with monkeypatch.context() as patch, pytest.raises(JournalError):
            patch.setattr(journal, "reading", away)
            watch.check()
    report(journal, dead(), agent="other")
    assert [alert.title for alert in watch.check()] == ["Agent other was killed"]


def test_the_watcher_outlives_a_journal_that_is_away_and_says_so_once(tmp_path, caplog):
    (tmp_path / "damaged.db").write_text("This is no database." * 100)
    with closing(watcher.Watcher(open_journal(str(tmp_path / "damaged.db")), Config(), print)) as watch:
        watch.check_or_report()
        watch.check_or_report()
    assert caplog.text.count("No process is watched") == 1
