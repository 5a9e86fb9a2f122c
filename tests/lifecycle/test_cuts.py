"""When a stopped tool is cut, and what is believed afterwards."""

from math import inf

import pytest

from unhang.core.ending import Ending
from unhang.core.status import Status


@pytest.mark.parametrize(
    ("policy", "after"),
    [
        ({"effect": "read"}, 1 + 30),
        ({"effect": "idempotent", "cut": 0.5}, 1 + 0.5),
        ({"effect": "read", "cut": "off"}, inf),
        ({}, inf),
        ({"cut": 100}, 1 + 60 + 100),
        ({"effect": "read", "mode": "observe"}, inf),
    ],
)
def test_the_cut_is_due_that_long_after_the_stop_and_for_a_write_only_if_it_is_set(bench, policy, after):
    cuts, started = [], bench.time
    bench.driver._after_lock["cut"] = lambda execution: cuts.append(bench.time + execution.quiet - started)
    bench.call(budget=1, **policy)
    bench.wait(1000)
    assert cuts == ([] if after == inf else [pytest.approx(after)])


@pytest.mark.parametrize(("was_cut", "status"), [(True, "unknown"), (False, "ok")])
def test_a_result_is_believed_unless_the_tool_was_cut(bench, was_cut, status):
    execution = bench.call(budget=1, grace=0, cut=5).execution
    bench.wait(6)
    bench.driver.send(execution, execution.cut, "text", was_cut)
    bench.driver.end(execution, Ending(Status.OK, "paid"))
    assert (execution.record.status, execution.record.cut, bool(execution.record.cut_at)) == (status, "text", was_cut)
