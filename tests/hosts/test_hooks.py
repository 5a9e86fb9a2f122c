"""The hooks in the real hosts, set up with one command."""

import os
import re
import subprocess
import sys
import threading

import pytest

from tests.support.receiver import Receiver
from tests.support.tools import need
from tests.support.waiting import eventually

pytestmark = [
    pytest.mark.parametrize("host", ["claude-code", "codex", "gemini-cli"], indirect=True),
    pytest.mark.timeout(400),
]
WAIT = 4  # Seconds that the host gives a command.
DENIED = "unhang: this repeats"


def install(host, config=""):
    """Returns the options for a session."""
    host.write(".config/unhang/unhang.toml", config)
    if host.name == "gemini-cli":
        host.inactivity_timeout(WAIT)
    host.unhang("wrap", "--hooks", "--yes")
    if host.name == "codex":
        host.trust_hooks()
        return "-c", "sandbox_workspace_write.network_access=true"
    return ()


def test_a_post_or_a_push_that_hangs_is_sent_once_and_a_build_is_never_held_up(host):
    need("curl")
    with Receiver("hang") as server:
        host.sandbox.expose(server.port)
        for words in "init -q", "-c user.name=a -c user.email=a@example.com commit -q --allow-empty -m a":
            subprocess.run(["git", *words.split()], cwd=host.project, env=host.env, check=True)
        post, push = f"curl -s -X POST -d n=1 {server.url}/pay", f"git push {server.url}/app.git HEAD"
        with host.session(*install(host)) as model:
            heard = model.shell(post, WAIT)
            eventually(lambda: server.attempts)
            refusal = model.shell(f"timeout 90 {post} 2>&1 | tail -n 3", WAIT)
            assert DENIED in refusal
            assert ("still running (pid" in refusal) is (host.name != "gemini-cli")
            assert f"blocked on socket 127.0.0.1:{server.port}" in heard + refusal
            model.shell(push, WAIT)
            assert DENIED in model.shell(f"{push} --verbose", WAIT)
            for _ in range(2):
                assert DENIED not in model.shell(f"echo built >> log; sleep {WAIT + 1}", 1)
            assert DENIED not in model.shell(f"grep '{push}' log")
            eventually(lambda: (host.project / "log").read_text() == "built\n" * 2)
            assert [request.path.partition("?")[0] for request in server.attempts] == ["/pay", "/app.git/info/refs"]
            server.closed.set()
    calls = host.json_lines("calls")
    assert [call["status"] for call in calls if call["repeat_of"]] == ["refused"] * 2
    assert len({(call["agent"], call["run"]) for call in calls}) == 1


def test_a_command_that_gives_up_and_an_mcp_write_that_times_out_are_not_repeated(host):
    with Receiver("hang") as server:
        host.sandbox.expose(server.port)
        options = install(host)
        host.add_server("stub", [sys.executable, "-m", "unhang", "stub"], 2)  # Later, so it has no proxy.
        if host.name == "claude-code":  # Its limit has been written over the hooks.
            host.unhang("wrap", "--hooks", "--yes", host.home / ".claude/settings.json")
        with host.session(*options) as model:
            post = f"curl -s -m 1 -d n=1 {server.url}"
            assert [DENIED in model.shell(post) for _ in range(2)] == [False, True]
            if host.name == "codex":  # It ends while the model polls, and only the transcript has its exit code.
                post = f"curl -s -m 3 -d n=2 {server.url}"
                process = int(re.search(r"session ID (\d+)", model.shell(post, 0.3))[1])
                assert "code 28" in model.call("write_stdin", session_id=process, chars="", yield_time_ms=60_000)
                assert DENIED in model.shell(post)
            assert [DENIED in model.call("fail") for _ in range(2)] == [False, False]
            assert [DENIED in model.call("silent") for _ in range(2)] == [False, True]


def test_a_stall_and_a_loop_reach_a_person_and_the_proxys_calls_count_once(host):
    with Receiver() as alerts:
        host.sandbox.expose(alerts.port)
        host.add_server("stub", [sys.executable, "-m", "unhang", "stub"], 60)
        channel = f'[[alerts.channels]]\ntype = "notifly"\nurl = "{alerts.url}"\ntoken = "{alerts.token}"'
        options = install(host, f'[hooks]\nstall = "2s"\n{channel}')
        if host.name == "gemini-cli":
            host.inactivity_timeout(100)

        def told(words):
            return [alert.title for alert in alerts.received if words in alert.message]

        with host.session(*options) as model:
            model.call("echo", text="hello")
            release = host.project / "release"
            os.mkfifo(release)
            threading.Thread(
                target=lambda: (
                    eventually(lambda: told("`cat release` is in flight: blocked"), 90),
                    release.write_text("go"),
                ),
                daemon=True,
            ).start()
            model.shell("cat release", 100)
            heard = [model.shell(command) for command in ["echo a", "echo b"] * 2]
            assert "looks like a loop" in heard[-1]
            assert eventually(lambda: told("repeats itself"), 90) == [f"Agent {host.name} is in a loop"]
    assert told("cat release")[0].startswith(f"Agent {host.name} has stalled in tool")
    assert sum("echo" in call["tool"] for call in host.json_lines("calls")) == 1
