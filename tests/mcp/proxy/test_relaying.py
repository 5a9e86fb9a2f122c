"""What the proxy has no reason to touch goes through as it came, and each request gets one reply."""

import json
import sys

import psutil
import pytest

from tests.mcp.proxy.stage import TOOLS, modern, text, verdict, with_limit, words
from tests.support.waiting import eventually
from unhang.mcp import wire


def test_unknown_methods_fields_and_ids_pass_byte_for_byte_both_ways(stage):
    host, server = stage.start()
    for id in (b"0", b'""', b'"\\u00e9"', b"1.5", b"-9007199254740993000", b"null", b'{"a": [1]}', b"true"):
        for asker, answerer in ((host, server), (server, host)):
            lines = (
                (asker, answerer, b'{"x": 1.10, "id": %b, "method": "new/thing", "jsonrpc": "2.0"}' % id),
                (answerer, asker, b'{"jsonrpc": "2.0", "method": "new/notice", "params": [1e3, "\\ud83d"]}'),
                (answerer, asker, b'{"result": {"b": 1, "a": 2}, "id": %b, "extra": null}' % id),
            )
            for sender, receiver, line in lines:
                sender.write(line + b"\r\n")
                assert receiver.line() == line


def test_a_tool_call_gains_only_a_progress_token_and_its_result_keeps_its_bytes(stage):
    host, server = stage.start()
    arguments = b'{"amount": 0.10000000000000000001}'
    host.write(b'{"id":"a","x":1,"method":"tools/call","params":{"name":"send","arguments":%b}}\n' % arguments)
    line = server.line()
    assert arguments in line
    assert json.loads(line)["x"] == 1
    result = b'{"id": "a", "result": {"content": [], "new": 1.0}}'
    server.write(result + b"\n")
    assert host.line() == result
    assert stage.settled(lambda record: record.status == "ok").tool == "send"


def test_awkward_names_arguments_and_results_are_guarded_like_any_other(stage):
    host, server = stage.start("--budget", "off", "--max-budget", "off")
    values = ["\ud83d", "\0", float("nan"), 10**400, json.loads("[" * 250 + "]" * 250)]
    for value in values:
        stage.call(str(value)[:20], {"a": value, "\ud83d": 1}, _meta={"progressToken": 1})
        call = server.expect("tools/call")
        assert repr(call["params"]["arguments"]["a"]) == repr(value)
        server.reply(call, {"content": [value], "structuredContent": {"a": value}})
        assert repr(host.read()["result"]["content"]) == repr([value])
    assert [record.status for record in stage.records()] == ["ok"] * len(values)


def test_calls_reach_the_server_in_the_order_they_were_made(stage):
    _, server = stage.start()
    ids = [stage.call("send" if n % 2 else "look", {"n": n}) for n in range(6)]
    assert [server.expect("tools/call")["id"] for _ in ids] == ids


def test_a_batch_gets_one_batch_of_replies_without_what_was_cancelled(stage):
    host, server = stage.start()
    batch = [{"jsonrpc": "2.0", "id": id, "method": "prompts/get"} for id in "abc"]
    host.write(json.dumps([*batch, {"jsonrpc": "2.0", "method": "notice"}, 5]).encode() + b"\n")
    requests = [server.expect("prompts/get") for _ in batch]
    server.expect("notice")
    server.write(json.dumps([{"id": request["id"], "result": {}} for request in requests[:2]]).encode() + b"\n")
    host.send(method="notifications/cancelled", params={"requestId": "c"})
    assert [reply["id"] for reply in host.read()] == [None, "a", "b"]


def test_another_request_gets_an_error_at_its_deadline_and_the_server_a_cancel(stage):
    host, server = stage.start("--budget", 1)
    id = host.ask("resources/read")
    request = server.expect("resources/read")
    reply = host.read()
    assert (reply["id"], reply["error"]["code"]) == (id, wire.NO_ANSWER)
    assert server.expect("notifications/cancelled")["params"]["requestId"] == id
    server.reply(request, {})
    stage.assert_quiet()


def test_the_handshake_and_streams_outlast_the_budget(stage):
    host, server = stage.launch("--budget", 0.3), stage.accept()
    for method in ("server/discover", "initialize", "tasks/result", "subscriptions/listen", "prompts/list"):
        host.ask(method, id=method)
    requests = [server.read() for _ in range(5)]
    assert host.read()["id"] == "prompts/list"
    for request in requests[:4]:
        server.reply(request, {})
        assert host.read() == {"jsonrpc": "2.0", "id": request["id"], "result": {}}


def test_an_id_and_token_used_again_after_our_reply_never_get_the_earlier_calls_messages(stage):
    host, server = stage.start("--budget", 1)
    params = {"name": "send", "_meta": {"progressToken": 7}}
    host.ask("tools/call", {**params, "arguments": {"to": "ann"}}, id=7)
    first = server.expect("tools/call")
    assert verdict(host.read()) == ("unknown", "deadline")
    host.ask("tools/call", {**params, "arguments": {"to": "bob"}}, id=7)
    second = server.expect("tools/call")
    server.progress(first, 1)
    server.reply(first, text("ann"))
    server.progress(second, 2)
    server.reply(second, text("bob"))
    assert host.read()["params"] == {"progressToken": 7, "progress": 2}
    reply = host.read()
    assert (reply["id"], reply["result"]["content"][0]["text"]) == (7, "bob")


def test_a_banner_a_5_mb_line_and_a_flood_on_an_unread_stderr_do_no_harm(stage):
    host, server = stage.start(stderr=-1)
    stage.call()
    call = server.expect("tools/call")
    server.write(b"Server v1 listening \xff\n" + b'{"level":"info","method":"GET"}\n')
    with open(server.stderr, "wb", closefd=False) as stderr:
        stderr.write(b"noise\n" * 3_000_000)
    server.reply(call, text("x" * 5_000_000))
    assert len(words(host.read())) == 5_000_000
    stage.assert_quiet()


def test_the_servers_stderr_and_banner_reach_our_stderr(stage, tmp_path):
    with open(tmp_path / "log", "wb") as log:
        _, server = stage.start(stderr=log)
    server.write(b"Welcome \x1b[2J token=hunter2secret\n")
    with open(server.stderr, "wb", closefd=False) as stderr:
        stderr.write(b"a warning\n")
    eventually(lambda: all(word in (tmp_path / "log").read_text() for word in ("Welcome", "a warning")))
    assert not any(word in (tmp_path / "log").read_text() for word in ("\x1b", "hunter2"))


@pytest.mark.parametrize("past_a_limit", ["size", "nesting"])
def test_a_message_past_a_limit_gets_an_error_and_the_session_lives_on(stage, past_a_limit):
    value = b'"%b"' % (b"x" * wire.MAX_MESSAGE_BYTES) if past_a_limit == "size" else b"[" * 100_000 + b"]" * 100_000
    host, server = stage.start()
    host.write(b'{"method":"tools/call","params":{"a":%b},"jsonrpc":"2.0","id":"big"}\n' % value)
    reply = host.read()
    assert (reply["id"], reply["error"]["code"]) == ("big", wire.TOO_LARGE)
    id = stage.call()
    server.expect("tools/call")
    server.write(b'{"jsonrpc":"2.0","id":%d,"result":{"a":%b}}\n' % (id, value))
    reply = host.read()
    assert verdict(reply) == ("unknown", "connection_lost")
    assert ("64 MB" if past_a_limit == "size" else "256 deep") in words(reply)
    stage.assert_quiet()


def test_a_line_that_is_not_json_gets_a_parse_error(stage):
    host, _ = stage.start()
    host.write(b"{oops\n")
    assert host.read()["error"]["code"] == wire.PARSE_ERROR
    stage.assert_quiet()


def test_a_stateless_host_is_spoken_for_in_its_own_era(stage):
    host, server = stage.launch("--budget", 2), stage.accept()
    stage.call("look", _meta=modern())
    listing = server.read()
    assert (listing["method"], listing["params"]["_meta"]) == ("tools/list", modern())
    server.reply(listing, {"tools": TOOLS})
    server.expect("tools/call")
    probe = server.read()
    assert (probe["method"], probe["params"]["_meta"]) == ("server/discover", modern())
    assert host.read()["result"]["resultType"] == "complete"


def test_a_tasks_handle_and_its_later_progress_pass(stage):
    host, server = stage.start()
    stage.call(task={}, _meta={"progressToken": "t"})
    call = server.expect("tools/call")
    server.reply(call, {"task": {"taskId": "1", "status": "working"}})
    server.progress(call, 1)
    assert host.read()["result"] == {"task": {"taskId": "1", "status": "working"}}
    assert host.read()["params"]["progressToken"] == "t"


def test_requests_piped_in_are_answered_before_the_proxy_ends(stage):
    host = stage.launch(command=[sys.executable, "-m", "unhang", "stub"])
    host.ask("ping")
    host.read()
    stage.call("late", {"text": "a", "seconds": 0.2})
    stage.process.stdin.close()
    assert words(host.read()) == "done: a"
    assert stage.process.wait(30) == 0


def test_a_host_that_does_not_read_loses_notifications_but_no_reply_and_then_the_proxy(stage):
    host, server = stage.start(program=with_limit("proxy.stdio_host", "MAX_UNREAD_BYTES", 10**6))
    id = host.ask("prompts/get")
    request = server.expect("prompts/get")
    for _ in range(300):
        server.send(method="notifications/message", params={"data": "x" * 10_000})
    server.reply(request, {})
    assert 0 < len(list(iter(lambda: host.read().get("id"), id))) < 300
    host.ask("prompts/get")
    server.reply(server.expect("prompts/get"), {"data": "x" * 10**6})
    assert stage.process.wait(30) == 0


def test_large_calls_are_not_kept_once_they_are_answered(stage):
    host, server = stage.start()
    proxy, sizes = psutil.Process(stage.process.pid), []
    for n in range(20):
        body = f"{n} " * 1_000_000
        stage.call(arguments={"body": body})
        server.reply(server.expect("tools/call"), text(body))
        host.read()
        sizes.append(proxy.memory_info().rss)
    assert sizes[-1] - sizes[3] < 50_000_000  # Keeping them takes four times that.
