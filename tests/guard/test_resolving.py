"""What a person or `verify` says of a call is believed only when it can be true, and is never quietly undone."""

import pytest

import unhang
from tests.support.cli import json_lines
from tests.support.hanging import SHORT
from tests.support.waiting import eventually


@pytest.fixture
def guard(make_guard, location):
    return make_guard(location)


@pytest.fixture
def alerts(guard):
    guard.engine.on_alert = (alerts := []).append
    return alerts


def time_out(invoice=1):
    raise TimeoutError


def test_not_done_is_never_believed_while_the_tool_is_seen_to_run(guard, make_guard, location, mailer, clock):
    first = guard.call("mail", mailer.send, budget=SHORT, grace=0)
    guard.engine.flush(10)
    clock.advance(600)
    for each in (guard, guard if location == "memory" else make_guard(location)):
        assert each.call("mail", mailer.send, verify=lambda _: False).reason == "unsafe_repeat"
        with pytest.raises(unhang.UnhangError, match="until it ends"):
            each.resolve(first.id, done=False)
    mailer.error = TimeoutError()
    mailer.let_go.set()
    eventually(lambda: not guard.engine.driver.running)
    assert guard.call("mail", mailer.send, verify=lambda _: False).reason == "tool_timeout"
    assert len(mailer.sent) == 2


def test_hold_counts_from_the_answer(guard, clock):
    first = guard.call("pay", time_out)
    clock.advance(12 * 3600)
    guard.resolve(first.id, done=True)
    clock.advance(3500)
    assert guard.call("pay", time_out).reason == "already_done"


def test_a_restarted_agent_with_no_run_name_is_told_once_the_first_run_is_over(guard):
    def pay(agent):
        with guard.agent(agent):
            return guard.call("pay", time_out)

    with guard.agent("bot"):
        guard.resolve(guard.call("pay", time_out).id, done=True)
        with guard.agent("bot", run="other"):
            assert "done, but for another run" in guard.call("pay", time_out).detail
    guard.engine.flush(10)
    assert [pay("stranger").reason, pay("bot").reason] == ["unsafe_repeat", "already_done"]


def test_a_call_that_fails_after_it_was_said_to_be_done_reaches_a_person(guard, mailer, alerts):
    guard.resolve(call_id := guard.call("mail", mailer.send, budget=SHORT).id, done=True)
    mailer.error = ValueError("no such address")
    mailer.let_go.set()
    [alert] = eventually(lambda: [alert for alert in alerts if alert.kind == "contradiction"])
    assert f"unhang resolve {call_id}" in alert.message
    assert [call.id for call in guard.calls(unresolved=True)] == [call_id]
    assert guard.call("mail", mailer.send).reason == "unsafe_repeat"
    guard.resolve(call_id, done=False)
    assert guard.call("mail", mailer.send).status == "failed"


def test_a_call_that_succeeds_after_it_was_repeated_by_force_reaches_a_person(guard, mailer, alerts):
    guard.resolve(guard.call("mail", mailer.send, budget=SHORT).id, done=False, force=True)
    guard.call("mail", mailer.send, budget=SHORT)
    mailer.let_go.set()
    assert "done twice" in eventually(lambda: [alert for alert in alerts if alert.kind == "contradiction"])[0].message


def test_done_is_refused_once_the_call_has_been_repeated(guard):
    first = guard.call("pay", time_out)
    guard.resolve(first.id, done=False)
    guard.call("pay", lambda invoice=1: "paid")
    with pytest.raises(unhang.UnhangError, match="already repeated"):
        guard.resolve(first.id, done=True)
    assert [call.resolution for call in guard.calls()] == [None, "not_done"]


def test_a_late_ok_proves_nothing_if_a_write_inside_the_tool_gave_no_result(guard, mailer):
    guard.call("deploy", lambda: str(guard.call("mail", mailer.send, budget=2 * SHORT).status), budget=SHORT)
    eventually(lambda: len(guard.engine.driver.running) == 1 and len(guard.calls(unresolved=True)) == 2)
    assert guard.call("deploy", int).reason == "unsafe_repeat"


def test_calls_are_listed_by_filter_as_frozen_records(guard, location):
    with guard.agent("bot", run="night", scope="acme"):
        unknown = guard.call("pay", time_out, {"invoice": 7}, scope="bank")
        guard.call("look", time_out, effect="read")
    settled = guard.call("pay", time_out, scope="acme-2")
    guard.resolve(settled.id, done=True)
    [call] = guard.calls(unresolved=True)
    assert (call.id, call.args, call.run, call.scope) == (unknown.id, {"invoice": 7}, "night", "bank/acme")
    filters = [{}, {"tool": "pay"}, {"run": "night"}, {"scope": "acme"}, {"scope": "bank"}, {"limit": 1}]
    assert [len(guard.calls(**each)) for each in filters] == [3, 2, 2, 2, 1, 1]
    with pytest.raises(AttributeError):
        call.status = "ok"
    if location != "memory":
        found = json_lines("calls", "--journal", location, "--unresolved", "--run", "night", "--scope", "acme")
        assert [each["id"] for each in found] == [unknown.id]
