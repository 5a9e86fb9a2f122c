"""The log and subscribers."""

import logging
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import unhang
from tests.support.hanging import SHORT, SOON, Events


def test_each_event_is_one_log_record_with_its_fields(guard, events, mailer, caplog):
    caplog.set_level(logging.DEBUG, "unhang")
    with guard.agent("bot", run="ticket-42") as agent:
        agent.step("write back")
        guard.call("divide", lambda: 1 / 0)
        unknown = guard.call("mail", mailer.send, {"to": "ada"}, budget=SHORT)
    mailer.let_go.set()
    guard.close()
    records = [record for record in caplog.records if getattr(record, "agent", None) == "bot"]
    assert [r.kind for r in records] == [e.kind for e in events] == ["started", "failed", "started", "unknown", "late"]
    failed, no_result = records[1], records[3]
    assert (no_result.id, no_result.tool, no_result.reason) == (unknown.id, "mail", "deadline")
    assert (no_result.run, no_result.step, no_result.arguments["to"]) == ("ticket-42", "write back", "ada")
    assert "started, no result" in no_result.getMessage()
    assert "failed" in failed.getMessage()
    assert "failed" not in no_result.getMessage()
    with pytest.raises(AttributeError):
        events[0].tool = "other"


def test_a_slow_or_broken_listener_harms_no_call_and_no_other_listener(guard, mailer):
    stuck = threading.Event()

    class Stuck(logging.Handler):
        def handle(self, record):
            stuck.wait(60)

    guard.subscribe(lambda event: stuck.wait(60))
    guard.subscribe(lambda event: 1 / 0)
    events, handler = Events(guard), Stuck()
    logging.getLogger("unhang").addHandler(handler)
    try:
        assert guard.call("mail", mailer.send, budget=SHORT).elapsed < SOON
        assert guard.call("quick", lambda: 1).value == 1
        events.first("ok")
    finally:
        logging.getLogger("unhang").removeHandler(handler)
        stuck.set()


def test_a_subscriber_can_leave(guard):
    seen = []
    guard.subscribe(seen.append)()
    guard.call("quick", lambda: 1)
    guard.close()
    assert seen == []


def test_secrets_reach_no_journal_log_event_or_error_text(make_guard, tmp_path, caplog):
    caplog.set_level(logging.DEBUG, "unhang")
    guard = make_guard(str(tmp_path / "calls.db"))
    events = Events(guard)
    secrets = ["hunter2-hunter2", "swordfish-swordfish", "open-sesame-123", "4111-1111-1111"]
    arguments = {
        "headers": {"nested": {"api_key": secrets[0]}},
        "url": f"https://ada:{secrets[1]}@example.com/",
        "command": f"deploy --token {secrets[2]}",
        "card": secrets[3],
    }

    def leaks(**given):
        raise TimeoutError("no answer") from ValueError(f"while sending {given}")

    outcomes = [guard.call("tool", leaks, arguments, secret_args=["card"]) for _ in range(2)]
    guard.call("echo", lambda **given: given, arguments, secret_args=["card"])
    guard.close()
    stored = b"".join(path.read_bytes() for path in Path(tmp_path).glob("calls.db*")).decode("latin-1")
    everything = " ".join([stored, caplog.text, repr(events), *(outcome.for_model() for outcome in outcomes)])
    assert "example.com" in stored
    assert [secret for secret in secrets if secret in everything] == []


def test_a_tools_name_and_error_cannot_forge_a_log_line(guard, caplog):
    def fails():
        raise TimeoutError("a\nERROR forged \x1b[2J %s")

    guard.call("to\r\nol\x1b[31m", fails)
    guard.close()
    assert [message.isprintable() for message in caplog.messages if "forged" in message] == [True]


def test_a_secret_on_a_childs_command_line_is_kept_out_of_the_diagnosis(guard):
    def runs_a_child(phrase):
        with subprocess.Popen([sys.executable, "-c", "input()", phrase], stdin=subprocess.PIPE) as child:
            unhang.current().on_cancel(child.kill)
            child.wait()

    outcome = guard.call("tool", runs_a_child, {"phrase": "open-sesame"}, secret_args=["phrase"], budget=2, grace=0)
    assert "input()" in repr(outcome.diagnosis)
    assert "open-sesame" not in repr(outcome.diagnosis)


def test_the_error_for_a_failed_command_quotes_no_secret(guard):
    with pytest.raises(RuntimeError, match="run_shell failed") as raised:
        guard.shell("echo password=hunter2hunter2; exit 3").unwrap()
    assert "hunter2" not in str(raised.value)
