"""A write that stays unknown reaches a person."""

import subprocess

import pytest

import unhang
from tests.support import cli
from tests.support.receiver import Receiver
from unhang.alerts import list_alerts
from unhang.core.problems import ConfigError

LONG = 30
LEAVES_A_WRITE = """
    import os, sys, unhang
    def pay():
        if sys.argv[2] == "killed":
            os._exit(9)
        raise ConnectionResetError
    unhang.Guard(journal=sys.argv[1]).call("pay", pay, budget=600)
"""


def pay(order):
    raise ConnectionResetError


@pytest.fixture
def guard_for(journal, clock):
    made = []

    def make(receiver, **settings):
        channels = [{"type": "webhook", "url": receiver.url}]
        made.append(unhang.Guard({"alerts": {"channels": channels, **settings}}, journal.name, clock=clock))
        return made[-1]

    yield make
    for guard in made:
        guard.close(wait=0)


def after(seconds, guard, clock):
    guard.engine.flush(LONG)
    clock.advance(seconds)
    guard.engine.flush(LONG)


def test_twelve_unknown_payments_make_one_alert_after_five_minutes(guard_for, receiver, clock):
    guard, outcomes = guard_for(receiver), []
    for order in range(12):
        outcomes.append(guard.call("pay", pay, {"order": order}))
        after(5, guard, clock)
    after(200, guard, clock)
    assert not receiver.attempts
    clock.advance(41)
    [alert] = receiver.wait()
    assert (alert.title, alert.json["kind"], alert.json["count"]) == (
        "12 writes of pay are unresolved",
        "unresolved",
        12,
    )
    assert all(outcome.id in alert.message for outcome in outcomes) and "unhang resolve" in alert.message
    after(3600, guard, clock)
    after(0, guard_for(receiver), clock)
    assert len(receiver.attempts) == 1


def test_a_later_write_gets_an_alert_of_its_own(guard_for, receiver, clock):
    guard = guard_for(receiver, unresolved="1h")
    first = guard.call("pay", pay, {"order": 1})
    after(3000, guard, clock)
    second = guard.call("pay", pay, {"order": 2})
    after(601, guard, clock)
    after(3000, guard, clock)
    assert [(first.id in one.message, second.id in one.message) for one in receiver.received] == [
        (True, False),
        (False, True),
    ]


def test_a_read_and_a_write_that_was_settled_in_time_alert_nobody(guard_for, receiver, clock):
    guard = guard_for(receiver)
    guard.call("look", pay, {"order": 1}, effect="read")
    outcome = guard.call("pay", pay, {"order": 1})
    after(200, guard, clock)
    guard.resolve(outcome.id, done=True)
    after(3600, guard, clock)
    assert not receiver.attempts


def test_it_can_be_switched_off(guard_for, receiver, clock):
    guard = guard_for(receiver, unresolved="off")
    guard.call("pay", pay, {"order": 1})
    after(3600, guard, clock)
    assert not receiver.attempts
    with pytest.raises(ConfigError, match=r"alerts\.unresolved"):
        guard_for(receiver, unresolved="soon")


@pytest.mark.parametrize("ending", ["exits", "killed"])
def test_the_next_guard_tells_of_a_write_whose_process_has_gone(guard_for, receiver, journal, clock, ending, tmp_path):
    (tmp_path / "unhang.toml").write_text(f'[[alerts.channels]]\ntype = "webhook"\nurl = "{receiver.url}"\n')
    subprocess.run(cli.python(LEAVES_A_WRITE, journal.name, ending), cwd=tmp_path, capture_output=True)
    after(0, guard_for(receiver), clock)
    assert not receiver.attempts
    clock.advance(301)
    assert receiver.wait()[0].title == "1 write of pay is unresolved"


def test_another_project_on_the_journal_is_not_told(guard_for, receiver, clock):
    mine = guard_for(receiver)
    mine.call("pay", pay, {"order": 1})
    with Receiver() as other:
        theirs = guard_for(other)
        after(301, mine, clock)
        theirs.engine.alerter.resume()
        after(0, theirs, clock)
        assert (len(receiver.received), other.attempts) == (1, [])


def test_the_watcher_tells_once_of_what_any_process_left(journal, receiver, tmp_path):
    subprocess.run(cli.python(LEAVES_A_WRITE, journal.name, "exits"), cwd=tmp_path, capture_output=True)
    config = tmp_path / "watcher.toml"
    config.write_text(f'[alerts]\nunresolved = "1ms"\n[[alerts.channels]]\ntype = "webhook"\nurl = "{receiver.url}"\n')
    for _ in range(2):
        assert cli.unhang("watch", "--once", "--config", config, "--journal", journal.name).returncode == 0
    assert (
        [alert.json["kind"] for alert in receiver.received]
        == ["unresolved"]
        == [entry.alert.kind for entry in list_alerts(journal)]
    )
