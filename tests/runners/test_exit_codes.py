"""Real programs against servers that count what they did."""

import os
import shlex
import socket
import socketserver
import struct
import subprocess
import threading
from pathlib import Path

import pytest

from tests.support import postgres
from tests.support.cli import python, unhang
from tests.support.tools import need
from tests.support.waiting import eventually
from unhang.core.exit_codes import judge_exit

CURL = "curl -q -sS --noproxy '*' -d pay"
WGET = "wget --no-config --no-proxy -q -O - -t 1 --post-data pay"
ANSWERS = {
    "/close": b"",
    "/half": b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\npa",
    "/conflict": b"HTTP/1.1 409 Conflict\r\nContent-Length: 9\r\n\r\ntimed out",
}
SSH_SERVER = """
    import asyncio, asyncssh

    class Open(asyncssh.SSHServer):
        def begin_auth(self, user):
            return False

    def run(process):
        print(process.command, flush=True)
        process.exit(1) if process.command == "fail" else process.get_extra_info("connection").abort()

    async def main():
        keys = [asyncssh.generate_private_key("ssh-ed25519")]
        server = await asyncssh.create_server(Open, "127.0.0.1", 0, server_host_keys=keys, process_factory=run)
        print(server.sockets[0].getsockname()[1], flush=True)
        await asyncio.Event().wait()

    asyncio.run(main())
"""


class Bank(socketserver.BaseRequestHandler):
    """Takes the payment, and then ends the request as its path says."""

    def handle(self):
        request = b""
        while not request.endswith(b"\r\n\r\npay") and (chunk := self.request.recv(4096)):
            request += chunk
        path = request.split()[1].decode()
        self.server.payments.append(path)
        if path in ANSWERS:
            self.request.sendall(ANSWERS[path])
        elif path == "/reset":
            self.request.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.request.close()
        else:
            if path == "/die":
                self.server.socket.shutdown(socket.SHUT_RDWR)
            self.request.recv(1)


@pytest.fixture
def bank():
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Bank) as server:
        server.payments, server.url = [], f"http://127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def twice(guard, command):
    first, repeat = (guard.shell(command, budget=60) for _ in range(2))
    return first.value.returncode, first.reason or first.status, repeat.reason or repeat.status


@pytest.mark.parametrize(
    ("line", "code", "reason"),
    [
        (f"{CURL} -m 1 URL/hang", 28, "tool_timeout"),
        (f"{CURL} URL/close", 52, "connection_lost"),
        (f"{CURL} URL/reset", 56, "connection_lost"),
        (f"{CURL} URL/half", 18, "connection_lost"),
        (f"{CURL} -m 1 --retry 1 URL/die", 7, "connection_lost"),
        (f"cd / && A=1 env {CURL} URL/close > /dev/null 2>&1 && echo paid", 52, "connection_lost"),
        (f"timeout 1 {CURL} URL/hang", 124, "tool_timeout"),
        (f"{WGET} -T 1 URL/hang", 4, "connection_lost"),
        (f"{WGET} URL/reset", 4, "connection_lost"),
    ],
)
def test_a_client_that_got_no_answer_pays_once(guard, bank, line, code, reason):
    need("wget" if "wget" in line else "curl")
    assert twice(guard, line.replace("URL", bank.url)) == (code, reason, "unsafe_repeat")
    assert len(eventually(lambda: bank.payments)) == 1


@pytest.mark.parametrize(
    ("line", "code"),
    [
        (f"{CURL} http://127.0.0.1:CLOSED", 7),
        (f"{CURL} --fail-with-body URL/conflict", 22),
        (f"{WGET} URL/conflict", 8),
        (f"{CURL} URL/conflict; exit 28", 28),
        ("timeout 60 sh -c 'echo Connection timed out; exit 1'", 1),
        ("echo 'curl: (28) Operation timed out' >&2; exit 28", 28),
    ],
)
def test_an_ordinary_failure_runs_again_at_once(guard, bank, line, code):
    need("wget" if "wget" in line else "curl")
    line = line.replace("URL", bank.url).replace("CLOSED", str(postgres.free_port()))
    assert twice(guard, line) == (code, "failed", "failed")


def test_the_model_gets_the_reason_and_a_read_may_be_repeated(guard, bank):
    command = [need("curl"), *shlex.split(CURL)[1:], f"{bank.url}/close"]
    outcomes = [guard.shell(command, budget=60, effect="read") for _ in range(2)]
    assert [(each.status, each.safe_to_retry) for each in outcomes] == [("unknown", True)] * 2
    assert "curl exited with code 52" in outcomes[0].for_model()


def test_run_judges_in_the_same_way(bank):
    need("curl")
    paths = ("close", "close", "conflict", "conflict")
    runs = [unhang("run", "--budget", 60, *shlex.split(CURL), "-f", f"{bank.url}/{path}", input="") for path in paths]
    assert [each.returncode for each in runs] == [124, 125, 22, 22]
    assert "may have been carried out" in runs[0].stderr
    assert bank.payments == ["/close", "/conflict", "/conflict"]


def test_psql(guard):
    server = postgres.shared_server()
    url = server.new_database()
    postgres.execute(url, "CREATE TABLE payments (id int CHECK (id > 0))")
    psql = f"LD_LIBRARY_PATH={need('postgres/libraries')} {need('postgres/bin/psql')} -X {url}"
    lost = f"{psql} -c 'INSERT INTO payments VALUES (1)' -c 'SELECT pg_terminate_backend(pg_backend_pid())'"
    assert twice(guard, lost) == (2, "connection_lost", "unsafe_repeat")
    assert twice(guard, f"{psql} -c 'INSERT INTO payments VALUES (0)'") == (1, "failed", "failed")
    assert postgres.execute(url, "SELECT id FROM payments") == [(1,)]


def test_ssh(guard):
    options = ["StrictHostKeyChecking=no", "UserKnownHostsFile=/dev/null", "PubkeyAuthentication=no", "BatchMode=yes"]
    ssh = [need("ssh"), "-F", os.devnull, *(f"-o{each}" for each in options), "127.0.0.1", "-p"]
    with subprocess.Popen([need("clients/bin/python"), *python(SSH_SERVER)[1:]], stdout=subprocess.PIPE) as server:
        try:
            ssh.append(server.stdout.readline().decode().strip())
            assert twice(guard, [*ssh, "deploy"]) == (255, "connection_lost", "unsafe_repeat")
            assert twice(guard, [*ssh, "fail"]) == (1, "failed", "failed")
        finally:
            server.kill()
        assert server.stdout.read().split() == [b"deploy", b"fail", b"fail"]


def test_rsync(guard):
    Path("file").touch()
    assert twice(guard, [need("rsync"), "-e", "sh -c 'read line; exit'", "--timeout=1", "file", "far:"])[1:] in (
        ("tool_timeout", "unsafe_repeat"),
        ("connection_lost", "unsafe_repeat"),
    )
    assert twice(guard, ["rsync", "no-such-file", "copy"]) == (23, "failed", "failed")


@pytest.mark.parametrize(
    ("command", "code", "in_doubt"),
    [
        ("cat body | sudo /usr/bin/curl -d @- x", 28, True),
        (["bash", "-lc", "make; curl x"], 56, True),
        ([r"C:\Windows\System32\CURL.EXE", "x"], 28, True),
        ("timeout 5 sh -c 'while true; do pay; done'", 124, True),
        ("psql <<EOF\nCOMMIT;\nEOF", 2, True),
        ("psql -f schema.sql; pytest", 2, False),
        ("curl x || ./fallback", 28, False),
        ("curl x | ./check", 28, False),
        ("grep curl notes", 28, False),
        ("pytest --timeout 5", 124, False),
        ("curl --retry 0 x", 7, False),
        ("curl x", 0, False),
        ("app", 0xC000_0005, True),
        ("app", 0xE043_4352, True),
        ("app", 0xFFFF_FFFF, False),
        ("git", 129, False),
    ],
)
def test_only_a_command_whose_code_can_be_the_lines_counts(command, code, in_doubt):
    assert bool(judge_exit(command, code)) is in_doubt
