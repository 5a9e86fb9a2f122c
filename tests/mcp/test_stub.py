"""`unhang stub` on the wire. The official clients drive it in tests/mcp/session."""

import json
import socket
import subprocess

import httpx
import pytest
from mcp import Client, StdioServerParameters

from tests.support.cli import UNHANG, unhang
from tests.support.waiting import eventually
from unhang.mcp.stub.ledger import Ledger
from unhang.mcp.stub.server import MAX_OPEN_CALLS
from unhang.mcp.wire import MAX_MESSAGE_BYTES, SESSION_VERSIONS

STATELESS = {"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}}


def request(id, method, **params):
    return {"jsonrpc": "2.0", "id": id, "method": method, "params": params}


def call(id, tool, meta=None, **arguments):
    return request(id, "tools/call", name=tool, arguments=arguments, _meta=meta or {})


def cancel(id):
    return {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id}}


def stateless_headers(tool):
    return {"MCP-Protocol-Version": "2026-07-28", "Mcp-Method": "tools/call", "Mcp-Name": tool}


class Stdio:
    def __init__(self, process):
        self.process = process

    def send(self, *messages):
        for message in messages:
            self.process.stdin.write((message if isinstance(message, bytes) else json.dumps(message).encode()) + b"\n")
        self.process.stdin.flush()

    def read(self):
        return json.loads(self.process.stdout.readline())

    def ask(self, *messages):
        self.send(*messages)
        return self.read()


@pytest.fixture
def ledger(tmp_path):
    return Ledger(tmp_path / "ledger")


@pytest.fixture
def stdio(ledger):
    command = [*UNHANG, "stub", "--ledger", ledger.path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        yield Stdio(process)
        process.kill()


@pytest.fixture
def url(ledger):
    with subprocess.Popen([*UNHANG, "stub", "--http", "--ledger", ledger.path], stdout=subprocess.PIPE) as process:
        yield process.stdout.readline().decode().strip()
        process.kill()


@pytest.fixture
def http():
    with httpx.Client(trust_env=False, timeout=30) as client:
        yield client


def test_the_handshake_agrees_on_every_revision_that_has_one(stdio):
    for asked, agreed in [*zip(SESSION_VERSIONS, SESSION_VERSIONS, strict=True), ("1999-01-01", "2025-11-25")]:
        assert stdio.ask(request(0, "initialize", protocolVersion=asked))["result"]["protocolVersion"] == agreed


@pytest.mark.parametrize(("mode", "version"), [("auto", "2026-07-28"), ("legacy", "2025-11-25")])
@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_the_official_client_accepts_its_answers(request, transport, mode, version):
    child = StdioServerParameters(command=UNHANG[0], args=[*UNHANG[1:], "stub"])
    steps = []

    async def on_progress(done, total, message):
        steps.append(done)

    async with Client(child if transport == "stdio" else request.getfixturevalue("url"), mode=mode) as client:
        assert client.protocol_version == version
        tools = {tool.name: tool.annotations for tool in (await client.list_tools()).tools}
        assert [name for name, hints in tools.items() if hints.read_only_hint] == ["echo", "silent_read"]
        assert (await client.call_tool("late", {"text": "é", "seconds": 0})).structured_content == {"done": "é"}
        await client.call_tool("progress", {"steps": 3, "seconds": 0.01}, progress_callback=on_progress)
        assert (await client.call_tool("fail")).is_error
    assert steps == [1, 2, 3]


def test_a_silent_call_has_its_effect_and_holds_up_no_other(stdio, ledger):
    assert stdio.ask(call(1, "silent", text="a"), call(2, "silent_read"), call(3, "echo", text="b"))["id"] == 3
    assert ledger.effects == [{"event": "effect", "tool": "silent", "arguments": {"text": "a"}}]
    assert [entry["tool"] for entry in ledger.reads] == ["silent_read", "echo"]


def test_a_cancelled_call_is_noted_and_never_answered_while_a_released_one_is(stdio, ledger):
    stdio.send(call(1, "late", text="cancelled"), call("1", "late", text="released"), cancel(1), call(2, "release"))
    assert {stdio.read()["id"], stdio.read()["id"]} == {"1", 2}
    assert stdio.ask(request(3, "ping"))["id"] == 3
    assert [entry["arguments"] for entry in ledger.cancels] == [{"text": "cancelled"}]


def test_a_batch_gets_one_reply(stdio):
    replies = stdio.ask([call(1, "late", seconds=0), cancel(9), request(2, "ping")])
    assert sorted(reply["id"] for reply in replies) == [1, 2]


def test_a_crash_leaves_its_effect_and_no_answer(stdio, ledger):
    stdio.send(call(1, "crash"))
    assert stdio.process.stdout.read() == b""
    assert (stdio.process.wait(), len(ledger.effects)) == (1, 1)


def test_a_frozen_stub_answers_no_ping_but_still_ends_with_its_client(stdio):
    stdio.send(call(1, "freeze"), request(2, "ping"))
    assert stdio.process.communicate()[0] == b""
    assert stdio.process.returncode == 0


def test_bad_input_gets_an_error_and_the_session_lives_on(stdio, ledger):
    assert stdio.ask(b"not json")["error"]["code"] == -32700
    assert stdio.ask(b"[" * 100_000)["error"]["code"] == -32600
    assert stdio.ask(b"x" * (MAX_MESSAGE_BYTES + 9))["error"]["code"] == -32600
    assert stdio.ask(b"[]")["error"]["code"] == -32600
    assert stdio.ask(request(1, "no/such"))["error"]["code"] == -32601
    assert "There are: echo" in stdio.ask(call(2, "ecko"))["error"]["message"]
    assert "must be a number" in stdio.ask(call(3, "late", seconds="soon"))["result"]["content"][0]["text"]
    for id, too_much in enumerate([{"seconds": 86_401, "steps": 0}, {"seconds": 0, "steps": 86_401}], 10):
        assert "from 0 to 86400" in stdio.ask(call(id, "progress", **too_much))["result"]["content"][0]["text"]
    assert "It takes: text" in stdio.ask(call(4, "write", txet="a"))["result"]["content"][0]["text"]
    future = {"io.modelcontextprotocol/protocolVersion": "2099-01-01"}
    assert stdio.ask(call(5, "write", future))["error"]["data"]["supported"] == ["2026-07-28"]
    assert stdio.ask(b"\xef\xbb\xbf" + json.dumps(request(6, "ping")).encode() + b"\r")["result"] == {}
    assert ledger.effects == []


def test_open_calls_are_bounded(stdio):
    refusal = stdio.ask(*(call(id, "silent_read") for id in range(MAX_OPEN_CALLS + 1)))
    assert (refusal["id"], refusal["result"]["isError"]) == (MAX_OPEN_CALLS, True)


def test_hanging_up_mid_stream_cancels_a_stateless_call(url, http, ledger):
    stall = call(1, "stall", {**STATELESS, "progressToken": 7})
    with http.stream("POST", url, json=stall, headers=stateless_headers("stall")) as response:
        assert any('"progressToken":7' in line for line in response.iter_lines())
    assert eventually(lambda: ledger.cancels)[0]["tool"] == "stall"


def test_in_a_session_only_its_own_notification_cancels(url, http, ledger):
    ours, theirs = (
        {"Mcp-Session-Id": http.post(url, json=request(0, "initialize")).headers["Mcp-Session-Id"]} for _ in range(2)
    )
    with http.stream("POST", url, json=call(1, "stall"), headers=ours) as response:
        assert response.headers["Content-Type"] == "text/event-stream"
    assert http.post(url, json=cancel(1), headers=theirs).status_code == 202
    assert ledger.cancels == []
    http.post(url, json=cancel(1), headers=ours)
    assert len(ledger.cancels) == 1


def test_requests_that_break_the_rules_of_http_are_refused(url, http, ledger):
    def status(message, **headers):
        return http.post(url, json=message, headers=headers).status_code

    assert status(call(1, "write"), Origin="https://example.com") == 403
    assert status(call(1, "write"), Host="example.com") == 403
    assert status(call(1, "write"), **{"Mcp-Session-Id": "gone"}) == 404
    assert status(call(1, "write", STATELESS), **stateless_headers("echo")) == 400
    assert http.post(url, content=b"{").status_code == 400
    assert http.get(url).status_code == 405
    assert ledger.effects == []


def test_a_body_past_the_limit_is_refused_unread(url):
    with socket.create_connection(("127.0.0.1", httpx.URL(url).port), timeout=30) as connection:
        connection.sendall(b"POST /mcp HTTP/1.1\r\nContent-Length: %d\r\n\r\n" % (MAX_MESSAGE_BYTES + 1))
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


def test_a_busy_port_and_an_unwritable_ledger_get_one_line(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        busy = unhang("stub", "--http", taken.getsockname()[1])
    unwritable = unhang("stub", "--ledger", tmp_path / "missing" / "ledger")
    for done, remedy in [(busy, "another port"), (unwritable, "another file")]:
        assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
        assert remedy in done.stderr
