import os
import subprocess

import pytest

from tests.alerts.samples import notifly
from tests.support.cli import python
from tests.support.tools import ROOT
from tests.support.waiting import eventually

PRELUDE = """
import atexit, os, sys, threading
from tests.alerts.samples import *
alerts = alerter_from_environment()
"""


@pytest.fixture
def start(receiver, journal):
    started = []

    def start(source):
        env = os.environ | receiver.env | {"UNHANG_JOURNAL": journal.name}
        started.append(subprocess.Popen(python(PRELUDE + source), env=env, cwd=ROOT))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


def test_a_hundred_timeouts_from_four_processes_make_one_alert_for_each_cooldown(start, alerter_for, receiver, clock):
    source = """
sys.modules["unhang.alerts.state"].JOURNAL_WAIT = 60  # A busy machine is not the outage that is tested elsewhere.
for _ in range(25):
    alerts.timeout(timed_out())
    assert alerts.flush(60)
"""
    assert [process.wait() for process in [start(source) for _ in range(4)]] == [0] * 4
    assert len(receiver.received) == 1
    clock.advance(301)
    watchers = [alerter_for(notifly(receiver)) for _ in range(2)]
    for watcher in watchers:
        watcher.resume()
    assert all(watcher.flush(30) for watcher in watchers)
    assert [push.title.partition("(")[2] for push in receiver.received] == ["3 timeouts)", "97 timeouts)"]


REFUSE_THREADS = """
def refuse(thread):
    raise RuntimeError("can't create new thread at interpreter shutdown")
threading.Thread.start = refuse
"""
A_CALL = 'import unhang\nunhang.Guard(journal="memory").call("leaves an idle thread", int)\n'
THREE = "for _ in range(3): alerts.timeout(timed_out())\n"
FLUSH_AT_EXIT = 'atexit.register(alerts.flush, 30)\nassert "httpx" not in sys.modules\n'


@pytest.mark.parametrize("body", [THREE, A_CALL + THREE + REFUSE_THREADS, A_CALL + REFUSE_THREADS + THREE])
def test_a_script_that_ends_at_once_still_delivers_even_if_no_thread_can_start(start, receiver, body):
    assert start(FLUSH_AT_EXIT + body).wait() == 0
    assert len(receiver.received) == 1


def test_with_no_thread_at_all_the_alert_waits_for_the_next_process(start, alerter_for, receiver, clock):
    assert start(REFUSE_THREADS + THREE + "alerts.flush(0.6)").wait() == 0
    assert not receiver.attempts
    clock.advance(60)
    alerter_for(notifly(receiver)).resume()
    assert len(receiver.wait()) == 1


def test_what_a_killed_process_was_sending_is_taken_over(start, alerter_for, receiver):
    receiver.script("hang")
    script = start("alerts.send(note())\nalerts.flush(60)")
    eventually(lambda: receiver.attempts, 60)
    watcher = alerter_for(notifly(receiver))
    watcher.resume()
    watcher.flush(0.5)
    assert len(receiver.attempts) == 1
    script.kill()
    assert len(receiver.wait()) == 1


def test_a_forked_child_sends_its_own_alerts_and_not_its_parents(start, receiver):
    script = start("""
alerts.send(note("first"))
while "httpx" not in sys.modules:  # So that the fork comes in the middle of that import.
    threading.Event().wait(0.001)
alerts.timeout(timed_out())
alerts.send(note("parent"))
if not (child := os.fork()):
    alerts.send(note("child"))
    os._exit(not alerts.flush(60))
assert alerts.flush(60) and os.waitpid(child, 0)[1] == 0
""")
    assert script.wait() == 0
    assert sorted(push.title for push in receiver.received) == ["child", "first", "parent"]
