"""What hosts share through the database. A host here is a process that gives another place as its own."""

import os
import subprocess
import sys
from contextlib import closing, contextmanager

import pytest

import unhang
from tests.support import journals
from tests.support.cli import python
from tests.support.postgres import execute
from tests.support.receiver import Receiver
from tests.support.tools import ROOT
from tests.support.waiting import eventually
from unhang.journal import open_journal
from unhang.testing import MovableClock
from unhang.watch.suspects import find_suspects

PRELUDE = """
import sys, time, unhang, unhang.system.owner
unhang.system.owner._place = lambda: "far-away||"
guard = unhang.Guard({"alerts": {"threshold": 1}}, sys.argv[1])
"""


@pytest.fixture
def url(request):
    return journals.new_location(request, "postgres")


@contextmanager
def host_that_is_killed(source, url, env=None):
    with subprocess.Popen(python(PRELUDE + source, url), env=os.environ | (env or {})) as host:
        try:
            yield
        finally:
            host.kill()


def test_eight_hosts_that_race_one_repeat_double_no_effect_and_send_one_alert(url):
    """A short run of the script, which fails on a second effect. Its cooldown outlasts it."""
    command = [sys.executable, ROOT / "benchmarks/postgres_races.py", "45", "3600", url]
    done = subprocess.run(command, capture_output=True, text=True, timeout=110)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "\n1 alerts, 1 deliveries." in done.stdout
    assert execute(url, "SELECT id FROM unhang.calls WHERE status = 'running'"), "nobody was killed in mid-write"


def test_the_heartbeats_of_another_host_are_missed(url):
    clock = MovableClock()
    with closing(open_journal(url, clock=clock)) as journal:
        journal.salt(60)
        with host_that_is_killed("with guard.agent('bot'): time.sleep(600)", url):
            eventually(lambda: execute(url, "SELECT key FROM unhang.documents WHERE kind = 'run'"), 60)
            assert find_suspects(journal) == {}
        clock.advance("10m")
        [suspect] = find_suspects(journal).values()
    assert (suspect.kind, suspect.runs[0].agent) == ("silent", "bot")


def test_an_alert_that_a_dead_host_was_sending_is_sent_by_another(url, monkeypatch):
    source = "guard.call('db', lambda: time.sleep(600), budget=1, effect='read'); time.sleep(600)"
    with Receiver() as receiver:
        receiver.script("hang")
        with host_that_is_killed(source, url, receiver.env):
            eventually(lambda: receiver.attempts, 60)
        for name, value in receiver.env.items():
            monkeypatch.setenv(name, value)
        clock = MovableClock()
        clock.advance("10m")
        with unhang.Guard({}, url, clock=clock) as guard:
            guard.engine.alerter.resume()
            assert "db" in receiver.wait()[0].title
