"""Short runs of the crash test. `python -m benchmarks.crash` makes long ones."""

import pytest

from benchmarks.crash import report
from benchmarks.crash.checker import check
from benchmarks.crash.run import WAYS, run
from tests.support.postgres import shared_server

SHORT = {"calls": 400, "seed": 1, "clients": 16, "pace": 0.1}


@pytest.mark.parametrize("journal", ["sqlite", "postgres"])
@pytest.mark.parametrize("way", WAYS)
def test_the_promise_holds_under_fire(way, journal):
    history = run(way, postgres=shared_server().new_database() if journal == "postgres" else None, **SHORT)
    assert report.stories(history) == ""
    assert {"ok", "failed", "unknown", "refused", "cancelled"} <= {each.answer.status for each in history.attempts}
    assert {"a process was killed", "a process was paused", "the journal was locked"} <= set(history.events)


def test_the_checker_finds_doubles_when_the_repeat_rule_is_off():
    assert "no effect is doubled" in check(run("library", repeat_rule=False, **SHORT))
