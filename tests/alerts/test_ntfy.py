"""Against a real ntfy server."""

import json
import socket
import subprocess
from contextlib import contextmanager, suppress

import httpx
import pytest

from tests.alerts.samples import note, timed_out
from tests.support.tools import need
from tests.support.waiting import eventually
from unhang.alerts import State, list_alerts
from unhang.config import ChannelSettings


@contextmanager
def serving(directory, *options):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    (directory / "ntfy.yml").write_text("log-level: error\n")
    command = [need("ntfy/bin/ntfy"), "serve", "--config", directory / "ntfy.yml", "--listen-http", address, *options]

    def is_up():
        with suppress(httpx.TransportError):
            return httpx.get(f"http://{address}/v1/health").is_success

    with subprocess.Popen(command) as server:
        try:
            eventually(is_up, 60)
            yield f"http://{address}/alerts"
        finally:
            server.kill()


def published(topic):
    return [json.loads(line) for line in httpx.get(f"{topic}/json?poll=1").iter_lines()]


@pytest.fixture
def topic(tmp_path):
    with serving(tmp_path) as topic:
        yield topic


def test_a_hanging_tool_reaches_the_topic(alerter_for, topic):
    alerts = alerter_for(ChannelSettings("ntfy", topic))
    for _ in range(3):
        alerts.timeout(timed_out("поиск\r\nClick: x", args={"q": "é"}))
    [message] = eventually(lambda: published(topic))
    assert (message["title"], message["priority"]) == (r"Tool поиск\r\nClick: x is hanging (3 timeouts)", 4)
    assert '{"q":"é"}' in message["message"] and "click" not in message


def test_every_priority_and_the_longest_text_are_taken(alerter_for, topic):
    alerts = alerter_for(ChannelSettings("ntfy", topic))
    for priority, character in enumerate('😀"\\я\n@<\x1baé#'):
        alerts.send(note(character * 5000, "x" + character * 5000, priority=priority))
    assert alerts.flush(30)
    messages = eventually(lambda: len(found := published(topic)) == 11 and found)
    assert sorted(message["priority"] for message in messages) == [1, 2, 2, 2, 3, 3, 3, 4, 4, 5, 5]
    assert not any("attachment" in message for message in messages)


def test_its_rate_limit_only_delays_an_alert(alerter_for, journal, tmp_path, caplog):
    with serving(tmp_path, "--visitor-request-limit-burst=1", "--visitor-request-limit-replenish=1s") as topic:
        alerts = alerter_for(ChannelSettings("ntfy", topic))
        for _ in range(4):
            alerts.send(note())
        assert alerts.flush(60)
    assert [entry.state for entry in list_alerts(journal)] == [State.SENT] * 4
    assert "429" in caplog.text


def test_a_protected_topic_takes_a_token_or_a_password_and_nothing_else(alerter_for, journal, tmp_path):
    token, password = "tk_" + "a1" * 14 + "b", "open-sesame"
    hashing = [need("ntfy/bin/ntfy"), "user", "hash"]
    hashed = subprocess.run(hashing, input=f"{password}\n" * 2, capture_output=True, text=True).stdout
    access = [f"--auth-file={tmp_path}/users.db", "--auth-default-access=deny-all"]
    with serving(tmp_path, *access, f"--auth-users=me:{hashed.strip()}:admin", f"--auth-tokens=me:{token}") as topic:
        with_password = ChannelSettings("ntfy", topic.replace("//", f"//me:{password}@"))
        # In turn. ntfy keeps one "visitor" for an address and its users with no tier. Each request writes its user
        # there, and reads it back later to check access. So requests made together can be judged as each other's user.
        for channel in (ChannelSettings("ntfy", topic), ChannelSettings("ntfy", topic, token), with_password):
            alerts = alerter_for(channel)
            alerts.send(note())
            assert alerts.flush(30)
    states = [delivery.state for entry in list_alerts(journal) for delivery in entry.deliveries.values()]
    assert states == [State.SENT, State.SENT, State.REJECTED]  # The newest first.
