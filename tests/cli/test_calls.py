import json
import signal
import subprocess
import threading

import pytest

import unhang
from tests.support import cli
from tests.support.hanging import SHORT, Mailer
from tests.support.waiting import eventually


@pytest.fixture
def mailer():
    yield (mailer := Mailer())
    mailer.let_go.set()


@pytest.fixture
def guard():
    guard = unhang.Guard()
    yield guard
    guard.close(wait=0)


def test_calls_lists_and_filters_what_a_program_did(guard, mailer):
    with guard.agent("bot") as agent:
        agent.step("look up")
        guard.call("db", lambda sql: 1, {"sql": "select 1"})
    threading.Thread(target=guard.call, args=("mail", mailer.send), kwargs={"budget": 60}).start()
    eventually(lambda: mailer.sent)
    done, running = cli.json_lines("calls")
    expected = {"tool": "db", "status": "ok", "reason": None, "late": False, "agent": "bot", "step": "look up"}
    assert done.items() >= (expected | {"args": {"sql": "select 1"}}).items()
    assert (running["status"], running["elapsed"] > 0) == ("running", True)
    assert [call["id"] for call in cli.json_lines("calls", "--status", "RUNNING")] == [running["id"]]
    assert [call["id"] for call in cli.json_lines("calls", "--tool", "db")] == [done["id"]]
    assert done["id"][:8] in cli.unhang("calls").stdout


def test_show_and_resolve_take_a_short_id(guard, mailer):
    short = guard.call("mail", mailer.send, budget=SHORT).id[:6]
    assert f"unhang resolve {short}" in cli.unhang("show", short).stdout
    early = cli.unhang("resolve", short, "--not-done")
    assert (early.returncode, "--force" in early.stderr) == (2, True)
    assert cli.unhang("resolve", short).returncode == 2
    assert cli.unhang("resolve", short.upper(), "--done").returncode == 0
    assert cli.json_lines("show", short)[0]["resolution"] == "done"
    assert guard.call("mail", mailer.send).reason == "already_done"


def test_an_empty_journal_and_a_wrong_id_are_explained():
    assert "No calls" in cli.unhang("calls").stdout
    missing = cli.unhang("show", "abc")
    assert (missing.returncode, "unhang calls" in missing.stderr) == (2, True)


def test_what_a_tool_wrote_stays_text_in_a_terminal(guard):
    hostile = "\x1b]0;owned\x07\x9b2J\u202e\n"
    call_id = guard.call(hostile, lambda text: text, {"text": hostile}).id
    for command in (["calls"], ["calls", "--json"], ["show", call_id]):
        output = cli.unhang(*command).stdout
        assert "owned" in output
        assert all(line.isprintable() for line in output.split("\n"))


def test_follow_prints_each_call_as_it_changes(guard, mailer):
    guard.call("before", lambda: 1)
    with subprocess.Popen([*cli.UNHANG, "calls", "--follow", "--json"], stdout=subprocess.PIPE) as child:
        try:
            assert json.loads(child.stdout.readline())["tool"] == "before"
            threading.Thread(target=guard.call, args=("mail", mailer.send), kwargs={"budget": 60}).start()
            assert json.loads(child.stdout.readline())["status"] == "running"
            mailer.let_go.set()
            assert json.loads(child.stdout.readline())["status"] == "ok"
        finally:
            child.send_signal(signal.SIGTERM)


def test_output_to_a_full_disk_is_one_line_with_the_remedy(guard):
    guard.call("add", lambda: 1)
    with open("/dev/full", "w") as full:
        done = subprocess.run([*cli.UNHANG, "calls"], stdout=full, stderr=subprocess.PIPE, text=True, timeout=60)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "Free some space" in done.stderr
