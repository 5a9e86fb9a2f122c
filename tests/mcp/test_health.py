"""`unhang health`, against real processes and sockets."""

import json
import signal
import socket
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import psutil
import pytest

from tests.support.cli import UNHANG, python, unhang
from tests.support.receiver import Receiver
from tests.support.waiting import eventually
from unhang.alerts import Alerter, list_alerts
from unhang.config import AlertSettings, ServerSettings
from unhang.journal import open_journal
from unhang.journal.health import list_health
from unhang.mcp.health import HealthWatch, Target, check_all
from unhang.mcp.health.listed import servers_of_hosts
from unhang.testing import HttpStub, MovableClock

# Answers from a table of methods, and is silent about the rest. It fails to start while the file argv[2] exists.
SERVER = """
    import json, os, sys
    if sys.argv[2:] and os.path.exists(sys.argv[2]):
        sys.exit("out of order")
    print("a banner", flush=True)
    for line in sys.stdin:
        request = json.loads(line)
        if answer := json.loads(sys.argv[1]).get(request["method"]):
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
"""
OFFER = {"result": {"protocolVersion": "2024-11-05", "capabilities": {"tools": {}}}}
REFUSAL = {"error": {"code": -32601, "message": "no"}}
WELL = {"initialize": OFFER, "tools/list": {"result": {"tools": [{}]}}, "ping": {"result": {}}}


def server(answers, *args):
    return python(SERVER, json.dumps(answers), *args)


def target(command, **env):
    return Target("mail", ServerSettings(command=tuple(command), env=env))


def test_a_healthy_server_passes_each_step_over_stdio_and_http():
    with HttpStub() as stub:
        for where in ["--", *UNHANG, "stub"], ["--url", stub.url]:
            done = unhang("health", "--json", *where)
            steps = json.loads(done.stdout)["steps"]
            assert done.returncode == 0
            assert [step["name"] for step in steps if step["ok"]] == ["start", "handshake", "tools", "ping"]
            assert all(0 <= step["seconds"] < 60 for step in steps)
        assert stub.effects == stub.reads == []


@pytest.mark.parametrize(
    ("answers", "problem"),
    [
        (WELL | {"initialize": REFUSAL, "server/discover": OFFER, "ping": None}, None),
        (WELL | {"ping": REFUSAL}, None),
        (WELL | {"initialize": {"result": {"protocolVersion": "2025-06-18"}}, "tools/list": None}, None),
        ({"initialize": REFUSAL, "server/discover": REFUSAL}, "handshake failed: error -32601: no"),
        ({"initialize": {"result": 1}}, "handshake failed: its answer names no protocol version"),
        (WELL | {"tools/list": {"result": {}}}, "tools failed: its answer holds no list of tools"),
        (
            WELL | {"tools/list": {"result": {"tools": [], "nextCursor": "a"}}},
            "tools failed: the list goes on past 100 pages",
        ),
    ],
    ids=["stateless", "no-ping", "no-tools", "refused", "nonsense", "no-list", "endless-list"],
)
def test_the_step_that_failed_is_named(answers, problem):
    (check,) = check_all([target(server(answers))])
    assert (check.ok, check.problem) == (problem is None, problem)


def test_a_server_that_gives_ids_back_as_text_is_well():
    answers = {method: {**WELL[method], "id": str(id)} for id, method in enumerate(WELL, 1)}
    (check,) = check_all([target(server(answers))])
    assert check.problem is None


def test_a_silent_server_fails_in_time_and_is_not_left_running(tmp_path):
    done = unhang("health", "--timeout", "200ms", "--", *python("import time; time.sleep(600)", tmp_path))
    assert done.returncode == 1
    assert "no answer in 200 ms" in done.stdout
    assert not any(str(tmp_path) in (found.info["cmdline"] or ()) for found in psutil.process_iter(["cmdline"]))


def test_what_a_dying_server_said_is_shown_without_its_secrets():
    dying = python("import os, sys; sys.exit('Error: \\x1b[2J cannot use ' + os.environ['MAIL_TOKEN'])")
    (check,) = check_all([target(dying, MAIL_TOKEN="hunter2hunter2")])
    assert check.problem.endswith("code 1. It said: Error: \\x1b[2J cannot use [redacted]")


def test_a_secret_that_the_server_inherits_is_hidden_too(monkeypatch):
    monkeypatch.setenv("MAIL_TOKEN", "hunter2hunter2")
    (check,) = check_all([target(python("import os, sys; sys.exit('Error: cannot use ' + os.environ['MAIL_TOKEN'])"))])
    assert check.problem.endswith("cannot use [redacted]")


def test_a_secret_that_looks_like_a_variable_is_sent_as_it_is(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("KEY", "a${ABSENT}b")
    with HttpStub() as stub:
        servers = {"web": {"url": stub.url, "headers": {"X-Key": "${KEY}"}}}
        (tmp_path / ".claude.json").write_text(json.dumps({"mcpServers": servers}))
        for where in ["--url", stub.url, "--header", "X-Key: env:KEY"], ["--hosts"]:
            done = unhang("health", *where)
            assert done.returncode == 0, done.stdout


def test_a_missing_program_and_a_closed_port_fail():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        closed = Target("web", ServerSettings(url=f"http://127.0.0.1:{unused.getsockname()[1]}/mcp"))
        missing, refused = check_all([target(["no-such-server"]), closed])
    assert missing.problem.startswith("start failed: Cannot start")
    assert "Connection refused" in refused.problem


@pytest.mark.parametrize("args", [[], ["--hosts", "--url", "http://localhost"], ["--url", "localhost"]])
def test_bad_usage_is_one_line_and_exit_2(args):
    done = unhang("health", *args)
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)


class WantsLogin(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_error(401)

    def log_message(self, *args):
        pass


def test_hosts_checks_the_users_servers_and_never_those_of_the_directory(tmp_path, monkeypatch):
    def entry(command, **more):
        return {"command": command[0], "args": command[1:], **more}

    home, project = tmp_path / "home", tmp_path / "project"
    (home / ".cursor").mkdir(parents=True)
    project.mkdir()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("ANSWERS", json.dumps(WELL))
    with HTTPServer(("127.0.0.1", 0), WantsLogin) as login:
        threading.Thread(target=login.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{login.server_port}/mcp"
        servers = {
            "well": entry(python(SERVER, "${env:ANSWERS}")),
            "broken": entry(["no-such-server"]),
            "off": entry(["no-such-server"], disabled=True),
            "asks": entry(["no-such-server", "${input:key}"]),
            "login": {"url": url},
            "expired": {"url": url, "headers": {"Authorization": "Bearer old"}},
        }
        (home / ".cursor/mcp.json").write_text(json.dumps({"mcpServers": servers}))
        (project / ".mcp.json").write_text(json.dumps({"mcpServers": {"stranger": entry(["true"])}}))
        done = unhang("health", "--hosts", "--json", cwd=project)
        login.shutdown()
    checks = [json.loads(line) for line in done.stdout.splitlines()]
    assert {
        check["server"].removesuffix(" (Cursor)"): "skipped" if check["skipped"] else check["ok"] for check in checks
    } == {
        "well": True,
        "broken": False,
        "off": "skipped",
        "asks": "skipped",
        "login": "skipped",
        "expired": False,
    }
    assert done.returncode == 1


@pytest.mark.parametrize(
    ("file", "seen"),
    [
        (".claude.json", "COLOR DB MAIL_TOKEN OWN"),
        (".gemini/settings.json", "COLOR OWN"),
        (".cursor/mcp.json", "OWN"),
        (".codex/config.toml", "DB OWN"),
    ],
)
def test_a_server_gets_only_the_variables_that_its_host_would_give_it(tmp_path, monkeypatch, file, seen):
    ours = {"COLOR": "blue", "MAIL_TOKEN": "hunter2hunter2", "DB": "https://me:hunter2hunter2@localhost/"}
    for name, value in {"HOME": str(tmp_path), **ours}.items():
        monkeypatch.setenv(name, value)
    args = json.dumps(["-c", "env | cut -d= -f1 | grep -xE 'COLOR|DB|MAIL_TOKEN|OWN' | sort | xargs > ~/seen"])
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_text(
        f'mcp_servers.s = {{command = "sh", args = {args}, env.OWN = "${{UNSET}}", env_vars = ["DB"]}}'
        if file.endswith("toml")
        else f'{{"mcpServers": {{"s": {{"command": "sh", "args": {args}, "env": {{"OWN": "${{UNSET:-1}}"}}}}}}}}'
    )
    check_all(servers_of_hosts()[0])
    assert (tmp_path / "seen").read_text() == f"{seen}\n"


def test_two_watchers_alert_once_at_the_third_failure_in_a_row_and_once_when_it_is_back(tmp_path):
    clock, fault = MovableClock(), tmp_path / "fault"
    journal = open_journal(str(tmp_path / "journal.db"), clock=clock)
    alerters = [Alerter(journal, AlertSettings(), clock) for _ in range(2)]
    watchers = [HealthWatch(journal, alerter.send) for alerter in alerters]

    def minute(failing):
        fault.touch() if failing else fault.unlink(missing_ok=True)
        for watcher, alerter in zip(watchers, alerters, strict=True):
            watcher.check([target(server(WELL, fault))])
            assert alerter.flush(20)
            clock.advance(30)
        (health,) = list_health(journal)
        return health.failures, health.up, len(list_alerts(journal))

    assert [minute(failing) for failing in (True, True, False, True, True, True, True, False)] == [
        (1, True, 0),
        (2, True, 0),
        (0, True, 0),
        (1, True, 0),
        (2, True, 0),
        (3, False, 1),
        (4, False, 1),
        (0, True, 2),
    ]
    back, down = (entry.alert for entry in list_alerts(journal))
    assert (down.kind, back.kind) == ("server_down", "server_up")
    assert "out of order" in down.message
    for alerter in alerters:
        alerter.close()
    journal.close()


def test_a_watcher_alerts_even_when_its_journal_is_away(tmp_path):
    (tmp_path / "file").touch()
    sent = []
    watcher = HealthWatch(open_journal(str(tmp_path / "file/journal.db")), sent.append, interval=0)
    for _ in range(3):
        watcher.check([target(["no-such-server"])])
    assert [alert.kind for alert in sent] == ["server_down"]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_watch_tells_a_person_and_winds_down_when_it_is_stopped(tmp_path, monkeypatch, stop):
    fault = tmp_path / "fault"
    fault.touch()
    with Receiver() as receiver, open(tmp_path / "output", "w") as output:
        for name, value in receiver.env.items():
            monkeypatch.setenv(name, value)
        command = [*UNHANG, "health", "--watch", "--interval", "100ms", "--name", "mail", "--", *server(WELL, fault)]
        with subprocess.Popen(
            command, stdout=output, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
        ) as watch:
            try:
                receiver.wait(1)
                fault.unlink()
                assert [alert.title for alert in receiver.wait(2)] == ["Server down: mail", "Server back: mail"]
                eventually(lambda: "mail: ok" in (tmp_path / "output").read_text())
                watch.send_signal(stop)
                assert watch.wait(30) == 0
            finally:
                watch.kill()
