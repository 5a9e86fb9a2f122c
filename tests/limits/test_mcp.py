"""The limits of the proxy, the stub and health checks that no other test reaches."""

import contextlib
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.mcp.proxy.stage import Stage, outcome, verdict
from tests.support.waiting import eventually
from unhang import UnhangError
from unhang.config import ServerSettings
from unhang.mcp import wire
from unhang.mcp.health import Target, check_all
from unhang.mcp.hosts.files import HostFile


@pytest.fixture
def stage(tmp_path):
    with contextlib.closing(Stage(tmp_path)) as stage:
        yield stage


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
    with pytest.raises(UnhangError, match="line 1: a key has more than 32 parts"):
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
