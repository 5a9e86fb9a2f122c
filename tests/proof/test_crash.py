"""Short runs of the crash test. `python -m benchmarks.crash` makes long ones."""

import pytest

from benchmarks.crash import spool
from benchmarks.crash.history import Answer, Arrival, Attempt, Call
from benchmarks.crash.report import Report
from benchmarks.crash.run import WAYS, run
from tests.support.postgres import shared_server

SHORT = {"calls": 400, "seed": 1, "clients": 16, "pace": 0.1}


@pytest.mark.parametrize("journal", ["sqlite", "postgres"])
@pytest.mark.parametrize("way", WAYS)
def test_the_promise_holds_under_fire(way, journal):
    report = run(way, postgres=shared_server().new_database() if journal == "postgres" else None, **SHORT)
    assert report.stories() == ""
    assert all(word in str(report.answers) for word in ("`ok`", "`failed`", "`unknown`", "`refused`", "cancelled"))
    assert {"a process was killed", "a process was paused", "the journal was locked"} <= set(report.events)


def test_the_checker_finds_doubles_when_the_repeat_rule_is_off():
    assert "no effect is doubled" in run("library", repeat_rule=False, **SHORT).violations


@pytest.mark.parametrize(
    ("sabotage", "broken"),
    [
        ("no-call-id", "no replay of an ok call ran"),
        ("hidden-work", "no effect is doubled"),
        ("mute-errors", "no failed call took effect"),
    ],
)
def test_the_checker_finds_what_a_sabotaged_worker_does(sabotage, broken):
    assert broken in run("library", sabotage=sabotage, calls=1000, seed=1, clients=32, pace=None).violations


def test_a_double_is_found_in_any_part_of_a_long_history(tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "OPERATIONS_IN_A_PART", 10)
    monkeypatch.setattr(spool, "MOST_HELD", 7)
    clients, ledger, report = spool.Spool(tmp_path, "clients"), spool.Spool(tmp_path, "ledger"), Report()
    for number, operation in enumerate([*range(100), 0, 9, 10, 99]):
        clients.part_for(operation).attempts.append(Attempt(Call(number, operation), Answer("ok", receipt=number)))
        clients.part_for(operation).records.append((number, "ok"))
        ledger.part_for(operation).arrivals.append(Arrival(operation, number, number))
    clients.flush()
    ledger.flush()
    for part in clients.parts():
        report.add(part)
    assert (report.calls, report.violations) == (104, {"no effect is doubled": 4})
