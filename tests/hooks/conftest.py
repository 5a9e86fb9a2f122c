"""Stands in for a host, with the events that each real one sends. tests/hosts/test_hooks.py runs the real ones."""

import itertools
import json
import os
import signal
import subprocess
from contextlib import closing
from functools import partial

import psutil
import pytest

from tests.support.receiver import Receiver
from tests.support.waiting import eventually
from unhang.config import load_config
from unhang.hooks import handler, main
from unhang.hooks.events import read_event
from unhang.hooks.hosts import HOSTS, Moment, render
from unhang.hooks.watcher import SessionWatcher
from unhang.journal import Query, open_journal
from unhang.system.owner import this_process
from unhang.testing import MovableClock


class FakeHost:
    """Hooks run in this process, which is also the host. Its session's watcher makes a round only when told."""

    def __init__(self, name, directory, clock):
        self.name, self.directory, self.clock = name, directory, clock
        self.session, self.common, self.processes = "session-1", {}, []
        self.config = directory / "unhang.toml"
        self.configure("")
        self.journal = open_journal(str(directory / "journal.db"), clock=clock)
        self._ids, self.watcher = itertools.count(), None

    def configure(self, text):
        self.config.write_text(f'journal = "journal.db"\n{text}')

    def send(self, moment, **fields):
        name = moment if isinstance(moment, str) else next(k for k, v in HOSTS[self.name].events.items() if v is moment)
        payload = {"session_id": self.session, "cwd": str(self.directory), "hook_event_name": name}
        event = read_event(self.name, json.dumps(payload | self.common | fields).encode())
        reply = render(event.host, name, main.answer_to(event, str(self.config), None)) or {}
        return reply.get("hookSpecificOutput", reply)

    def before(self, command=None, *, tool=None, **arguments):
        """Why it is not simply run, or None."""
        self.call = {"tool_name": tool or HOSTS[self.name].shell, "tool_input": arguments}
        arguments |= {"command": command} if command else {}
        self.call |= {} if self.name == "gemini-cli" else {"tool_use_id": f"call_{next(self._ids)}"}
        self.reply = self.send(Moment.BEFORE_TOOL, **self.call)
        return self.reply.get("permissionDecisionReason") or self.reply.get("reason")

    def after(self, output="", code=0, call=None):
        """What the model is told beside the result."""
        if self.name == "gemini-cli":
            text = f"Output: {output}" + (f"\nExit Code: {code}" if code else "") + "\nProcess Group PGID: 7"
            fields = {"tool_response": {"llmContent": f"<untrusted_context>\n{text}\n</untrusted_context>"}}
        elif self.name == "codex":
            fields = {"tool_response": output}
        else:
            fields = {"error": f"Exit code {code}\n{output}"} if code else {"tool_response": {"stdout": output}}
        moment = "PostToolUseFailure" if "error" in fields else Moment.AFTER_TOOL
        return self.send(moment, **(call or self.call), **fields).get("additionalContext")

    def time_out(self):
        """Codex says nothing."""
        responses = {
            "claude-code": {"stdout": "", "backgroundTaskId": "b1", "timedOutAfterMs": 2000},
            "gemini-cli": {"llmContent": '<untrusted_context source="shell">\nCommand was automatically cancelled'},
        }
        if self.name in responses:
            return self.send(Moment.AFTER_TOOL, **self.call, tool_response=responses[self.name]).get(
                "additionalContext"
            )
        return None

    def run(self, line, **options):
        self.processes.append(process := subprocess.Popen(["sh", "-c", line], start_new_session=True, **options))
        eventually(psutil.Process(process.pid).cmdline)  # Popen returns before the kernel has filled that in.
        return process

    def stop(self, process):
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def watch(self, after):
        """Lets that many seconds pass. Whether the watcher goes on."""
        self.clock.advance(after)
        with self.journal.reading() as store:
            [session] = store.documents("hook.session")
        self.watcher = self.watcher or SessionWatcher(self.journal, load_config(self.config), session.key)
        goes_on = self.watcher.look()
        assert self.watcher.alerter.flush(60)
        return goes_on

    def records(self):
        """Oldest first."""
        with self.journal.reading() as store:
            return store.calls(Query(limit=1000))[::-1]


@pytest.fixture
def receiver(monkeypatch):
    with Receiver() as receiver:
        for name, value in receiver.env.items():
            monkeypatch.setenv(name, value)
        yield receiver


@pytest.fixture(params=HOSTS)
def host(request, tmp_path, monkeypatch):
    host = FakeHost(request.param, tmp_path, MovableClock())
    monkeypatch.delenv("CLAUDE_CODE_SESSION_ATTENDED", raising=False)
    monkeypatch.setattr(main, "open_journal", partial(open_journal, clock=host.clock))
    monkeypatch.setattr(main, "_have_watched", lambda *_: None)
    monkeypatch.setattr(handler, "find_host", this_process)
    with closing(host.journal):
        yield host
    for process in host.processes:
        host.stop(process)
