"""Stalls, diagnoses and loops."""

import os
import socket
import subprocess
import sys

import pytest

from unhang.agents.record import list_runs
from unhang.hooks import handler
from unhang.hooks.hosts import Moment
from unhang.system.owner import owner_of
from unhang.ui import views


@pytest.fixture
def stuck(host):
    """A command that the host has begun, and that waits for a server."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        line = f"""{sys.executable} -c 'import socket; socket.create_connection(("127.0.0.1", {port})).recv(1)' | cat"""
        host.before(line)
        process = host.run(line)
        with server.accept()[0]:
            yield process, f"blocked on socket 127.0.0.1:{port}"


def titles(receiver):
    return [request.title for request in receiver.received]


@pytest.mark.parametrize("host", ["claude-code", "gemini-cli"], indirect=True)
def test_the_model_and_the_journal_hear_what_an_overdue_command_is_stuck_on(host, stuck):
    process, cause = stuck
    if host.name == "gemini-cli":  # It kills the command before it tells us.
        host.watch(after=2)
        host.stop(process)
    assert cause in host.time_out()
    assert cause in host.records()[0].diagnosis.summary


@pytest.mark.parametrize("host", ["claude-code"], indirect=True)
def test_a_command_that_asks_for_a_password_is_said_to_wait_on_the_terminal(host):
    ours, theirs = os.openpty()
    line = "printf Password:; read secret; git push"
    host.before(line)
    host.run(line, stdin=theirs, stdout=theirs)
    os.read(ours, 100)
    assert "waiting for a password or other input: blocked on terminal" in host.time_out()
    os.close(ours), os.close(theirs)


@pytest.mark.parametrize("host", ["claude-code"], indirect=True)
def test_a_diagnosis_does_not_quote_a_secret_from_the_shells_command_line(host):
    line = "echo swordfish | sh -c 'echo ready; sleep 600'"
    host.before(line)
    with host.run(line, stdout=subprocess.PIPE).stdout as output:
        output.readline()
    said = host.time_out()
    assert host.records()[0].diagnosis
    assert "swordfish" not in f"{said} {host.records()}"


def test_a_session_that_sits_on_one_call_raises_one_alert(host, receiver, stuck):
    host.watch(after=200)
    assert titles(receiver) == []
    host.watch(after=101)
    host.watch(after=400)
    [alert] = receiver.received
    assert alert.title.startswith(f"Agent {host.name} has stalled in tool ")
    assert stuck[1] in alert.message
    assert f"unhang show {host.records()[0].id}" in alert.message


def test_waiting_for_the_person_is_no_stall_and_the_time_counts_from_the_yes(host, receiver):
    host.before("sleep 600")
    host.send(Moment.ASKS_PERSON)
    assert host.watch(after=3600)
    host.run("sleep 600")
    host.watch(after=3)
    host.watch(after=200)
    assert titles(receiver) == []
    host.watch(after=101)
    assert len(titles(receiver)) == 1


def test_a_server_that_runs_on_after_the_turn_is_no_stall_and_nor_is_a_question(host, receiver):
    host.before("sleep 600")
    host.run("sleep 600")
    host.time_out()
    host.send(Moment.TURN_ENDED)
    host.watch(after=3600)
    host.before(tool="AskUserQuestion")
    host.watch(after=3600)
    assert titles(receiver) == []


def test_the_watcher_ends_when_the_session_is_at_rest(host):
    host.before("ls")
    host.after()
    assert [host.watch(after=40), host.watch(after=40)] == [True, False]


def test_a_host_that_is_killed_leaves_its_push_unknown(host, monkeypatch):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as stand_in:
        monkeypatch.setattr(handler, "find_host", lambda owner=owner_of(stand_in.pid): owner)  # noqa: B008
        host.before("git push")
    assert not host.watch(after=1)
    assert [(record.reason, record.unresolved) for record in host.records()] == [("crashed", True)]
    with host.journal.reading() as store:
        assert [run.end for run in list_runs(store)] == ["killed"]


@pytest.mark.parametrize("host", ["gemini-cli"], indirect=True)
def test_the_watcher_does_not_wait_for_an_alert_that_is_off(host, receiver):
    host.configure('[alerts]\nunresolved = "off"')
    host.before("git push")
    host.time_out()
    host.watch(after=1)
    host.send(Moment.SESSION_ENDED)
    host.watcher.run()
    assert titles(receiver) == []


@pytest.mark.parametrize("host", ["gemini-cli"], indirect=True)
def test_timeouts_count_toward_the_alert_for_a_hanging_tool(host, receiver):
    for _ in range(3):
        host.before("make")
        host.time_out()
    host.watch(after=1)
    assert titles(receiver) == ["Tool run_shell_command is hanging (3 timeouts)"]


def test_a_loop_is_told_to_the_model_and_once_to_a_person(host, receiver):
    notes = []
    for attempt in range(8):
        assert host.before("make", description=f"Try {attempt}") is None
        notes.append(host.after(f"no rule, attempt {attempt}", 2))
        host.watch(after=1)
    first = 5 if host.name == "codex" else 2  # There a failure looks like a success.
    assert ["looks like a loop" in (note or "") for note in notes] == [False] * first + [True] * (8 - first)
    assert titles(receiver) == [f"Agent {host.name} is in a loop"]
    assert [run["looping"] for run in views.overview(host.journal, views.Filters())["runs"]] == [True]


def test_a_loop_can_be_refused_until_the_person_speaks(host):
    host.configure('[loops]\naction = "refuse"')
    for _ in range(9):
        if refusal := host.before("make"):
            break
        host.after("no rule", 2)
    assert "looks like a loop" in refusal
    host.send(Moment.TURN_BEGAN, prompt="try it now")
    assert host.before("make") is None


@pytest.mark.parametrize("host", ["claude-code"], indirect=True)
def test_sub_agents_that_make_the_same_call_are_no_loop(host):
    for agent in "abcde":
        host.common = {"agent_id": agent}
        host.before("make")
        assert host.after("no rule", 2) is None


def test_a_session_is_a_run_on_the_page(host):
    host.send(Moment.TURN_BEGAN, prompt="a private matter")
    host.before("ls")
    host.after("a.py")
    host.send(Moment.SESSION_ENDED)
    [run] = views.overview(host.journal, views.Filters())["runs"]
    assert (run["agent"], run["run"], run["step"], run["state"]) == (host.name, "session-1", "turn 1", "finished")
    assert [call["args"] for call in views.run_detail(host.journal, run["id"])["calls"]] == [[["command", "ls"]]]


def test_a_call_that_was_denied_earlier_in_the_turn_hides_no_stall(host, receiver):
    host.before("rm -r build")
    host.send(Moment.ASKS_PERSON)
    host.clock.advance(30)
    host.before(tool="mcp__crm__search")
    host.watch(after=301)
    assert titles(receiver) == [f"Agent {host.name} has stalled in tool mcp__crm__search"]
