import os
import subprocess
import sys
import textwrap
from contextlib import closing

import pytest

from tests.support.cli import UNHANG, json_lines, unhang
from tests.support.journals import new_location
from tests.support.receiver import Receiver
from tests.support.waiting import eventually
from unhang.agents.record import live_runs
from unhang.core.status import Status
from unhang.journal import Query, open_journal

PRELUDE = """
import ctypes, os, signal, sys, threading, time, unhang
guard = unhang.Guard()
write_runs = lambda: guard.engine.runs.flush(60)
"""


class Site:
    """A journal and an alert server, and the real processes that use them."""

    def __init__(self, directory, receiver, location):
        self.directory, self.receiver, self.location = directory, receiver, location
        self.journal = open_journal(location)
        self.env = os.environ | receiver.env | {"UNHANG_JOURNAL": location}
        self.processes = []

    def spawn(self, command):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.processes.append(subprocess.Popen(command, env=self.env, cwd=self.directory, **pipes))
        return self.processes[-1]

    def program(self, source):
        return self.spawn([sys.executable, "-uc", PRELUDE + textwrap.dedent(source)])

    def agent(self, name):
        """An agent that is inside its run until `finish`."""
        process = self.program(f"""
            with guard.agent({name!r}, run="ticket-42") as agent:
                agent.step("think")
                sys.stdin.readline()
        """)
        eventually(lambda: any(run.steps and f"|{process.pid}|" in run.owner for run in self.live_runs()), 60)
        return process

    def finish(self, process):
        process.stdin.close()
        assert process.wait(60) == 0

    def live_runs(self):
        with self.journal.reading() as store:
            return live_runs(store)

    def running_calls(self):
        with self.journal.reading() as store:
            return store.calls(Query(status=Status.RUNNING))

    def watcher(self):
        return self.spawn([*UNHANG, "watch", "--interval", "300ms"])

    def watch_once(self):
        """The titles of the alerts that arrive."""
        before = len(self.receiver.received)
        done = unhang("watch", "--once", env=self.env, cwd=self.directory)
        assert (done.returncode, done.stderr) == (0, "")
        return [request.title for request in self.receiver.received[before:]]

    def json(self, *command):
        return json_lines(*command, env=self.env, cwd=self.directory)


@pytest.fixture
def site(request, tmp_path):
    """On SQLite, unless it is parametrized with another kind of journal."""
    with Receiver() as receiver:
        site = Site(tmp_path, receiver, new_location(request, getattr(request, "param", "sqlite")))
        with closing(site.journal):
            yield site
        for process in site.processes:
            with process:
                process.kill()
