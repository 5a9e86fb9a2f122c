"""The repeat rule, over every state that an earlier call can be in."""

from hypothesis import given, settings
from hypothesis import strategies as st

from unhang.core.record import Record
from unhang.core.repeat import Action, Earlier, Repeat, rule
from unhang.core.status import Status

NOW, HOLD = 1000.0, 500.0
RUNS = (Action.RUN, Action.RUN_INSTEAD, Action.RUN_WITH_KEY)
runs = st.sampled_from(["ada", "bob"])
recent = st.floats(NOW - HOLD + 1, NOW)


def records(call_id):
    return st.builds(
        Record,
        id=st.just(call_id),
        tool=st.just("mail"),
        owner=st.just(""),
        status=st.sampled_from([Status.RUNNING, Status.UNKNOWN, Status.OK, Status.FAILED]),
        started=recent,
        deadline=recent,
        stops_by=st.sampled_from([None, NOW - 10, NOW + 10]),
        ended=st.none() | recent,
        open=st.just(True),
        identity=st.just("x"),
        run_key=runs,
        named_run=st.booleans(),
        resolution=st.sampled_from([None, "done", "not_done"]),
    )


def earlier_calls(call_id):
    return st.builds(Earlier, records(call_id), st.none() | st.booleans(), st.booleans(), st.booleans(), st.booleans())


# Unresolved or not, each of these lost its caller within the hold.
left_behind = st.tuples(earlier_calls("a"), earlier_calls("b")) | st.tuples(earlier_calls("a"))
repeats = st.builds(
    Repeat,
    now=st.just(NOW),
    hold=st.just(HOLD),
    run_key=runs,
    can_verify=st.booleans(),
    verified=st.dictionaries(st.sampled_from("ab"), st.none() | st.booleans()),
)


@settings(max_examples=500)
@given(repeats, left_behind)
def test_an_unkeyed_write_runs_only_with_proof_against_every_earlier_call(repeat, earlier):
    def proven_not_done(each):
        record = each.record
        stopped = record.status in (Status.OK, Status.FAILED) or each.alive is False or record.stops_by == NOW - 10
        checked = repeat.verified.get(record.id) is False and stopped
        return record.status is Status.FAILED or record.resolution == "not_done" or checked

    assert rule(repeat, earlier).action not in RUNS or all(map(proven_not_done, earlier))


@settings(max_examples=500)
@given(repeats, left_behind)
def test_only_the_run_that_started_a_call_learns_of_it_or_lifts_its_block(repeat, earlier):
    ruling = rule(repeat, earlier)
    tells = ruling.action in (Action.HAND_OVER, Action.JOIN, Action.ALREADY_DONE)
    assert not tells or ruling.earlier.run_key == repeat.run_key


@given(repeats, left_behind)
def test_the_order_of_earlier_calls_does_not_matter(repeat, earlier):
    assert rule(repeat, earlier).action is rule(repeat, earlier[::-1]).action


@given(repeats, left_behind)
def test_verify_is_asked_once_for_each_call(repeat, earlier):
    ruling = rule(repeat, earlier)
    assert ruling.action is not Action.VERIFY or (repeat.can_verify and ruling.earlier.id not in repeat.verified)
