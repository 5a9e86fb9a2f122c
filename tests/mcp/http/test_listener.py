"""`unhang proxy --listen`, as its own process, in front of the stub."""

import asyncio
import contextlib
import json
import os
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest

from tests.mcp.http.running import listening
from tests.support.cli import UNHANG, json_lines, python, unhang
from tests.support.waiting import eventually
from unhang import UnhangError
from unhang.mcp import wire
from unhang.mcp.http.app import App
from unhang.mcp.http.mirror import Mirror
from unhang.mcp.http.streams import MAX_QUEUED, Stream
from unhang.testing import StdioStub

ACCEPT = {"Accept": "application/json, text/event-stream", "Content-Type": "application/json"}
HELLO = wire.request(0, "initialize", {"protocolVersion": "2025-03-26", "capabilities": {}, "clientInfo": {}})
PING = wire.request(1, "ping")


def call(tool, id=1, meta=None, **arguments):
    return wire.request(id, "tools/call", {"name": tool, "arguments": arguments, "_meta": meta or {}})


def stateless(name="host", **more):
    return {wire.VERSION_KEY: "2026-07-28", wire.CAPABILITIES_KEY: {}, wire.CLIENT_KEY: {"name": name}, **more}


def messages_in(response):
    if response.headers.get("Content-Type") == "application/json":
        return [response.json()]
    return [json.loads(line[5:]) for line in response.text.splitlines() if line.startswith("data:")]


class Host:
    def __init__(self, url, **headers):
        self.url, self.headers = url, ACCEPT | headers

    def options(self, message):
        return {"content": message.raw, "headers": self.headers | (Mirror().headers(message) if message.modern else {})}

    def post(self, message):
        return HTTP.post(self.url, **self.options(message))

    def result(self, message):
        return messages_in(self.post(message))[-1]["result"]

    def join(self):
        self.headers["Mcp-Session-Id"] = self.post(HELLO).headers["Mcp-Session-Id"]
        assert self.post(wire.notification("notifications/initialized")).status_code == 202
        return self

    @contextlib.contextmanager
    def calling(self, message):
        """Sends a request, and hangs up at the end of the block."""
        url, headers = httpx.URL(self.url), self.options(message)["headers"]
        head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        with socket.create_connection((url.host, url.port)) as connection:
            start = f"POST /mcp HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(message.raw)}\r\n{head}\r\n"
            connection.sendall(start.encode() + message.raw)
            yield


HTTP = httpx.Client(timeout=60, trust_env=False, limits=httpx.Limits(max_keepalive_connections=0))


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    home = tmp_path_factory.mktemp("listener")
    env = {"PATH": os.environ["PATH"], "XDG_STATE_HOME": str(home), "XDG_CONFIG_HOME": str(home)}
    with StdioStub() as stub, listening("--", stub.command, *stub.args, env=env) as proxy:
        proxy.stub, proxy.env = stub, env
        yield proxy


def count(entries, text):
    return sum(entry["arguments"].get("text") == text for entry in entries)


def with_limits(**limits):
    """The command line, with other values for the listener's limits."""
    return python(f"""
        import unhang.cli
        from unhang.mcp import wire
        from unhang.mcp.http import app, serving
        for name, value in {limits}.items():
            setattr(next(module for module in (app, serving, wire) if hasattr(module, name)), name, value)
        unhang.cli.main()
    """)


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "http://evil.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://localhost.evil.example"}, 403),
        ({"Host": "evil.example"}, 403),
        ({"Content-Type": "text/plain"}, 415),
        ({"Origin": "http://localhost:6274"}, 400),
        ({"Mcp-Session-Id": "guessed"}, 404),
    ],
)
def test_only_local_hosts_with_a_session_are_served(shared, headers, status):
    assert Host(shared.url, **headers).post(PING).status_code == status


async def test_off_loopback_any_name_is_served_but_only_with_the_token_and_never_to_a_web_page():
    transport = httpx.ASGITransport(App(open_session=None, token="s3cret", local=False))
    token = {"Authorization": "Bearer s3cret"}
    async with httpx.AsyncClient(transport=transport) as client:
        for headers, status in ({}, 401), (token | {"Origin": "http://proxy.example"}, 403), (token, 405):
            assert (await client.get("http://proxy.example/mcp", headers=headers)).status_code == status


def test_connections_past_the_limit_are_refused_until_some_close():
    with listening("--", "true", program=with_limits(MAX_CONNECTIONS=2)) as proxy:
        with socket.create_connection(("127.0.0.1", httpx.URL(proxy.url).port)):
            eventually(lambda: HTTP.get(proxy.url).status_code == 503)
        eventually(lambda: HTTP.get(proxy.url).status_code == 405)


def test_it_listens_on_loopback_only(shared):
    sockets = psutil.Process(shared.pid).net_connections()
    assert [found.laddr.ip for found in sockets if found.status == psutil.CONN_LISTEN] == ["127.0.0.1"]


def test_a_token_is_checked_and_kept_from_the_server():
    with listening("--", *UNHANG, "stub", env=os.environ | {"UNHANG_TOKEN": "s3cret"}) as proxy:
        assert Host(proxy.url).post(HELLO).status_code == 401
        assert Host(proxy.url, Authorization="Bearer s3cre").post(HELLO).status_code == 401
        assert Host(proxy.url, Authorization="bearer s3cret").join().result(PING) == {}
        servers = [child for child in psutil.Process(proxy.pid).children() if "stub" in child.cmdline()]
        assert ["UNHANG_TOKEN" in server.environ() for server in servers] == [False]
    assert proxy.returncode == 0
    assert not servers[0].is_running()


@pytest.mark.parametrize(("address", "problem"), [("0.0.0.0:0", "UNHANG_TOKEN"), ("70000", "HOST:PORT")])
def test_an_open_or_malformed_address_is_refused(address, problem):
    done = unhang("proxy", "--listen", address, "--", "true")
    assert (done.returncode, problem in done.stderr) == (2, True)


def test_a_port_in_use_and_a_missing_extra_name_their_remedy(shared):
    assert "another address" in unhang("proxy", "--listen", httpx.URL(shared.url).port, "--", "true").stderr
    without_web = python("import sys, unhang.cli; sys.modules['uvicorn'] = None; unhang.cli.main()")
    with pytest.raises(AssertionError, match=r'pip install "\.\[web\]"'), listening("--", "true", program=without_web):
        pass


def test_hosts_with_the_same_ids_get_their_own_server_and_answers(shared):
    first, second = Host(shared.url).join(), Host(shared.url).join()
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(first.result, call("late", text="apart"))
        eventually(lambda: count(shared.stub.effects, "apart"))
        second.post(wire.cancellation(1, "not mine"))
        assert second.result(call("release"))["content"][0]["text"] == "released"
        assert messages_in(first.post(PING))[0]["error"]["code"] == wire.INVALID_REQUEST  # its id is in use
        assert not waiting.done()
        first.result(call("release", id=2))
        assert waiting.result()["structuredContent"] == {"done": "apart"}
    assert HTTP.delete(shared.url, headers=first.headers).status_code == 200
    assert (first.post(PING).status_code, second.post(PING).status_code) == (404, 200)


def test_a_call_whose_session_ends_still_gets_a_reply(shared):
    host = Host(shared.url).join()
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(host.post, call("silent_read", id="open", text="ended"))
        eventually(lambda: count(shared.stub.reads, "ended"))
        HTTP.delete(shared.url, headers=host.headers)
        assert [reply["id"] for reply in messages_in(waiting.result())] == ["open"]


def test_a_batch_gets_every_reply(shared):
    batch = [PING.body, wire.notification("notifications/other").body, call("echo", id="b").body]
    response = HTTP.post(
        shared.url, json=batch, headers=Host(shared.url).join().headers | {"Accept": "application/json"}
    )
    assert [reply["id"] for reply in response.json()] == [1, "b"]


def test_a_dropped_legacy_stream_is_no_cancel_and_its_result_goes_only_to_that_hosts_repeat(shared):
    host, other = Host(shared.url).join(), Host(shared.url).join()
    with host.calling(call("late", text="dropped")):
        eventually(lambda: count(shared.stub.effects, "dropped"))
    eventually(lambda: json_lines("calls", "--status", "unknown", "--tool", "late", env=shared.env))
    host.result(call("release", id=2))
    assert other.result(call("late", text="dropped"))["_meta"]["unhang/outcome"]["reason"] == "unsafe_repeat"
    assert host.result(call("late", id=3, text="dropped"))["structuredContent"]["done"] == "dropped"
    assert (count(shared.stub.effects, "dropped"), count(shared.stub.cancels, "dropped")) == (1, 0)


def test_a_dropped_stateless_stream_is_a_cancel(shared):
    with Host(shared.url).calling(call("silent_read", meta=stateless(), text="cancelled")):
        eventually(lambda: count(shared.stub.reads, "cancelled"))
    eventually(lambda: count(shared.stub.cancels, "cancelled"))


@pytest.mark.parametrize("header", ["Authorization", "X-Forwarded-For", "X-Forwarded-User"])
def test_two_users_of_one_stateless_program_are_two_hosts(shared, header):
    ann, bob = (Host(shared.url, **{header: value}) for value in ("192.0.2.1", "192.0.2.2"))
    request = call("fail", meta=stateless(), text=f"{header} timed out")
    ann.result(request)
    assert "another run" in bob.result(request)["content"][0]["text"]
    told = ann.result(request)["content"][0]["text"]
    assert ("it repeats call" in told, "another run" in told) == (True, False)


def test_stateless_requests_with_the_same_id_and_token_get_their_own_progress(shared):
    def messages(steps):
        request = call("progress", id="same", meta=stateless(progressToken="same"), steps=steps, seconds=0.05)
        return messages_in(Host(shared.url).post(request))

    with ThreadPoolExecutor() as pool:
        for steps, (*notes, reply) in zip((3, 4), pool.map(messages, (3, 4)), strict=True):
            assert [(note["params"]["progressToken"], note["params"]["total"]) for note in notes] == [
                ("same", steps)
            ] * steps
            assert reply["id"] == "same"


def test_a_stateless_request_whose_headers_disagree_with_it_is_not_carried_out(shared):
    options = Host(shared.url).options(call("write", meta=stateless(), text="disguised"))
    response = HTTP.post(shared.url, content=options["content"], headers=options["headers"] | {"Mcp-Name": "echo"})
    assert (response.status_code, response.json()["error"]["code"]) == (400, -32020)
    assert count(shared.stub.effects, "disguised") == 0


def test_a_bad_huge_or_stalled_message_is_refused_and_the_session_lives_on():
    with listening("--", *UNHANG, "stub", program=with_limits(MAX_MESSAGE_BYTES=50_000, BODY_SECONDS=2)) as proxy:
        host = Host(proxy.url).join()
        for body, status in (b"{", 400), (b"[" * 5000, 413), (call("echo", text="x" * 60_000).raw, 413):
            assert HTTP.post(proxy.url, content=body, headers=host.headers).status_code == status
        with socket.create_connection(("127.0.0.1", httpx.URL(proxy.url).port), 30) as stalled:
            stalled.sendall(
                b"POST /mcp HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: 9\r\n\r\n"
            )
            assert b" 408 " in stalled.recv(100)
        assert host.result(PING) == {}


def test_a_full_table_drops_an_idle_host_and_never_one_with_a_stream_open():
    with listening("--", *UNHANG, "stub", program=with_limits(MAX_CLIENTS=1, EVICT_SECONDS=0)) as proxy:
        first = Host(proxy.url).join()
        with HTTP.stream("GET", proxy.url, headers=first.headers):
            assert Host(proxy.url).post(HELLO).status_code == 503
        eventually(lambda: Host(proxy.url).post(HELLO).status_code == 200)
        assert first.post(PING).status_code == 404


def names_of_children(pid):
    """Unlike asking each child, this does not raise when one exits meanwhile."""
    everyone = (process.info for process in psutil.process_iter(["name", "ppid"]))
    return " ".join(str(each["name"]) for each in everyone if each["ppid"] == pid)


def test_an_idle_session_ends_with_its_server():
    with listening("--", *UNHANG, "stub", program=with_limits(IDLE_SECONDS=0, SWEEP_SECONDS=0.05)) as proxy:
        assert Host(proxy.url).post(HELLO).status_code == 200
        eventually(lambda: "python" not in names_of_children(proxy.pid))


def test_a_host_that_does_not_read_loses_notifications_and_never_a_reply():
    stream, reply = Stream(), wire.response(1, {})
    for message in [wire.notification("note")] * (MAX_QUEUED + 5) + [reply]:
        stream.put(message)
    assert (len(stream.queue), stream.queue[-1]) == (MAX_QUEUED + 1, reply)


def test_a_few_large_notifications_fill_a_stream_too(monkeypatch):
    monkeypatch.setattr("unhang.mcp.http.streams.MAX_QUEUED_BYTES", 1500)
    stream = Stream()
    for _ in range(5):
        stream.put(wire.notification("note", {"text": "x" * 1000}))
    assert len(stream.queue) == 2


async def test_each_stateless_request_that_waits_for_a_server_is_told_that_it_cannot_start():
    both_wait = threading.Event()

    def cannot_start(deliver):
        both_wait.wait(20)
        raise UnhangError("Cannot start the server.")

    async def body():
        yield request.raw
        sent.append(True)
        if len(sent) == 2:
            asyncio.get_running_loop().call_later(0.05, both_wait.set)

    request, sent = wire.request(1, "tools/list", {"_meta": stateless()}), []
    headers = {"Content-Type": "application/json", **Mirror().headers(request)}
    async with httpx.AsyncClient(transport=httpx.ASGITransport(App(cannot_start, None, True))) as http:
        posts = [http.post("http://localhost/mcp", content=body(), headers=headers) for _ in range(2)]
        replies = await asyncio.gather(*posts)
    assert [(reply.status_code, reply.json()["error"]["message"]) for reply in replies] == [
        (502, "Cannot start the server.")
    ] * 2
