"""A call that differs from an unresolved write only in its spelling is refused, and any other runs."""

import subprocess

import pytest

from tests.support.cli import python
from tests.support.hanging import SHORT
from unhang.journal.sql import SqlStore


@pytest.fixture
def guard(make_guard, location):
    return make_guard(location)


def time_out(**arguments):
    raise TimeoutError


def succeed(**arguments):
    return "paid"


@pytest.mark.parametrize(
    ("change", "is_refused"),
    [
        ({"amount": 5.0}, True),
        ({"amount": "5"}, True),
        ({"timeout": 120}, True),
        ({"timeout": None}, True),
        ({"amount": 6}, False),
        ({"to": "bob"}, False),
        ({"note": "Here is the rent for May"}, False),
    ],
)
def test_only_a_near_repeat_is_refused(guard, change, is_refused):
    arguments = {"to": "ada", "amount": 5, "timeout": 10, "note": "The rent for May"}
    first = guard.call("pay", time_out, arguments)
    for _ in range(2 if is_refused else 1):
        outcome = guard.call("pay", succeed, {k: v for k, v in (arguments | change).items() if v is not None})
        assert (outcome.reason, outcome.repeat_of) == (("unsafe_repeat", first.id) if is_refused else (None, None))


def test_with_similar_a_rewording_is_refused_too(guard):
    guard.call("mail", time_out, {"to": "ada", "body": "Your order 17 has shipped"}, similar=True)
    reworded = {"body": "Hello, order 17 just shipped"}
    assert guard.call("mail", succeed, {"to": "ada", **reworded}, similar=True).reason == "unsafe_repeat"
    assert guard.call("mail", succeed, {"to": "bob", **reworded}, similar=True).status == "ok"


def test_a_near_repeat_is_never_handed_the_result_or_the_key(guard, mailer, events):
    guard.call("mail", mailer.send, {"note": 5}, budget=SHORT, key_arg="key")
    assert guard.call("mail", mailer.send, {"note": "5"}, key_arg="key").reason == "unsafe_repeat"
    mailer.let_go.set()
    events.first("late")
    refused = guard.call("mail", mailer.send, {"note": "5"}, key_arg="key", verify=lambda _: False)
    assert (refused.reason, "sent to" in refused.for_model(), len(mailer.sent)) == ("unsafe_repeat", False, 1)


def test_a_near_repeat_follows_the_resolution_the_scope_and_the_hold(guard, clock):
    def pay(amount, tool=succeed, **policy):
        return guard.call("pay", tool, {"amount": amount}, **policy)

    firsts = [pay(amount, time_out) for amount in (1, 2, 3)]
    guard.resolve(firsts[0].id, done=True)
    guard.resolve(firsts[1].id, done=False)
    assert [pay(1.0).reason, pay(2.0).status, pay(3.0, scope="other").status] == ["already_done", "ok", "ok"]
    clock.advance(3700)
    assert pay(3.0).status == "ok"


def test_the_write_of_a_killed_process_blocks_its_near_repeat(make_guard, shared_location):
    guard = make_guard(shared_location)
    program = """
        import os, sys, unhang
        unhang.Guard(journal=sys.argv[1]).call("pay", lambda amount: os._exit(9), {"amount": 5})
    """
    assert subprocess.run(python(program, shared_location), timeout=60).returncode == 9
    assert guard.call("pay", succeed, {"amount": 5.0}).reason == "unsafe_repeat"


def test_ids_from_numpy_are_told_apart_and_get_keys_of_their_own(guard):
    numpy, keys = pytest.importorskip("numpy"), []

    def refund(order, key=None):
        keys.append(key)
        raise TimeoutError

    for order in (101, 102, 101):
        assert guard.call("refund", refund, {"order": numpy.int64(order)}, key_arg="key").status == "unknown"
    assert keys[0] == keys[2] != keys[1]


def test_no_key_is_inherited_across_processes_when_an_argument_could_not_be_compared(make_guard, shared_location):
    guards = [make_guard(shared_location) for _ in range(2)]
    guards[0].call("refund", time_out, {"order": object()}, key_arg="key")
    guards[0].close()
    assert guards[1].call("refund", succeed, {"order": object()}, key_arg="key").reason == "unsafe_repeat"


def test_a_new_process_reads_many_unresolved_writes_together(make_guard, shared_location, monkeypatch):
    """It holds the journal meanwhile, and with one statement for each it would outlast a short budget."""
    first, second = make_guard(shared_location), make_guard(shared_location)
    for number in range(150):
        first.call("pay", time_out, {"invoice": number})
    reads, records = [], SqlStore.records
    monkeypatch.setattr(SqlStore, "records", lambda *args: reads.append(args[1]) or records(*args))
    assert second.call("pay", succeed, {"invoice": 150}).status == "ok"
    assert len([condition for condition in reads if condition.startswith("id ")]) == 2
    assert second.call("pay", succeed, {"invoice": "149"}).reason == "unsafe_repeat"
