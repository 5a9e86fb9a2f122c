"""A call is never repeated blind."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import pytest

import unhang
from tests.support.hanging import LONG, SHORT, SOON
from tests.support.waiting import eventually
from unhang.journal import Query
from unhang.journal.review import read_calls


@pytest.fixture
def guard(make_guard, location):
    return make_guard(location)


@pytest.fixture
def send(guard, mailer):
    def send(budget=LONG, args=None, **policy):
        return guard.call("mail", mailer.send, args or {}, budget=budget, **policy)

    return send


@pytest.fixture
def time_out(send, mailer):
    """Makes a call that takes effect, and then hears of a timeout further down. Later ones succeed."""

    def time_out(**policy):
        mailer.error = TimeoutError("the gateway gave up")
        mailer.let_go.set()
        outcome = send(**policy)
        mailer.error = None
        assert (outcome.status, outcome.reason) == ("unknown", "tool_timeout")
        return outcome

    return time_out


def test_a_repeat_joins_the_running_call_however_its_arguments_are_spelt(guard, mailer, events):
    first = guard.call("mail", mailer.send, {"to": "a", "note": ""}, budget=SHORT)
    assert guard.call("mail", mailer.send, {"note": "", "to": "a"}, budget=SHORT).id == first.id
    guard.subscribe(lambda event: event.kind == "joined" and mailer.let_go.set())
    assert guard.run_tool("mail", mailer.send, "a") == "sent to a"
    assert len(mailer.sent) == 1
    assert not guard.call("mail", mailer.send, {"to": "a"}).late  # The block is gone.


async def test_an_async_repeat_joins_too(guard):
    sent, let_go = [], asyncio.Event()

    async def send():
        sent.append(1)
        await let_go.wait()
        return "sent"

    first = await guard.acall("mail", send, budget=SHORT)
    asyncio.get_running_loop().call_later(0.2, let_go.set)
    repeat = await guard.acall("mail", send, budget=LONG)
    assert (repeat.id, repeat.value, sent) == (first.id, "sent", [1])


def test_a_late_result_goes_to_the_repeat_with_its_age_and_lifts_the_block(send, mailer, events, clock):
    first = send(SHORT)
    mailer.let_go.set()
    events.first("late")
    clock.advance(60)
    repeat = send()
    assert (repeat.id, repeat.value, repeat.late, len(mailer.sent)) == (first.id, "sent to a@example.com", True, 1)
    assert 60 <= repeat.age < 60 + SOON
    assert "late result" in repeat.for_model()
    assert not send().late
    assert len(mailer.sent) == 2


def test_after_a_late_failure_the_repeat_runs(send, mailer, events):
    send(SHORT)
    mailer.error = ValueError("no such address")
    mailer.let_go.set()
    assert events.first("late").status == "failed"
    mailer.error = None
    assert (send().status, len(mailer.sent)) == ("ok", 2)


def test_equal_calls_that_are_both_answered_are_two_calls(send, mailer):
    with ThreadPoolExecutor(2) as pool:
        together = [pool.submit(send) for _ in range(2)]
        eventually(lambda: len(mailer.sent) == 2)
        mailer.let_go.set()
    assert [call.result().status for call in together] + [send().status] == ["ok"] * 3
    assert len(mailer.sent) == 3


def test_a_timeout_further_down_is_not_retried_and_blocks_its_repeat(time_out, send, mailer):
    first = time_out(retries=3)
    repeat = send()
    assert (repeat.status, repeat.reason, repeat.safe_to_retry) == ("refused", "unsafe_repeat", False)
    assert f"unhang resolve {first.id}" in repeat.for_model()
    assert len(mailer.sent) == 1


@pytest.mark.parametrize("effect", ["read", "idempotent", lambda args: "read" if args["to"] else "write"])
def test_what_is_safe_to_repeat_simply_runs_again(time_out, send, effect):
    assert time_out(effect=effect).safe_to_retry
    assert send(effect=effect).status == "ok"


def test_an_effect_function_that_raises_makes_a_write(time_out):
    assert not time_out(effect=lambda args: args["missing"]).safe_to_retry


def test_identity_catches_a_reworded_repeat_and_the_model_is_warned_off_one(time_out, send):
    first = time_out(args={"note": "Hello"}, identity=["to"])
    assert "Do not reword it" in first.for_model()
    assert send(args={"note": "Hi"}, identity=["to"]).reason == "unsafe_repeat"
    assert send(args={"to": "b", "note": "Hello"}, identity=["to"]).status == "ok"


def test_scopes_keep_calls_apart_whatever_the_config_says(make_guard, location, mailer):
    guard = make_guard(location, tools={"mail": {"scope": "mail-server", "budget": SHORT, "grace": 0}})
    for tenant in ("a", "b"):
        with guard.agent("bot", scope=tenant):
            assert guard.call("mail", mailer.send).reason == "deadline"
    assert len(mailer.sent) == 2


def test_another_run_sees_nothing_of_a_result_and_lifts_nothing(guard, send, mailer, events):
    with guard.agent("bot", run="ada"):
        send(SHORT)
    with guard.agent("bot", run="bob"):
        while_running = send()
        mailer.let_go.set()
        events.first("late")
        afterwards = send()
    for refused in (while_running, afterwards):
        assert (refused.reason, refused.value) == ("unsafe_repeat", None)
        assert "sent to" not in refused.for_model()
    with guard.agent("bot", run="ada"):
        assert send().late
    assert len(mailer.sent) == 1


def test_a_block_lapses_with_hold_but_never_inside_its_named_run(guard, time_out, send, clock):
    with guard.agent("bot", run="ticket"):
        time_out()
    clock.advance(3500)
    assert send().reason == "unsafe_repeat"
    clock.advance(200)
    assert send().status == "ok"
    with guard.agent("bot", run="ticket"):
        assert send().reason == "unsafe_repeat"


def test_resolved_as_done_the_repeat_is_told_so_once(guard, time_out, send):
    guard.resolve(time_out().id[:8], done=True)
    repeat = send()
    assert (repeat.reason, repeat.safe_to_retry) == ("already_done", False)
    assert send().status == "ok"


def test_the_id_of_a_refused_repeat_resolves_the_call_that_blocks_it(guard, time_out, send):
    time_out()
    guard.resolve(send().id, done=False)
    assert send().status == "ok"


def test_not_done_needs_force_while_the_call_may_still_run(guard, send, mailer):
    first = send(SHORT)
    with pytest.raises(unhang.UnhangError, match=r"may still be running.*--force"):
        guard.resolve(first.id, done=False)
    guard.resolve(first.id, done=False, force=True)
    assert send(SHORT).id != first.id
    assert len(mailer.sent) == 2


def test_a_late_success_outweighs_an_earlier_not_done(guard, send, mailer, events):
    guard.resolve(send(SHORT).id, done=False, force=True)
    mailer.let_go.set()
    events.first("late")
    assert (send().late, len(mailer.sent)) == (True, 1)


def hangs(args):
    threading.Event().wait(SOON)


async def says_done(args):
    return args["to"] == "a@example.com"


@pytest.mark.parametrize(
    ("verify", "reason"),
    [
        (lambda args: True, "already_done"),
        (says_done, "already_done"),
        (lambda args: False, None),
        (lambda args: None, "unsafe_repeat"),
        (lambda args: [], "unsafe_repeat"),
        (lambda args: 1 / 0, "unsafe_repeat"),
        (hangs, "unsafe_repeat"),
    ],
)
def test_verify_decides_about_a_call_that_is_out_of_reach(time_out, send, mailer, verify, reason):
    time_out()
    assert send(1 if verify is hangs else LONG, verify=verify).reason == reason
    assert len(mailer.sent) == (1 if reason else 2)


def test_of_many_repeats_that_verify_at_once_only_one_runs(time_out, send, mailer):
    time_out()
    together = threading.Barrier(6)
    with ThreadPoolExecutor(6) as pool:
        outcomes = list(pool.map(lambda _: send(verify=lambda args: together.wait(SOON) < 0), range(6)))
    assert {outcome.reason for outcome in outcomes} <= {None, "unsafe_repeat"}
    assert len(mailer.sent) == 2


def test_a_made_key_is_reused_on_a_repeat_and_not_after_it(time_out, send, mailer):
    assert time_out(key_arg="key").safe_to_retry
    assert [send(key_arg="key").status for _ in range(2)] == ["ok", "ok"]
    first, repeat, new = (key for _, key in mailer.sent)
    assert first == repeat != new


def test_a_given_key_is_never_replaced_and_another_key_counts_as_unkeyed(time_out, send, mailer):
    time_out(args={"key": "k1"}, key_arg="key")
    assert send(args={"key": "k2"}, key_arg="key").reason == "unsafe_repeat"
    assert send(key_arg="key").reason == "unsafe_repeat"
    assert send(args={"key": "k1"}, key_arg="key").status == "ok"
    assert [key for _, key in mailer.sent] == ["k1", "k1"]


def test_the_key_reaches_current_and_a_positional_argument(guard):
    tool = guard.tool(key_arg="key")(lambda to, key: (key, unhang.current().key))
    passed, current = tool("a", None)
    assert passed == current
    assert len(passed) >= 16


@dataclass
class Account:
    let_go: threading.Event
    charges: list = field(default_factory=list)

    def charge(self, amount):
        self.charges.append(amount)
        self.let_go.wait(30)
        return id(self)


def test_a_result_is_handed_over_only_for_the_very_same_object(guard, mailer, events):
    ada, bob = Account(mailer.let_go), Account(mailer.let_go)
    guard.call("charge", ada.charge, {"amount": 5}, budget=SHORT)
    mailer.let_go.set()
    events.first("late")
    other = guard.call("charge", bob.charge, {"amount": 5})
    assert other.reason == "unsafe_repeat"
    assert str(id(ada)) not in other.for_model()
    assert guard.call("charge", ada.charge, {"amount": 5}).value == id(ada)
    assert (ada.charges, bob.charges) == ([5], [])


def test_closures_over_different_values_never_get_each_others_result(guard, mailer, events):
    def call(to, budget=LONG):
        return guard.call("mail", lambda: mailer.send(to), budget=budget)

    call("ada", SHORT)
    mailer.let_go.set()
    events.first("late")
    assert call("bob").reason == "unsafe_repeat"
    assert call("ada").value == "sent to ada"


class Unprintable:
    def __repr__(self):
        raise RuntimeError("no")


def cyclic():
    value = {"a": [1]}
    value["a"].append(value)
    return value


def deep():
    value = []
    for _ in range(5000):
        value = [value]
    return value


@pytest.mark.parametrize(
    "make", [cyclic, deep, Unprintable, lambda: b"\xff" * 10**7, lambda: "\ud800" * 10**7, lambda: 10**5000]
)
def test_odd_arguments_and_results_do_not_break_a_call(guard, make):
    value = make()
    outcome = guard.call("tool\0\ud800", lambda value: value, {"value": value})
    assert outcome.value is value
    assert outcome.for_model()
    assert not guard.engine.recorder.down


def test_a_model_can_resolve_only_its_own_calls_and_cannot_force(guard, time_out, send, mailer):
    resolve_call = guard.resolve_tool()
    with guard.agent("bot", run="ada"):
        first = time_out()
    with guard.agent("bot", run="bob"):
        assert "Nothing was changed" in resolve_call(first.id, False)
    with guard.agent("bot", run="ada"):
        assert "Nothing was changed" in resolve_call(first.id, "false")
        request = {"name": "resolve_call", "args": {"call_id": first.id, "done": False}}
        assert "may now send it again" in guard.dispatch(request, {"resolve_call": resolve_call}).value
        mailer.let_go.clear()
        assert "may still be running" in resolve_call(send(SHORT).id, False)


def test_a_made_key_stays_with_its_own_run_and_its_own_objects(guard, time_out, send, mailer):
    session = object()
    with guard.agent("bot", run="bob"):
        time_out(key_arg="key", args={"note": session})
        assert send(key_arg="key", args={"note": object()}).reason == "unsafe_repeat"
    with guard.agent("bot", run="eve"):
        assert send(key_arg="key", args={"note": session}).reason == "unsafe_repeat"
    with guard.agent("bot", run="bob"):
        assert send(key_arg="key", args={"note": session}).status == "ok"
    assert len({key for _, key in mailer.sent}) == 1


def test_lambdas_that_differ_only_in_a_literal_never_get_each_others_result(guard, mailer, events):
    guard.call("mail", lambda: mailer.send("ada"), budget=SHORT)
    mailer.let_go.set()
    events.first("late")
    assert guard.call("mail", lambda: mailer.send("bob")).reason == "unsafe_repeat"
    assert guard.call("mail", lambda: mailer.send("ada")).value == "sent to ada"


def test_with_a_grace_set_not_done_waits_for_it_after_a_timeout_further_down(time_out, send, clock):
    time_out(grace=30)
    assert send(verify=lambda args: False).reason == "unsafe_repeat"
    clock.advance(31)
    assert send(verify=lambda args: False).status == "ok"


def test_a_no_from_verify_is_stale_if_the_call_stopped_only_while_it_was_asked(time_out, send, clock):
    time_out(grace=30)
    assert send(verify=lambda args: bool(clock.advance(31))).reason == "unsafe_repeat"


@pytest.mark.parametrize("ending", ["result", "timeout"])
async def test_an_ending_that_crosses_a_cancel_still_blocks_the_repeat(guard, ending):
    sent, callers = [], []

    async def send(number):
        sent.append(number)
        callers[number].cancel()
        if ending == "timeout":
            raise TimeoutError
        return "sent"

    for number in range(30):
        callers.append(asyncio.create_task(guard.acall("send", send, {"number": number})))
        with pytest.raises(asyncio.CancelledError):
            await callers[-1]
        repeat = await guard.acall("send", send, {"number": number})
        assert repeat.value == "sent" if ending == "result" else repeat.reason == "unsafe_repeat"
    assert sent == list(range(30))


async def test_async_writes_that_are_answered_are_closed_in_the_journal(guard, mailer, events):
    await guard.acall("mail", mailer.send, budget=SHORT)
    mailer.let_go.set()
    events.first("late")
    assert [(await guard.acall("mail", mailer.send)).late for _ in range(3)] == [True, False, False]
    await guard.aclose()
    assert [(call.status, call.open) for call in read_calls(guard.engine.journal, Query())] == [("ok", False)] * 3


def test_a_pause_for_approval_does_not_use_up_the_key_of_an_unknown_call(guard):
    class NeedsApprovalError(Exception):
        pass

    keys, errors = [], [TimeoutError, NeedsApprovalError]

    def charge(key=None):
        keys.append(key)
        if errors:
            raise errors.pop(0)

    guard.recognise(NeedsApprovalError, "control_flow")
    assert guard.call("charge", charge, key_arg="key").status == "unknown"
    with pytest.raises(NeedsApprovalError):
        guard.call("charge", charge, key_arg="key")
    assert [guard.call("charge", charge, key_arg="key").status for _ in range(2)] == ["ok", "ok"]
    assert [key == keys[0] for key in keys] == [True, True, True, False]
