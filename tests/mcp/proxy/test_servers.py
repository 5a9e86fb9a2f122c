"""A server that dies or sticks is replaced, and none outlives the proxy."""

import contextlib
import os
import shlex
import signal
import threading
import time
from types import SimpleNamespace

import psutil
import pytest

from tests.mcp.proxy.stage import TIME_FOR_A_PROBE, text, verdict, with_limit, words
from tests.support.cli import python
from tests.support.receiver import Receiver
from tests.support.waiting import eventually
from unhang.mcp import wire
from unhang.mcp.results import STATE_LOST, Health
from unhang.mcp.stdio import StdioUpstream

SOON_STUCK = with_limit("proxy.link", "STUCK_AFTER", (0.6, 0.6))


def is_gone(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True


def test_a_server_that_dies_mid_call_is_restarted_and_initialised_and_no_write_is_replayed(stage):
    with Receiver() as receiver:
        host, server = stage.start("--name", "mail", env=receiver.env, capabilities={"roots": {}})
        host.ask("resources/subscribe", {"uri": "file:///a"})
        server.reply(server.expect("resources/subscribe"), {})
        host.read()
        stage.call()
        server.expect("tools/call")
        server.crash()
        reply = host.read()
        assert verdict(reply) == ("unknown", "connection_lost")
        assert Health.GONE in words(reply)
        assert receiver.wait(1)[0].title.endswith("mail is down")

        stage.call(arguments={"to": "bob"})
        server = stage.accept()
        assert server.greet()["params"]["capabilities"] == {"roots": {}}
        assert server.expect("resources/subscribe")["params"] == {"uri": "file:///a"}
        call = server.expect("tools/call")
        assert call["params"]["arguments"] == {"to": "bob"}
        server.reply(call, text("sent"))
        assert words(host.read()) == f"sent {STATE_LOST}"
        assert receiver.wait(2)[1].title.endswith("mail is back")

    stage.call()
    assert verdict(host.read()) == ("refused", "unsafe_repeat")
    stage.call("look")
    server.reply(server.expect("tools/call"), text("seen"))
    assert words(host.read()) == "seen"


def test_a_crash_on_a_cancel_leaves_the_other_call_unknown(stage):
    host, server = stage.start()
    cancelled, other = stage.call("look"), stage.call()
    server.expect("tools/call")
    server.expect("tools/call")
    host.send(method="notifications/cancelled", params={"requestId": cancelled})
    server.expect("notifications/cancelled")
    server.crash()
    reply = host.read()
    assert (reply["id"], verdict(reply)) == (other, ("unknown", "connection_lost"))
    stage.accept().greet()
    stage.assert_quiet()


def test_an_answer_meant_for_the_dead_server_never_reaches_the_next(stage):
    host, server = stage.start()
    server.ask("elicitation/create", {"message": "Delete the draft?"}, id=0)
    old = host.read()
    server.crash()
    assert host.read()["params"]["requestId"] == old["id"]
    server = stage.accept()
    server.greet()
    server.ask("elicitation/create", {"message": "Delete everything?"}, id=0)
    new = host.read()
    host.reply(old, {"action": "accept"})
    host.reply(new, {"action": "decline"})
    assert server.read() == {"jsonrpc": "2.0", "id": 0, "result": {"action": "decline"}}


def test_a_busy_server_that_misses_its_probes_is_not_restarted_under_a_call(stage):
    host, server = stage.start("--budget", 1.5, program=SOON_STUCK)
    call, _ = stage.hang()
    assert [server.read()["method"] for _ in range(2)] == ["ping", "tools/list"]
    time.sleep(0.6)  # By now it counts as stuck.
    server.reply(call, text("sent"))
    stage.settled(lambda record: record.late)
    stage.call()
    assert words(host.read()).startswith("sent")
    assert not is_gone(server.pid)


def test_a_stuck_server_is_restarted_once_the_grace_is_over(stage):
    _, server = stage.start("--budget", 1, config="[defaults]\ngrace = 0.5", program=SOON_STUCK)
    assert Health.SILENT in words(stage.hang()[1])
    stage.accept().greet()
    assert is_gone(server.pid)
    stage.assert_quiet()


def test_the_alert_for_a_hanging_tool_says_that_the_server_still_answers(stage):
    with Receiver() as receiver:
        _, server = stage.start("--budget", TIME_FOR_A_PROBE, env=receiver.env, config="[alerts]\nthreshold = 1")
        stage.call()
        server.expect("tools/call")
        server.reply(server.expect("ping"), {})
        assert Health.ANSWERS in receiver.wait(1)[0].message


def test_a_server_that_cannot_get_going_gives_errors_that_say_how_it_ended(stage):
    host = stage.launch(command=python("import sys; sys.stdin.readline(); sys.exit(3)"))
    for _ in range(2):
        host.ask("initialize")
        error = host.read()["error"]
        assert (error["code"], "exited with code 3" in error["message"]) == (wire.UPSTREAM_FAILED, True)


def test_a_reply_with_no_line_end_just_before_the_exit_is_not_lost(stage):
    program = """
        import sys
        sys.stdin.readline()
        print('{"jsonrpc": "2.0", "id": 1, "result": {}}', end="")
    """
    host = stage.launch(command=python(program))
    host.ask("ping")
    assert host.read()["result"] == {}


def test_a_request_for_a_server_that_has_just_ended_is_told_how_it_ended():
    failures, lost = [], threading.Event()
    events = SimpleNamespace(on_failure=failures.append, on_lost=lambda _: lost.set())
    with contextlib.closing(StdioUpstream(["sh", "-c", "exit 3"], events, os.environ, print)) as upstream:
        upstream.start()
        assert lost.wait(30)
        upstream.send(wire.request(1, "ping"))
    assert [failure.detail for failure in failures] == ["the server exited with code 3"]


def test_the_first_call_after_a_restart_tells_of_it_even_if_it_hangs(stage):
    _, server = stage.start("--budget", 2)
    server.crash()
    stage.accept().greet()
    assert STATE_LOST in words(stage.hang()[1])


@pytest.mark.parametrize("how", ["stdin", signal.SIGTERM, signal.SIGKILL])
def test_no_server_outlives_the_proxy_even_a_stubborn_one_behind_a_launcher(stage, how):
    stubborn = python("""
        import json, os, signal, time
        os.setsid()
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        print(json.dumps({"jsonrpc": "2.0", "method": "up", "params": [os.getpid(), os.getppid()]}), flush=True)
        time.sleep(100)
    """)
    impatient = with_limit("stdio", "EXIT_PATIENCE", 0.1)
    pids = stage.launch(command=["sh", "-c", f"{shlex.join(stubborn)}; true"], program=impatient).read()["params"]
    if how == "stdin":
        stage.process.stdin.close()
    else:
        stage.process.send_signal(how)
    assert stage.process.wait(30) == (-signal.SIGKILL if how == signal.SIGKILL else 0)
    eventually(lambda: all(map(is_gone, pids)))
