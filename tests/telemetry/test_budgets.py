import asyncio
import itertools
import math
import threading
import tomllib
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import journals
from tests.support.cli import json_lines, unhang
from tests.support.hanging import LONG, SHORT
from tests.support.waiting import eventually
from unhang import Guard
from unhang.core.durations import parse_duration
from unhang.core.record import Record
from unhang.core.status import Reason, Status
from unhang.journal import open_journal
from unhang.telemetry.budgets import ENOUGH, HISTORY, MOST_TOOLS, Percentile, suggest

numbers = itertools.count()


def calls(count, elapsed, status=Status.OK, **fields):
    fields = {"tool": "search", "started": 0.0, "owner": "host|||1|1", "budget": 15.0} | fields
    return [Record(id=f"{next(numbers):016x}", status=status, elapsed=elapsed, **fields) for _ in range(count)]


def timed_out(count, elapsed=15.0, **fields):
    return calls(count, elapsed, Status.UNKNOWN, reason=Reason.DEADLINE, **fields)


def fill(location, history):
    with closing(open_journal(str(location))) as journal:
        journal.save(history, 60)
    return location


def test_a_budget_is_twice_the_p99_rounded_up():
    found = suggest([*calls(98, 0.2), *calls(1, 2.1), *calls(1, 9.0)])
    assert (found.calls, found.p50, found.p99) == (100, Percentile(0.2, False), Percentile(2.1, False))
    assert (found.finding, found.budget, found.suggested) == ("no_timeouts", 15, 5)


def test_calls_that_finish_late_raise_the_budget():
    found = suggest([*calls(90, 10.0), *calls(10, 22.0, late=True)])
    assert (found.finding, found.late, found.never, found.suggested) == ("too_tight", 10, 0, 45)


def test_calls_that_hang_are_lower_bounds_and_do_not_raise_the_budget():
    found = suggest([*calls(90, 0.2), *timed_out(5), *timed_out(5, ended=75.0)])
    assert (found.p50, found.p99) == (Percentile(0.2, False), Percentile(15, at_least=True))
    assert (found.finding, found.late, found.never, found.suggested) == ("hangs", 0, 10, 1)


def test_calls_that_were_stopped_at_their_deadline_keep_the_budget_from_falling():
    found = suggest([*calls(90, 0.2), *timed_out(10, ended=15.01)])
    assert (found.finding, found.suggested) == ("cut_short", 15)
    assert suggest([*calls(90, 14.0), *timed_out(10, ended=15.01)]).suggested == 30


def test_calls_that_say_nothing_of_speed_are_left_out():
    cancelled = calls(5, 9.0, Status.UNKNOWN, reason=Reason.CANCELLED)
    found = suggest([*calls(50, 0.0, Status.REFUSED), *calls(5, None, Status.RUNNING), *cancelled, *calls(ENOUGH, 1.0)])
    assert (found.calls, found.p50.seconds, found.p99.seconds, found.never) == (ENOUGH, 1, 1, 0)


@pytest.mark.parametrize(
    "history", [calls(ENOUGH - 1, 1.0), timed_out(99), calls(99, 0.001, Status.FAILED), calls(1, 0.0, Status.REFUSED)]
)
def test_too_few_successes_give_no_budget(history):
    assert (suggest(history).finding, suggest(history).suggested) == ("too_few_calls", None)


def test_a_tool_that_reports_progress_gets_no_budget_from_its_whole_duration():
    assert (suggest(calls(50, 300.0)).finding, suggest(calls(50, 300.0)).suggested) == ("moving_deadline", None)
    assert suggest(calls(50, 300.0, budget=None)).suggested == 600


@given(st.lists(st.tuples(st.floats(0, 1e6), st.none() | st.floats(0, 1)), min_size=1, max_size=150))
def test_a_percentile_is_never_above_the_truth_and_is_the_truth_unless_it_says_so(pairs):
    """Each call has a true duration, and may have timed out at some share of it."""
    history = [(calls(1, true) if share is None else timed_out(1, true * share))[0] for true, share in pairs]
    found, truth = suggest(history), sorted(true for true, _ in pairs)
    for percent, percentile in ((50, found.p50), (99, found.p99)):
        true = truth[math.ceil(len(truth) * percent / 100) - 1]
        assert percentile.seconds <= true if percentile.at_least else percentile.seconds == true


@pytest.mark.parametrize("kind", journals.SHARED)
def test_real_calls_are_told_apart_as_late_hung_and_cut_short(request, kind):
    location, let_go, never = journals.new_location(request, kind), threading.Event(), threading.Event()
    request.addfinalizer(never.set)
    with Guard({}, location) as guard:
        for tool in ("slow", "hangs", "task") * ENOUGH:
            guard.call(tool, lambda: 1, budget=LONG)
        guard.call("rare", lambda: 1, budget=LONG)
        guard.call("slow", lambda: let_go.wait(60), budget=SHORT * 2)
        let_go.set()
        guard.call("hangs", lambda: never.wait(60), budget=SHORT * 2, grace=0)
        guard.call("task", lambda: asyncio.sleep(60), budget=3, effect="read")

        def findings():
            return {
                s["tool"]: (s["finding"], s["late"], s["never"]) for s in json_lines("budgets", "--journal", location)
            }

        expected = {"slow": ("too_tight", 1, 0), "hangs": ("hangs", 0, 1), "task": ("cut_short", 0, 1)}
        eventually(lambda: findings() == expected | {"rare": ("too_few_calls", 0, 0)})


def test_what_is_printed_is_a_config_that_sets_those_budgets_and_no_others(tmp_path):
    names = ["plain", "a.b", "*", "[x]?", 'q"\\', "\x1b[2J\n[defaults]\x7f\x9b", "<img src=x onerror=alert(1)>", "é😀"]
    history = [call for name in names for call in calls(ENOUGH, 40.0, tool=name, budget=None)]
    history += [*calls(3, 1.0, tool="few\n[defaults]"), *calls(1, 0.0, Status.REFUSED, tool="refused")]
    printed = unhang("budgets", "--journal", fill(tmp_path / "calls.db", history)).stdout
    assert all(line.isprintable() for line in printed.split("\n"))
    assert "# 20 calls: p50 40 s, p99 40 s; 0 finished late, 0 never finished." in printed
    assert printed.count("Too few calls") == 2
    (tmp_path / "unhang.toml").write_text(printed)
    with Guard(tmp_path / "unhang.toml", "memory") as guard:
        budgets = [guard.engine.policies.resolve(name, {}).budget for name in [*names, "xy", "few\n[defaults]"]]
    assert budgets == [90] * len(names) + [15, 15]


def test_every_budget_is_printed_exactly(tmp_path):
    history = [call for n in range(60) for call in calls(ENOUGH, 0.3 * 1.4**n, tool=f"t{n:02}", budget=None)]
    path = fill(tmp_path / "calls.db", history)
    tables = tomllib.loads(unhang("budgets", "--journal", path).stdout)["tools"]
    exact = [suggestion["suggested"] for suggestion in json_lines("budgets", "--journal", path)]
    assert [parse_duration(table["budget"]) for table in tables.values()] == exact


def test_only_the_latest_calls_and_the_first_tools_are_read(tmp_path):
    others = [call for number in range(MOST_TOOLS) for call in calls(1, 1.0, tool=f"t{number}")]
    path = fill(tmp_path / "calls.db", [*calls(100, 9.0), *calls(HISTORY, 0.1), *others])
    done = unhang("budgets", "--journal", path)
    assert (done.stdout.count("[tools."), "use --tool" in done.stderr) == (MOST_TOOLS, True)
    [found] = json_lines("budgets", "--tool", "search", "--tool", "absent", "--journal", path)
    assert (found["calls"], found["p99"]) == (HISTORY, {"seconds": 0.1, "at_least": False})


def test_an_empty_journal_says_what_to_do():
    done = unhang("budgets")
    assert (done.returncode, tomllib.loads(done.stdout)) == (0, {})
    assert "let your agent run first" in done.stdout


def test_the_tools_with_no_declared_effect_are_listed(tmp_path):
    with Guard({"tools": {"configured": {"effect": "write"}}}, tmp_path / "j.db") as guard:
        for name in ("configured", "bare", "evil\n[defaults]"):
            guard.call(name, int)
        guard.call("declared", int, effect="read")
    printed = unhang("budgets", "--journal", tmp_path / "j.db").stdout
    listed = printed.partition("no declared effect")[2].splitlines()[1:]
    assert (listed, tomllib.loads(printed)) == (["#   bare", '#   "evil\\u000A[[]defaults]"'], {})
    rows = json_lines("budgets", "--journal", tmp_path / "j.db")
    assert [row["effect_assumed"] for row in rows] == [True, False, False, True]
