"""What becomes of an ending that its caller did not wait for."""

import pytest

from tests.lifecycle.bench import DECLINED, LOST, PAID, Tool
from unhang import Reason, Status
from unhang.core.ending import Ending

NOTHING = Ending(Status.OK)


def overdue(bench, **policy):
    bench.outcome(call := bench.call(**policy))
    return call


def test_a_late_result_goes_to_the_repeat_with_its_age_and_lifts_the_block(bench):
    bench.end(first := overdue(bench))
    bench.wait(60)
    repeat = bench.outcome(bench.call())
    assert (repeat.id, repeat.value, repeat.late, repeat.age) == (first.id, "paid", True, 60)
    assert bench.events == ["started", "unknown", "late", "replayed"]
    assert (bench.call().execution.state, len(bench.started)) == ("running", 2)


@pytest.mark.parametrize(("after", "runs"), [(3599, 1), (3600, 2)])
def test_an_unclaimed_late_result_lapses_with_hold(bench, after, runs):
    bench.end(overdue(bench))
    bench.wait(after)
    bench.call()
    assert (len(bench.started), len(bench.driver.kept)) == (runs, 2 - runs)


@pytest.mark.parametrize(
    ("ending", "saw_stop", "repeat"),
    [
        (PAID, False, "late result"),
        (PAID, True, "late result"),
        (NOTHING, False, "late result"),
        (NOTHING, True, "refused"),
        (DECLINED, False, "runs"),
        (DECLINED, True, "refused"),
        (LOST, False, "refused"),
    ],
)
def test_what_our_own_stop_provoked_proves_nothing(bench, ending, saw_stop, repeat):
    first = overdue(bench, grace=0)
    assert bench.outcome(bench.call()).reason == "unsafe_repeat"
    if saw_stop:
        assert bench.context(first).cancelled
    bench.end(first, ending)
    outcome = bench.call().outcome
    assert repeat == ("runs" if outcome is None else "late result" if outcome.late else outcome.status)


def test_an_error_after_a_cancel_proves_nothing(bench):
    first = bench.call()
    first.cancel()
    bench.end(first, DECLINED)
    assert bench.outcome(bench.call()).reason == "unsafe_repeat"


def test_a_result_that_beats_the_wake_up_of_a_blocked_loop_replaces_the_deadline(bench):
    call = bench.call(awaited=True)
    bench.wait(20)
    bench.end(call)
    outcome = bench.outcome(call)
    assert (outcome.value, outcome.late, bench.stored(call).open) == ("paid", True, False)


def test_a_caller_who_walks_away_just_after_take_is_finished_once_and_its_result_is_kept(bench):
    call, finished = bench.call(), []
    call.finishers = (finished.append,)
    bench.end(call)
    bench.outcome(call)
    bench.driver.walk_away(call)
    assert (len(finished), bench.outcome(bench.call()).late, len(bench.started)) == (1, True, 1)


def test_a_reply_that_may_be_lost_lifts_no_block_until_it_is_heard(bench):
    class Remote(Tool):
        may_go_unheard = True

    bench.end(overdue(bench))
    repeats = [bench.call(work=Remote({})) for _ in range(2)]
    assert [bench.outcome(repeat).late for repeat in repeats] + [bench.outcome(bench.call(work=Remote({}))).late] == [
        True
    ] * 3
    bench.driver.send(repeats[0].execution, repeats[0].heard)
    assert bench.call().execution.state == "running"


def test_work_whose_last_words_raise_still_lets_its_caller_go(bench):
    class Broken(Tool):
        def partial(self):
            raise RuntimeError

        overdue_detail = partial

    assert bench.outcome(bench.call(work=Broken({}), budget=5)).elapsed == 5


def test_a_cancelled_call_that_is_withdrawn_is_refused_and_not_retried(bench):
    class Queued(Tool):
        def withdraw(self):
            return Ending(Status.REFUSED, reason=Reason.SERVER_DOWN)

    call = bench.call(work=Queued({}), retries=3)
    call.cancel()
    assert (call.outcome.reason, bench.stored(call).open) == ("server_down", False)
