"""The client side of Streamable HTTP, against a server on a real socket whose every answer the test writes."""

import contextlib
import json
import queue
import socket
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.cli import python
from tests.support.waiting import eventually
from unhang.mcp import wire
from unhang.mcp.http import client as client_module
from unhang.mcp.http import upstream as upstream_module
from unhang.mcp.http.endpoint import Endpoint
from unhang.mcp.http.upstream import HttpUpstream

MODERN = {"_meta": {wire.VERSION_KEY: "2026-07-28", wire.CAPABILITIES_KEY: {}}}
CALL = wire.request(1, "tools/call", {"name": "write"})
MODERN_CALL = wire.request(1, "tools/call", {"name": "write", **MODERN})
DONE = wire.response(1, {"content": []})


class Arrival(BaseHTTPRequestHandler):
    """A request, held open until the test ends it."""

    def do_POST(self):
        self.body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        self.ended = threading.Event()
        self.server.held.append(self)
        self.server.arrivals.put(self)
        self.ended.wait(60)

    do_GET = do_DELETE = do_POST

    def log_message(self, *args):
        pass

    def answer(self, status, body=b"", headers=()):
        self.begin(status, {"Content-Type": "application/json", "Content-Length": len(body), **dict(headers)})
        self.wfile.write(body)
        self.ended.set()

    def begin(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def events(self, text):
        self.begin(200, {"Content-Type": "text/event-stream; charset=utf-8"})
        self.wfile.write(text)
        return self

    def hung_up(self):
        self.connection.settimeout(20)
        with contextlib.suppress(ConnectionResetError):
            return self.connection.recv(1) == b""
        return True


class Rig:
    def __init__(self, url, arrivals=None):
        self.url, self.arrivals, self.heard = url, arrivals, queue.SimpleQueue()
        self.upstream = HttpUpstream(Endpoint.parse(url, ["X-Key: s3cret"]), self)
        self.upstream.start()

    def on_message(self, message, related=None):
        self.heard.put((message.body, related))

    def on_invalid(self, invalid):
        self.heard.put(invalid)

    def on_failure(self, failure):
        self.heard.put(failure)

    def on_lost(self, detail):
        self.heard.put("lost")

    def next(self):
        return self.heard.get(timeout=20)

    def arrival(self):
        return self.arrivals.get(timeout=20)

    def send(self, message):
        self.upstream.send(message)
        return self.arrival()

    def shake_hands(self):
        reply = wire.response(0, {"protocolVersion": "2025-06-18"})
        self.send(wire.request(0, "initialize")).answer(200, reply.raw, {"Mcp-Session-Id": "abc"})
        assert self.next() == (reply.body, 0)


@pytest.fixture
def rig():
    with ThreadingHTTPServer(("127.0.0.1", 0), Arrival) as server:
        server.arrivals, server.held = queue.SimpleQueue(), []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        rig = Rig(f"http://127.0.0.1:{server.server_port}/mcp", server.arrivals)
        yield rig
        server.shutdown()
        for arrival in server.held:
            arrival.ended.set()
    rig.upstream.close()


def test_a_session_carries_its_headers_and_is_deleted_at_the_end(rig):
    rig.shake_hands()
    call = rig.send(CALL)
    assert [call.headers[name] for name in ("Mcp-Session-Id", "MCP-Protocol-Version", "X-Key", "Accept")] == [
        "abc",
        "2025-06-18",
        "s3cret",
        "application/json, text/event-stream",
    ]
    threading.Thread(target=rig.upstream.close).start()
    last = rig.arrival()
    assert (last.command, last.headers["Mcp-Session-Id"]) == ("DELETE", "abc")
    assert call.hung_up()


def test_a_request_that_httpx_will_not_send_fails_at_once(rig):
    rig.upstream.close()
    rig.upstream = HttpUpstream(Endpoint(rig.url, {"Content-Length": "3"}), rig)
    rig.upstream.start()
    rig.upstream.send(CALL)
    assert rig.next().id == 1


def test_a_name_that_is_never_found_does_not_hold_up_the_exit():
    script = """
        import socket, time
        from unhang.cli import main
        socket.getaddrinfo = lambda *asked, **options: time.sleep(600)
        main()
    """
    command = python(script, "health", "--timeout", "500ms", "--url", "http://localhost:1/mcp")
    assert "no answer in 500 ms" in subprocess.run(command, capture_output=True, text=True, timeout=20).stdout


def test_a_hung_request_holds_up_no_other_and_events_name_their_request(rig):
    rig.send(wire.request("hung", "tools/call"))
    note = wire.notification("notifications/message")
    rig.send(CALL).events(b": hello\n\ndata: %b\n\ndata: %b\n\n" % (note.raw, DONE.raw))
    assert [rig.next(), rig.next()] == [(note.body, 1), (DONE.body, 1)]


def test_a_stream_that_the_server_ends_on_purpose_is_resumed_and_never_posted_again(rig):
    rig.shake_hands()
    rig.send(CALL).events(b"id: e1\nretry: 10\ndata:\n\n").ended.set()
    rig.arrival().events(b"id: e2\n\n").ended.set()
    resumed = rig.arrival().events(b"data: %b\n\n" % DONE.raw)
    assert (resumed.command, resumed.headers["Last-Event-ID"]) == ("GET", "e2")
    assert rig.next() == (DONE.body, 1)


def test_a_stream_that_cannot_be_resumed_is_a_lost_connection(rig):
    rig.send(CALL).events(b"id: e1\nretry: 10\n\n").ended.set()
    for _ in range(upstream_module.MAX_RESUME_FAILURES):
        rig.arrival().answer(502)
    assert rig.next().reason == "connection_lost"


def test_the_side_stream_is_read_and_reopened_and_tells_of_a_restart(rig):
    rig.shake_hands()
    rig.send(wire.notification("notifications/initialized")).answer(202)
    ask = wire.request(5, "roots/list")
    rig.arrival().events(b"retry: 10\ndata: %b\n\n" % ask.raw).ended.set()
    assert rig.next() == (ask.body, None)
    rig.arrival().answer(404)
    assert rig.next() == "lost"


@pytest.mark.parametrize(
    ("status", "reason"),
    [
        *[(status, "server_down") for status in (302, 401, 404, 405)],
        *[(status, "turned_away") for status in (400, 403, 413, 429)],
        *[(status, "connection_lost") for status in (202, 303, 499, 500, 502, 503)],
        *[(status, "tool_timeout") for status in (408, 504, 524)],
    ],
)
def test_a_status_with_no_reply_says_whether_the_work_may_have_been_done(rig, status, reason):
    rig.send(CALL).answer(status, b"<html>s3cret</html>")
    failure = rig.next()
    failure = rig.next() if isinstance(failure, wire.Invalid) else failure
    assert (failure.id, failure.reason) == (1, reason)
    assert str(status) in failure.detail
    assert "s3cret" not in failure.detail


def test_a_gateways_own_error_reply_is_not_taken_for_the_tools(rig):
    rig.send(CALL).answer(502, wire.error(1, -32603, "Bad gateway").raw)
    assert rig.next().reason == "connection_lost"


def test_the_error_in_a_refusal_is_passed_on_under_the_requests_id(rig):
    rig.send(MODERN_CALL).answer(400, wire.error(None, -32000, "Bad Request: no session").raw)
    assert rig.next() == (wire.error(1, -32000, "Bad Request: no session").body, 1)


@pytest.mark.parametrize(("status", "body"), [(404, b""), (400, wire.error(None, -32000, "No valid session ID").raw)])
def test_a_session_that_is_gone_refuses_the_request_and_is_reported_lost(rig, status, body):
    rig.shake_hands()
    rig.send(CALL).answer(status, body)
    assert (rig.next().reason, rig.next()) == ("server_down", "lost")


def test_a_connection_that_breaks_after_sending_is_lost(rig):
    rig.send(CALL).ended.set()
    assert rig.next().reason == "connection_lost"


def test_a_refused_connection_was_never_sent():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        rig = Rig(f"http://127.0.0.1:{unused.getsockname()[1]}/s3cret")
        rig.upstream.send(CALL)
        failure = rig.next()
        rig.upstream.close()
    assert failure.reason == "server_down"
    assert "refused" in failure.detail
    assert "s3cret" not in failure.detail


def test_a_withdrawn_request_never_leaves_and_a_sent_one_cannot_be_withdrawn(rig, monkeypatch):
    monkeypatch.setattr(upstream_module, "ORDER_SECONDS", 60)
    ahead = rig.send(wire.notification("notifications/roots/list_changed"))
    rig.upstream.send(CALL)
    assert rig.upstream.withdraw(1)
    ahead.answer(202)
    assert rig.send(wire.request(2, "ping")).body["id"] == 2
    assert not rig.upstream.withdraw(2)
    assert rig.arrivals.empty()


def test_a_legacy_cancel_is_posted_and_a_result_after_it_still_arrives(rig):
    call = rig.send(CALL)
    rig.upstream.cancel(wire.cancellation(1, "too late"))
    cancel = rig.arrival()
    assert cancel.body["params"]["requestId"] == 1
    cancel.answer(202)
    call.answer(200, DONE.raw)
    assert rig.next() == (DONE.body, 1)


def test_a_stateless_cancel_closes_the_connection_even_before_the_headers(rig):
    call = rig.send(MODERN_CALL)
    rig.upstream.cancel(wire.cancellation(1, "too late"))
    assert call.hung_up()
    assert rig.arrivals.empty()
    assert rig.heard.empty()


def test_a_stateless_call_mirrors_the_arguments_that_the_tool_list_marked(rig):
    tool = {"name": "write", "inputSchema": {"properties": {"region": {"x-mcp-header": "Region"}}}}
    rig.send(wire.request(0, "tools/list", MODERN)).answer(200, wire.response(0, {"tools": [tool]}).raw)
    rig.next()
    headers = rig.send(wire.patch(MODERN_CALL, ["params", "arguments"], {"region": "eu"})).headers
    assert [headers[name] for name in ("MCP-Protocol-Version", "Mcp-Method", "Mcp-Name", "Mcp-Param-Region")] == [
        "2026-07-28",
        "tools/call",
        "write",
        "eu",
    ]


def test_credentials_follow_a_redirect_only_within_the_origin(rig):
    rig.send(CALL).answer(307, headers={"Location": "/mcp/"})
    moved = rig.arrival()
    assert (moved.path, moved.body) == ("/mcp/", CALL.body)
    moved.answer(307, headers={"Location": f"http://localhost:{moved.server.server_port}/mcp"})
    assert rig.next().reason == "server_down"
    assert rig.arrivals.empty()


def test_endless_redirects_end(rig):
    rig.upstream.send(CALL)
    for _ in range(client_module.MAX_REDIRECTS + 1):
        rig.arrival().answer(308, headers={"Location": "/mcp"})
    assert "redirects to" in rig.next().detail


def test_a_hung_notification_holds_up_requests_only_for_a_while_and_is_given_up(rig, monkeypatch):
    monkeypatch.setattr(upstream_module, "ORDER_SECONDS", 0.05)
    monkeypatch.setattr(upstream_module, "NOTIFY_SECONDS", 2)
    hung = rig.send(wire.notification("notifications/roots/list_changed"))
    assert rig.send(CALL).body == CALL.body
    assert hung.hung_up()


def test_a_cancelled_request_is_not_listened_to_for_ever(rig, monkeypatch):
    monkeypatch.setattr(upstream_module, "LINGER_SECONDS", 0.05)
    call = rig.send(CALL)
    rig.upstream.cancel(wire.cancellation(1, "too late"))
    rig.arrival().answer(202)
    assert call.hung_up()


def test_a_reply_past_the_size_limit_is_refused(rig, monkeypatch):
    monkeypatch.setattr(wire, "MAX_MESSAGE_BYTES", 20_000)
    rig.send(CALL).answer(200, wire.response(1, {"text": "x" * 30_000}).raw)
    invalid = rig.next()
    assert (invalid.code, invalid.id) == (wire.TOO_LARGE, 1)


def test_requests_past_the_limit_are_refused_until_one_is_answered(rig, monkeypatch):
    monkeypatch.setattr(upstream_module, "MAX_OPEN", 1)
    first = rig.send(CALL)
    rig.upstream.send(wire.request(2, "ping"))
    assert rig.next().reason == "server_down"
    first.answer(200, DONE.raw)
    rig.next()
    assert rig.send(wire.request(3, "ping")).body["id"] == 3


def test_closing_leaves_no_thread(rig):
    rig.send(CALL)
    rig.upstream.close()
    eventually(lambda: all(thread.name != "unhang-http" for thread in threading.enumerate()))


def test_a_connection_that_is_never_set_up_is_given_up_and_was_never_sent(monkeypatch):
    monkeypatch.setattr(client_module, "CONNECT_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:  # It never answers the TLS greeting.
        rig = Rig(f"https://127.0.0.1:{silent.getsockname()[1]}/mcp")
        with contextlib.closing(rig.upstream):
            rig.upstream.send(CALL)
            failure = rig.next()
    assert failure.reason == "server_down"
    assert failure.detail.endswith("could not be reached (no connection was made in time)")


@pytest.mark.parametrize(
    ("status", "headers", "told"),
    [
        (429, {"Retry-After": "30"}, "do not try again for 30 s"),
        (429, {"Retry-After": "Sun, 27 Dec 2026 12:00:00 GMT"}, "wait until Sun, 27 Dec 2026 12:00:00 GMT"),
        (403, {"WWW-Authenticate": 'Bearer error="insufficient_scope", scope="files:write"'}, "the scope files:write"),
    ],
)
def test_a_refusal_says_what_the_server_wants(rig, status, headers, told):
    rig.send(CALL).answer(status, headers=headers)
    assert rig.next().detail.endswith(told)


@pytest.mark.parametrize("id", ["1", None])
def test_a_reply_in_a_requests_own_response_is_that_requests(rig, id):
    rig.send(CALL).answer(200, wire.error(id, -32600, "No").raw)
    assert rig.next() == (wire.error(1, -32600, "No").body, 1)


def test_a_tool_that_marks_a_header_wrongly_is_left_out_of_a_stateless_list(rig):
    mark = {"type": "string", "x-mcp-header": "Region"}
    properties = {
        "good": {"a": mark, "x-mcp-header": {"default": {"x-mcp-header": 1}}},
        "spaced": {"a": mark | {"x-mcp-header": "A B"}},
        "twice": {"a": mark, "b": mark | {"x-mcp-header": "region"}},
        "number": {"a": mark | {"type": "number"}},
        "in an array": {"a": {"items": {"properties": {"b": mark}}}},
    }
    tools = [{"name": name, "inputSchema": {"properties": inner}} for name, inner in properties.items()]
    rig.send(wire.request(1, "tools/list", MODERN)).answer(200, wire.response(1, {"tools": tools}).raw)
    assert rig.next()[0]["result"]["tools"] == tools[:1]
