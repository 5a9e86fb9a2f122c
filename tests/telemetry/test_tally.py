"""The counters of a whole journal behave as counters."""

from contextlib import closing

import pytest
from msgspec.structs import replace

from tests.support import journals
from tests.ui.served import EARLIER, finished
from unhang.core.status import Reason, Status
from unhang.journal import open_journal
from unhang.telemetry.state import read_state
from unhang.telemetry.tally import BATCH, Tally


@pytest.fixture(params=journals.SHARED)
def journal(request):
    with closing(open_journal(journals.new_location(request, request.param))) as journal:
        journal.salt()
        yield journal


def counted(tally):
    tally.advance()
    tally.advance()  # It stays one round behind.
    return {status.value: count for status, count in tally.totals.tools["read"].calls.items() if count}


def prune(journal, before):
    with journal.writing() as store:
        assert store.prune(now=0, started_before=before, limit=10 * BATCH)


def test_neither_pruning_nor_a_restart_lowers_a_counter_or_counts_a_call_again(journal):
    journal.save([finished(number, started=EARLIER + number) for number in range(BATCH + 10)], 30)
    tally = Tally(journal)
    assert counted(tally) == {"ok": BATCH + 10}
    prune(journal, EARLIER + 500)
    journal.save([finished(5000, started=EARLIER + 8000)])
    assert counted(tally) == {"ok": BATCH + 11}
    journal.save([finished(5001, started=EARLIER + 8001)])
    assert counted(Tally(journal)) == {"ok": BATCH + 12}


def test_counting_goes_on_when_all_but_an_unresolved_write_is_pruned(journal):
    unresolved = finished(1, status=Status.UNKNOWN, reason=Reason.CRASHED, open=True, identity="x")
    journal.save([unresolved, finished(2), finished(3)])
    tally = Tally(journal)
    assert counted(tally) == {"unknown": 1, "ok": 2}
    prune(journal, EARLIER + 500)
    journal.save([finished(number, started=EARLIER + 1000) for number in range(10, 15)])
    assert counted(tally) == {"unknown": 1, "ok": 7}


@pytest.mark.parametrize("looks_in_between", [True, False])
def test_a_call_counts_once_as_what_its_caller_was_told(journal, looks_in_between):
    running = finished(1, status=Status.RUNNING, open=True, elapsed=None)
    overdue = replace(running, status=Status.UNKNOWN, reason=Reason.DEADLINE, left=EARLIER + 5, elapsed=5.0, revision=1)
    late = replace(overdue, status=Status.OK, reason=None, late=True, elapsed=40.0, revision=2)
    tally = Tally(journal)
    journal.save([running])
    assert counted(tally) == {}
    journal.save([overdue])
    if looks_in_between:
        assert counted(tally) == {"unknown": 1}
    journal.save([late])
    assert (counted(tally), tally.totals.tools["read"].seconds) == ({"unknown": 1}, 5.0)


def test_a_host_that_went_silent_leaves_nothing_running_or_abandoned_for_ever(journal):
    now, elsewhere = journal.now(), {"owner": "other|boot|1|42|7", "open": True, "identity": "x"}
    journal.save(
        [
            finished(1, status=Status.RUNNING, stops_by=now + 600, **elsewhere),
            finished(2, status=Status.RUNNING, stops_by=now - 600, **elsewhere),
            finished(3, status=Status.UNKNOWN, reason=Reason.DEADLINE, stops_by=now + 600, **elsewhere),
            finished(4, status=Status.UNKNOWN, reason=Reason.DEADLINE, stops_by=now - 600, **elsewhere),
        ]
    )
    state = read_state(journal)
    numbers = [{int(call.id) for call in calls} for calls in (state.running, state.abandoned, state.unresolved)]
    assert numbers == [{1}, {3}, {2, 3, 4}]
    assert counted(Tally(journal)) == {"unknown": 3}


def test_a_damaged_call_is_passed_over(journal):
    journal.save([finished(1), finished(2), finished(3)])
    with journal.writing() as store:
        store.change("UPDATE calls SET body = '{' WHERE id = ?", [finished(3).id])
    tally = Tally(journal)
    assert counted(tally) == {"ok": 2}
    journal.save([finished(4)])
    assert counted(tally) == {"ok": 3}
