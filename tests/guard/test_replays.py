"""A call that is delivered again, with the `call_id` that it had, runs once."""

import asyncio
import subprocess
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from msgspec.structs import replace

import unhang
from tests.support.cli import python
from tests.support.hanging import LONG, SHORT, Events
from unhang import Status


class Till:
    def __init__(self):
        self.paid, self.errors = [], []

    def __call__(self, amount=5, key=None):
        self.paid.append((amount, key))
        if self.errors:
            raise self.errors.pop(0)
        return {"receipt": len(self.paid)}


@pytest.fixture
def guard(make_guard, location):
    return make_guard(location)


@pytest.fixture
def till():
    return Till()


@pytest.fixture
def pay(guard, till):
    def pay(call_id, amount=5, **policy):
        with guard.agent("worker"):  # Each delivery is a run of its own.
            return guard.call("pay", till, {"amount": amount}, call_id=call_id, **policy)

    return pay


def test_a_replay_gets_the_first_result_every_time_and_another_id_is_another_call(pay, till, clock):
    first = pay("task-1")
    clock.advance(7200)
    assert [(replay.id, replay.value) for replay in (pay("task-1"), pay("task-1"))] == [(first.id, first.value)] * 2
    assert (pay("task-2").value, pay(None).value) == ({"receipt": 2}, {"receipt": 3})


def test_after_a_failure_the_replay_runs_and_its_result_is_then_the_one(pay, till):
    till.errors = [ValueError("declined")]
    assert [pay(7).status for _ in range(3)] == ["failed", "ok", "ok"]
    assert len(till.paid) == 2


def test_an_id_with_other_arguments_is_neither_run_nor_given_the_result(pay, till):
    pay(call_id := uuid.uuid4())
    other = pay(str(call_id), amount=6)
    assert (other.reason, other.value, "an id of its own" in other.detail) == ("unsafe_repeat", None, True)
    assert len(till.paid) == 1


def test_the_same_id_in_another_scope_or_tool_is_another_call(guard, pay, till):
    pay("1"), pay("1", scope="tenant"), guard.call("refund", till, call_id="1")
    assert len(till.paid) == 3


@pytest.mark.parametrize("how", ["person", "verify"])
def test_an_unknown_call_blocks_its_replay_for_good_and_once_found_done_every_replay_is_told(
    guard, pay, till, clock, how
):
    till.errors = [TimeoutError()]
    first = pay("1")
    clock.advance(7200)
    assert pay("1").reason == "unsafe_repeat"
    if how == "person":
        guard.resolve(first.id, done=True)
    else:
        assert pay("1", verify=lambda _: True).reason == "already_done"
    assert ([pay("1").reason for _ in range(3)], len(till.paid)) == (["already_done"] * 3, 1)


@pytest.mark.parametrize("successor", ["1", "2", None])
def test_whichever_repeat_does_the_work_stands_for_the_first_call(guard, pay, till, successor):
    till.errors = [TimeoutError()]
    guard.resolve(pay("1").id, done=False)
    done = pay(successor)
    assert (pay("1").id, len(till.paid)) == (done.id, 2)


def test_a_replay_gets_the_key_of_its_first_delivery(pay, till):
    till.errors = [TimeoutError()]
    assert [pay("1", key_arg="key").status for _ in range(3)] == ["unknown", "ok", "ok"]
    assert till.paid == [till.paid[0]] * 2


def test_a_repeat_that_was_given_a_late_result_can_be_replayed_too(guard, mailer, events):
    guard.call("mail", mailer.send, budget=SHORT, call_id="1")
    mailer.let_go.set()
    events.first("late")
    outcomes = [guard.call("mail", mailer.send, call_id=call_id) for call_id in "2212"]
    assert [(outcome.value, outcome.late) for outcome in outcomes] == [
        ("sent to a@example.com", late) for late in (1, 0, 0, 0)
    ]
    assert len(mailer.sent) == 1


def test_a_pause_for_approval_is_no_result_to_replay(guard, pay, till):
    class NeedsApprovalError(Exception):
        pass

    guard.recognise(NeedsApprovalError, "control_flow")
    till.errors = [NeedsApprovalError()]
    with pytest.raises(NeedsApprovalError):
        pay("1")
    assert pay("1").value == {"receipt": 2}


def test_racing_replays_run_once(guard, make_guard, location, mailer, events):
    guards = [guard, guard if location == "memory" else make_guard(location)] * 4
    with ThreadPoolExecutor(8) as pool:
        calls = [pool.submit(each.call, "mail", mailer.send, call_id="1", budget=LONG) for each in guards]
        mailer.let_go.wait(1.5)  # For longer than an equal call with no id would wait.
        mailer.let_go.set()
    assert ({call.result().value for call in calls}, len(mailer.sent)) == ({"sent to a@example.com"}, 1)


async def test_racing_async_replays_run_once(guard):
    paid = []

    async def pay():
        paid.append(await asyncio.sleep(0.05))
        return "paid"

    outcomes = await asyncio.gather(*(guard.acall("pay", pay, call_id="1", budget=LONG) for _ in range(50)))
    assert ({outcome.value for outcome in outcomes}, len(paid)) == ({"paid"}, 1)


def test_the_decorator_takes_a_function_for_the_id(guard, till):
    pay = guard.tool(name="pay", call_id=lambda args: args["amount"])(till)
    assert [pay(amount)["receipt"] for amount in (5, 6, 5)] == [1, 2, 1]


@pytest.mark.parametrize("bad", ["", True, 1.5, object()])
def test_an_id_that_names_nothing_is_a_mistake(guard, till, bad):
    with pytest.raises(unhang.ConfigError, match="call_id must be text"):
        guard.call("pay", till, call_id=bad)
    assert (guard.call("pay", till, call_id=lambda _: bad).status, till.paid) == ("failed", [])


def test_another_process_gets_the_stored_text_of_a_write_and_reads_again(make_guard, shared_location):
    program = """
        import sys, unhang
        guard = unhang.Guard(journal=sys.argv[1])
        guard.call("pay", lambda: {"receipt": 7}, call_id="1").unwrap()
        guard.call("look", lambda: "then", call_id="1", effect="read").unwrap()
    """
    subprocess.run(python(program, shared_location), check=True, timeout=60)
    events = Events(guard := make_guard(shared_location))
    assert guard.call("pay", lambda: 1 / 0, call_id="1").value == '{"receipt":7}'
    assert guard.call("look", lambda: "now", call_id="1", effect="read").value == "now"
    assert events.first("replayed").tool == "pay"


def test_a_call_that_fails_after_it_was_said_to_be_done_is_not_done_for_its_replay(guard):
    def pay():
        guard.resolve(unhang.current().id, done=True)
        raise ValueError("declined")

    assert [guard.call("pay", pay, call_id="1").reason for _ in range(2)] == [None, "unsafe_repeat"]


def test_a_write_stream_that_its_reader_left_is_not_done_for_its_replay(guard):
    send = guard.tool(name="send", call_id="1")(lambda: (yield from range(3)))
    with closing(send()) as items:
        next(items)
    with pytest.raises(unhang.CallRefused, match="may already have been"):
        next(send())


@pytest.mark.parametrize("is_joined", [False, True])
def test_a_first_delivery_whose_ok_was_saved_late_outlasts_a_try_made_meanwhile(make_guard, shared_location, is_joined):
    """Its record still said "running" after its deadline, so that try was let through with its key, and did nothing."""
    first, second = make_guard(shared_location), make_guard(shared_location)
    keys, unsaved, events = [], [], Events(second)

    def pay(key=None):
        keys.append(key)
        if len(keys) == 2:
            if is_joined:
                pool.submit(deliver, second)
                events.first("joined")
            raise unhang.NotDone

    def deliver(guard):
        return guard.call("pay", pay, call_id="1", key_arg="key")

    first.engine.recorder.save = unsaved.append
    done = deliver(first)
    second.engine.journal.save([replace(unsaved[0], status=Status.RUNNING, open=True, deadline=0.0, revision=0)])
    with ThreadPoolExecutor() as pool:
        assert deliver(second).status == "failed"
    second.engine.journal.save(unsaved)
    assert deliver(second).id == done.id
    assert keys == [keys[0]] * 2
