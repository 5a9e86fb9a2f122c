"""A call comes back exactly at its deadline, and its tool is told to stop exactly when its grace is over."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import unhang
from tests.lifecycle.bench import DECLINED, LOST, Bench
from unhang.core.repeat import has_stopped

seconds = st.integers(1, 4000).map(lambda eighths: eighths / 8)  # Floats that add up exactly.


def stop_times(bench, call):
    times = []
    bench.context(call).on_cancel(lambda: times.append(bench.time - call.started))
    return times


@given(budget=seconds, grace=seconds | st.just(0.0))
def test_a_hung_write_comes_back_at_its_budget_and_is_stopped_after_its_grace(budget, grace):
    bench = Bench()
    call = bench.call(budget=budget, grace=grace)
    stopped = stop_times(bench, call)
    outcome = bench.outcome(call)
    assert (outcome.status, outcome.reason, outcome.elapsed) == ("unknown", "deadline", budget)
    assert bench.stored(call).stops_by >= call.started + budget + grace
    bench.wait(grace + 1)
    assert stopped == [budget + grace]


@pytest.mark.parametrize(("effect", "grace"), [("write", 60), ("idempotent", 0), ("read", 0)])
def test_only_a_write_has_a_grace_by_default(bench, effect, grace):
    stopped = stop_times(bench, bench.call(effect=effect))
    bench.wait(1000)
    assert stopped == [15 + grace]


def test_a_budget_that_is_off_sets_no_timer_that_falls_due(bench):
    call = bench.call(budget="off")
    bench.wait(10**9)
    assert (call.state, bench.context(call).cancelled) == ("waiting", False)


@given(reports=st.lists(seconds.filter(lambda gap: gap < 100), max_size=20))
def test_progress_restarts_the_budget_up_to_max_budget(reports):
    bench = Bench()
    call = bench.call(budget=100, max_budget=300)
    for gap in reports:
        bench.wait(gap)
        bench.context(call).progress()
    bench.outcome(call)
    assert bench.woken == [(call, call.started + min(sum(reports) + 100, 300))]


def test_a_caller_who_leaves_gets_the_last_report(bench):
    call = bench.call()
    bench.context(call).progress("page 3", partial=[1, 2])
    outcome = bench.outcome(call)
    assert (outcome.partial, outcome.detail) == ([1, 2], "Its last report: page 3")


def test_the_clock_stops_while_a_person_is_asked_for_the_enclosing_call_too(bench):
    outer = bench.call("outer", budget=10)
    inner = bench.call("inner", budget=5, inside=outer)
    bench.wait(2)
    with bench.context(inner).paused():
        bench.wait(100)
    assert (bench.outcome(inner).elapsed, bench.outcome(outer).elapsed) == (105, 110)


@pytest.mark.parametrize("watchdog_is_late", [False, True])
def test_an_approval_that_comes_after_the_limit_does_nothing(bench, watchdog_is_late):
    call = bench.call(budget=100)
    with pytest.raises(unhang.OutcomeUnknown), bench.context(call).paused(limit=20):
        bench.wait(19)
        assert call.state == "waiting"
        if watchdog_is_late:
            bench.time += 1
        else:
            bench.wait(1)
    outcome = bench.outcome(call)
    assert (outcome.elapsed, "still paused" in outcome.detail, bench.context(call).cancelled) == (20, True, True)


def test_a_call_that_is_cancelled_while_paused_does_not_blame_the_limit(bench):
    call = bench.call()
    with pytest.raises(unhang.OutcomeUnknown), bench.context(call).paused():
        call.cancel()
    assert (call.outcome.reason, call.outcome.detail) == ("cancelled", None)


def test_the_clock_stops_for_a_repeat_that_joins_a_paused_call(bench):
    first = bench.call(budget=1)
    bench.outcome(first)
    with bench.context(first).paused():
        repeat = bench.call(budget=1)
        bench.wait(30)
    assert bench.outcome(repeat).elapsed == 31


def test_repeats_do_not_renew_the_grace(bench):
    first = bench.call(budget=15, grace=60)
    stopped, reasons = stop_times(bench, first), []
    for _ in range(4):
        bench.wait(25)
        reasons.append(bench.outcome(bench.call(budget=15)).reason)
    assert reasons == ["deadline", "deadline", "unsafe_repeat", "unsafe_repeat"]
    assert stopped == [80]  # The grace ended at 75, while the second repeat was waiting.


def test_repeats_that_overlap_cannot_keep_a_tool_from_being_stopped(bench):
    stopped = stop_times(bench, bench.call(budget=15, grace=60))
    bench.wait(15)
    for _ in range(20):
        bench.call(budget=15)
        bench.wait(10)
    assert stopped == [80]


def test_the_grace_covers_nested_calls(bench):
    transfer = bench.call("transfer", budget=10, grace=60)
    debit = bench.call("debit", budget=100, inside=transfer)
    bench.wait(20)
    bench.end(debit)
    credit = bench.call("credit", budget=100, inside=transfer)
    assert (bench.outcome(debit).status, bench.outcome(transfer).elapsed) == ("ok", 10)
    assert (bench.outcome(credit).reason, credit.outcome.elapsed) == ("deadline", 50)
    assert bench.outcome(bench.call("note", inside=transfer)).reason == "no_time_left"


def test_a_cancel_stops_the_tool_and_its_nested_calls_at_once(bench):
    outer = bench.call("outer")
    inner = bench.call("inner", inside=outer)
    stopped = stop_times(bench, outer), stop_times(bench, inner)
    bench.wait(3)
    outer.cancel()
    assert (outer.outcome.reason, inner.outcome.reason, stopped) == ("cancelled", "cancelled", ([3], [3]))


def test_a_caller_who_only_lost_its_connection_leaves_the_tool_its_grace(bench):
    call = bench.call()
    stopped = stop_times(bench, call)
    bench.wait(3)
    bench.driver.walk_away(call, stops_tool=False)
    bench.wait(100)
    assert stopped == [63]


def test_a_call_that_was_not_started_in_time_is_refused_and_never_starts(bench):
    call = bench.ask(budget=5)
    bench.admit(call.execution)
    bench.time += 5  # The watchdog is late, and the worker is first.
    bench.start(call.execution)
    assert (call.outcome.reason, bench.started) == ("no_time_left", [])


def test_a_hung_read_is_retried_under_a_fresh_budget_inside_max_budget(bench):
    outcome = bench.outcome(bench.call(effect="read", budget=10, max_budget=25, retries=100))
    assert (outcome.reason, outcome.elapsed, len(bench.started)) == ("deadline", 25, 3)


def test_the_wait_between_retries_doubles_up_to_five_seconds(bench):
    call, waits = bench.call(effect="read", budget=1000, retries=8), []
    for _ in range(8):
        failed_at = bench.time
        bench.end(call, DECLINED)
        bench.wait(call.due - bench.time)
        waits.append(call.execution.started - failed_at)
    for wait, longest in zip(waits, [0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 5, 5], strict=True):
        assert longest / 2 - 1e-9 <= wait < longest


def test_a_cancel_ends_the_retries_with_the_outcome_so_far(bench):
    call = bench.call(effect="read", retries=100)
    bench.end(call, LOST)
    call.cancel()
    bench.wait(100)
    assert (call.outcome.reason, call.outcome.elapsed, len(bench.started)) == ("connection_lost", 0, 1)


def test_other_hosts_are_told_for_as_long_as_a_stopped_write_still_runs(bench):
    call = bench.call(budget=1, grace=2)
    for _ in range(100):
        bench.wait(1.5)
        assert not has_stopped(bench.stored(call), bench.time, alive=None)
    assert has_stopped(bench.stored(call), bench.time + 15, alive=None)  # Its owner has fallen silent.
    assert not has_stopped(bench.stored(call), bench.time + 15, alive=True)
    bench.end(call, LOST)
    assert has_stopped(bench.stored(call), bench.time, alive=True)


@pytest.mark.parametrize("effect", ["read", "write"])
def test_a_job_runs_for_its_background_time_and_only_then_counts_as_a_timeout(bench, effect):
    call = bench.call(effect=effect, budget=10, background=600, breaker=1, retries=2, max_budget=100)
    stopped = stop_times(bench, call)
    assert (bench.outcome(call).running, call.outcome.elapsed, bench.timeouts) == (True, 10, [])
    assert bench.call(args={"other": 1}, budget="off", breaker=1).execution.state == "running"
    bench.wait(600)
    assert (stopped, bench.timeouts) == ([610], [call.id])
