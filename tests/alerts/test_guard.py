"""From a guarded tool that really hangs to the push."""

import logging
import os
import socket
import subprocess

import pytest

import unhang
from tests.support.cli import json_lines, python

SECRET = "Zq7Wm2Kx9Rv4Tn8L"
SCRIPT = """
    import threading, unhang
    guard = unhang.Guard(journal={journal!r})
    for _ in range(3):
        guard.call("db_query", threading.Event().wait, budget=0.2, effect="read")
"""


@pytest.fixture
def guard(receiver, journal, monkeypatch):
    for name, value in receiver.env.items():
        monkeypatch.setenv(name, value)
    guard = unhang.Guard(journal=journal.name)
    yield guard
    guard.close(wait=0)


def time_out():
    raise TimeoutError


def test_the_alert_names_the_agent_and_the_socket_that_the_tool_is_stuck_on(guard, receiver):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        port = silent.getsockname()[1]

        @guard.tool(budget=1, effect="read")
        def db_query(sql):
            with socket.create_connection(("127.0.0.1", port)) as connection:
                return connection.recv(1)

        with guard.agent("support-bot", run="ticket-42") as agent:
            agent.step("look up order")
            for _ in range(2):
                guard.call("db_query", time_out, effect="read")
            with pytest.raises(unhang.OutcomeUnknown):
                db_query("select 1")
        [push] = receiver.wait()
    for fact in ("budget 1 s", "3 timeouts", "select 1", "support-bot", "ticket-42", "look up order", f":{port}"):
        assert fact in push.message


def test_a_token_is_redacted_everywhere(guard, receiver, tmp_path, caplog):
    def fetch(**arguments):
        raise RuntimeError(f"no luck with {SECRET}") from TimeoutError(repr(arguments))

    caplog.set_level(logging.DEBUG)
    arguments = {
        "options": {"auth": {"token": SECRET}},
        "url": f"https://h/?key={SECRET}",
        "cmd": f"x --token {SECRET}",
    }
    outcomes = [guard.call("fetch", fetch, arguments, effect="read") for _ in range(3)]
    [push] = receiver.wait()
    guard.close(wait=0)
    assert "The tool reported the timeout itself: RuntimeError: no luck with [redacted]" in push.message
    assert SECRET not in f"{push.body} {[vars(line) for line in caplog.records]} {outcomes[0].for_model()}"
    assert not any(SECRET.encode() in file.read_bytes() for file in tmp_path.iterdir())


def test_a_script_ends_although_the_alert_server_hangs_and_the_next_guard_delivers(receiver, journal, request):
    receiver.reply = "hang"
    subprocess.run(python(SCRIPT.format(journal=journal.name)), env=os.environ | receiver.env, check=True, timeout=60)
    assert [row["state"] for row in json_lines("alerts", "--journal", journal.name)] == ["waiting"]
    receiver.reply = 200
    request.getfixturevalue("guard").call("ping", lambda: None)
    assert "db_query" in receiver.wait()[0].title
