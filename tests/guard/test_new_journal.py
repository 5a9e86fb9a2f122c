"""Someone starts the journal afresh while a program that uses it lives on."""

from pathlib import Path

from tests.support.postgres import execute


def send(to):
    raise TimeoutError


def remove(location, guard):
    guard.close()  # It connects again when it is next used, as it does after a fork or a fault.
    if location.startswith("postgres"):
        execute(location, "DROP SCHEMA unhang CASCADE")
    else:
        Path(location).unlink()


def test_a_write_in_a_journal_that_its_guard_made_anew_blocks_its_repeat_elsewhere(make_guard, shared_location):
    guard = make_guard(shared_location)
    guard.call("send", send, {"to": "ann"})
    remove(shared_location, guard)
    assert guard.call("send", send, {"to": "bob"}).status == "unknown"
    guard.close()
    assert make_guard(shared_location).call("send", send, {"to": "bob"}).reason == "unsafe_repeat"


def test_a_guard_comes_to_see_the_writes_in_a_journal_that_another_made_anew(make_guard, shared_location):
    guard = make_guard(shared_location)
    guard.call("send", send, {"to": "ann"})
    remove(shared_location, guard)
    with make_guard(shared_location) as other:
        assert other.call("send", send, {"to": "bob"}).status == "unknown"
    assert guard.call("count", int).status == "ok"
    assert guard.call("send", send, {"to": "bob"}).reason == "unsafe_repeat"
