"""The limits of the proxy, the stub and health checks that no other test reaches."""

import contextlib
import os
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from tests.mcp.proxy.stage import Stage, modern, outcome, verdict, with_limit
from tests.support.waiting import eventually
from unhang import UnhangError
from unhang.config import ServerSettings
from unhang.mcp import wire
from unhang.mcp.health import Target, check_all
from unhang.mcp.hosts.files import HostFile
from unhang.mcp.stdio import StdioUpstream
from unhang.runners import session, sweep, tree


@pytest.fixture
def stage(tmp_path):
    with contextlib.closing(Stage(tmp_path)) as stage:
        yield stage


@contextlib.contextmanager
def deaf_server(failures):
    events = SimpleNamespace(on_failure=failures.append)
    with contextlib.closing(StdioUpstream(["sleep", "600"], events, os.environ, print)) as upstream:
        upstream.start()
        yield upstream


def test_only_the_first_100_stray_lines_are_logged(stage, tmp_path):
    with open(tmp_path / "log", "wb") as log:
        _, server = stage.start(stderr=log)
    server.write(b"chatter\n" * 150)
    stage.assert_quiet()
    eventually(lambda: (tmp_path / "log").read_text().count("chatter") >= 100)
    stage.process.stdin.close()
    stage.process.wait(60)
    assert (tmp_path / "log").read_text().count("chatter") == 100


def test_a_tool_past_the_100_000th_counts_as_a_write(stage):
    host, server = stage.start("--budget", 30, config='[tools."*_tool"]\nbudget = 1', listed=False)
    tools = [{"name": f"{number}_tool", "annotations": {"readOnlyHint": True}} for number in range(100_001)]
    host.ask("tools/list")
    server.reply(server.expect("tools/list"), {"tools": tools})
    host.read()
    replies = [stage.hang(tool)[1] for tool in ("100000_tool", "99999_tool")]
    assert [verdict(reply) for reply in replies] == [("unknown", "deadline")] * 2
    assert [outcome(reply)["safe_to_retry"] for reply in replies] == [False, True]


def test_a_batch_of_too_many_is_refused_whole():
    def batch(count):
        return wire.parse(b"[%b]" % b",".join([b"1"] * count))

    assert (len(batch(4096)), batch(4097).code) == (4096, wire.TOO_LARGE)


@pytest.mark.timeout(20)
def test_a_hosts_toml_with_a_key_of_very_many_parts_is_refused_unparsed():
    with pytest.raises(UnhangError, match="a key of more than 32 parts at line 1"):
        HostFile.parse(Path("config.toml"), b"a." * 5000 + b"a = 1")


def test_eight_servers_are_checked_at_once_and_the_rest_after_them():
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as pool:
        settings = ServerSettings(url=f"http://127.0.0.1:{listener.getsockname()[1]}/mcp")
        checks = pool.submit(check_all, [Target(str(number), settings) for number in range(9)], 60)
        listener.settimeout(60)
        held = [listener.accept()[0] for _ in range(8)]
        listener.settimeout(1)
        with pytest.raises(TimeoutError):
            listener.accept()
        for connection in (listener, *held):
            connection.close()
        assert [check.ok for check in checks.result(60)] == [False] * 9


@pytest.mark.parametrize(("step", "constant"), [("handshake", "HANDSHAKE_SECONDS"), ("ping", "STEP_SECONDS")])
def test_a_step_of_a_health_check_has_a_limit_though_none_is_given(monkeypatch, step, constant):
    monkeypatch.setattr(f"unhang.mcp.health.checking.{constant}", 0.2)
    hello = wire.response(1, {"protocolVersion": "2025-11-25"}).raw.decode() if step == "ping" else ""
    command = ("sh", "-c", 'read line; echo "$0"; cat >/dev/null', hello)
    (check,) = check_all([Target("mail", ServerSettings(command))])
    assert check.problem == f"{step} failed: no answer in 200 ms"


def test_a_server_that_does_not_read_is_sent_128_mb_and_no_more(monkeypatch):
    monkeypatch.setattr("unhang.mcp.stdio.EXIT_PATIENCE", 0.01)
    failures, line = [], bytes(10 * 2**20)
    with deaf_server(failures) as upstream:
        for id in range(1, 15):
            upstream.send(wire.Message("request", line, {"id": id, "method": "ping"}))
    # Twelve wait, and by then one more may be in the pipe.
    assert [failure.id for failure in failures] in ([13], [14], [13, 14])
    assert failures[0].reason == "server_down"


@pytest.mark.timeout(30)
def test_a_server_that_outlasts_sigkill_is_not_waited_for_for_ever(monkeypatch):
    """No test can make a process stick in the kernel, so the signals are held back."""
    monkeypatch.setattr("unhang.mcp.stdio.EXIT_PATIENCE", 0.01)
    monkeypatch.setattr(sweep, "KILL_PATIENCE", 0.1)
    monkeypatch.setattr(sweep, "_send", lambda pids, number: None)
    monkeypatch.setattr(tree, "KILL_PATIENCE", 0.1)
    monkeypatch.setattr(session.Session, "send_signal", lambda self, number: None)
    with deaf_server([]) as upstream:
        server = psutil.Process(upstream.pid)
    assert server.is_running()
    server.kill()


def test_8_mb_of_stderr_wait_for_a_host_that_does_not_read_it(stage):
    _, server = stage.start(stderr=subprocess.PIPE)
    with open(server.stderr, "wb", closefd=False) as stderr:
        stderr.write(bytes(12 * 2**20))
    # Reading makes room, so that a marker gets through in the end.
    log = bytearray()
    while b"!" not in (chunk := os.read(stage.process.stderr.fileno(), 2**20)):
        log += chunk
        os.write(server.stderr, b"!")
    assert 7 * 2**20 < len(log) < 9 * 2**20


def test_the_clock_does_not_stop_for_ever_for_a_person(stage):
    host, server = stage.start("--budget", 1, program=with_limit("proxy.attempt", "LONGEST_PAUSE", 0.1))
    stage.call()
    server.expect("tools/call")
    server.ask("elicitation/create", {"message": "Sure?"})
    assert host.read()["method"] == "elicitation/create"
    assert outcome(host.read())["status"] == "unknown"


def test_a_cancelled_call_is_not_listened_to_for_ever(stage):
    host, server = stage.start(program=with_limit("proxy.attempt", "LISTEN_AFTER_CANCEL", 0.1))
    id = stage.call()
    server.expect("tools/call")
    host.send(method="notifications/cancelled", params={"requestId": id})
    assert stage.settled(lambda record: record.ended).status == "unknown"


def test_an_open_call_does_not_keep_the_proxy_once_its_host_has_gone(stage):
    host, server = stage.start("--budget", "off", program=with_limit("proxy.stdio_host", "LINGER", 0.1))
    stage.call()
    server.expect("tools/call")
    stage.process.stdin.close()
    assert outcome(host.read())["status"] == "unknown"
    assert stage.process.wait(30) == 0


def test_only_so_many_questions_to_a_stateless_host_are_kept(stage):
    host, server = stage.start(program=with_limit("proxy.consent", "MAX_UNANSWERED", 1))
    meta = modern({"elicitation": {}})
    id = stage.call(_meta=meta)
    server.expect("tools/call")
    host.send(method="notifications/cancelled", params={"requestId": id})
    server.expect("notifications/cancelled")
    server.send(id=id, error={"code": 0, "message": "Request cancelled"})
    stage.assert_quiet()
    states = []
    for _ in range(2):
        stage.call(_meta=meta)
        states.append(host.read()["result"]["requestState"])
    stage.call(_meta=meta, requestState=states[0])
    assert host.read()["error"]["code"] == wire.INVALID_PARAMS
