"""A repeat never runs blind, and is given whatever is known."""

import time

import pytest

from tests.mcp.proxy.stage import TOOLS, modern, outcome, text, verdict, words
from tests.support.waiting import eventually

YES = {"action": "accept", "content": {"run_again": True}}


def leave_unresolved(stage, **params):
    """A write that the host has cancelled, and that the server has given up."""
    id = stage.call(**params)
    stage.server.expect("tools/call")
    stage.host.send(method="notifications/cancelled", params={"requestId": id})
    stage.server.expect("notifications/cancelled")
    stage.server.send(id=id, error={"code": 0, "message": "Request cancelled"})
    return stage.settled(lambda record: record.ended)


def test_a_repeat_joins_the_call_in_flight_and_gets_its_progress_and_result(stage):
    host, server = stage.start("--budget", 1.5)
    call, _ = stage.hang(arguments={"to": "ann", "body": "hi"})
    stops_by = stage.settled(lambda record: record.left).stops_by
    id = stage.call(arguments={"body": "hi", "to": "ann"}, _meta={"progressToken": "again"})
    stage.settled(lambda record: record.stops_by > stops_by)
    server.progress(call, 1)
    server.reply(call, text("sent"))
    assert host.read()["params"]["progressToken"] == "again"
    reply = host.read()
    assert (reply["id"], reply["result"]["content"][0]["text"]) == (id, "sent")
    stage.assert_quiet()


def test_a_repeat_gets_the_late_result_whole_with_its_age_and_the_next_one_runs(stage):
    host, server = stage.start("--budget", 1)
    call, _ = stage.hang()
    server.reply(call, text("sent", structuredContent={"id": 9}, _meta={"theirs": 1}))
    stage.settled(lambda record: record.late)
    stage.call()
    reply = host.read()
    assert (reply["result"]["structuredContent"]["id"], reply["result"]["_meta"]["theirs"]) == (9, 1)
    assert words(reply).startswith("sent ")
    assert " ago" in words(reply)
    assert outcome(reply)["late"]
    assert outcome(reply)["age"] >= 0
    stage.assert_quiet()
    stage.call()
    server.expect("tools/call")


@pytest.mark.parametrize(
    "answer",
    [
        {"error": {"code": -32001, "message": "Request timed out"}},
        {"error": "timed out"},
        {"result": text("Read timed out", isError=True)},
    ],
)
def test_the_servers_own_timeout_is_passed_on_and_no_repeat_runs(stage, answer):
    host, server = stage.start()
    id = stage.call()
    server.send(id=server.expect("tools/call")["id"], **answer)
    assert host.read() == {"jsonrpc": "2.0", "id": id, **answer}
    assert (stage.records()[0].status, stage.records()[0].reason) == ("unknown", "tool_timeout")
    for _ in range(5):
        stage.call()
        assert verdict(host.read())[0] == "refused"
    stage.assert_quiet()


def test_after_a_kill_the_next_proxy_refuses_the_repeat_unless_its_credentials_differ(stage):
    stage.start(env={"API_TOKEN": "production", "WINDOWID": "1"})
    stage.call()
    stage.server.expect("tools/call")
    stage.process.kill()
    stage.process.wait()
    host, _ = stage.start(env={"API_TOKEN": "production", "WINDOWID": "2"})
    stage.call()
    assert verdict(host.read()) == ("refused", "unsafe_repeat")
    _, server = stage.start(env={"API_TOKEN": "staging"})
    stage.call()
    server.expect("tools/call")


def test_the_next_proxy_is_told_that_a_late_write_was_done(stage):
    _, server = stage.start("--budget", 1)
    server.reply(stage.hang()[0], text("receipt 42"))
    stage.settled(lambda record: record.late)
    stage.process.stdin.close()
    stage.process.wait(30)
    host, _ = stage.start()
    stage.call()
    reply = host.read()
    assert verdict(reply) == ("refused", "already_done")
    assert "receipt 42" in words(reply)


@pytest.mark.parametrize("difference", ["variable", "directory"])
def test_a_server_that_may_be_another_is_never_told_the_result(stage, tmp_path, difference):
    _, server = stage.start("--budget", 1, env={"FLAVOUR": "a"})
    server.reply(stage.hang()[0], text("receipt 42"))
    stage.settled(lambda record: record.late)
    changed = {"env": {"FLAVOUR": "b"}} if difference == "variable" else {"env": {"FLAVOUR": "a"}, "cwd": tmp_path}
    host, _ = stage.start(**changed)
    stage.call()
    reply = host.read()
    assert verdict(reply) == ("refused", "unsafe_repeat")
    assert "receipt 42" not in words(reply)


def test_a_continuation_that_is_sent_again_is_a_repeat(stage):
    host, _ = stage.launch(), stage.accept()
    continuation = {"_meta": modern(), "requestState": "s", "inputResponses": {}}
    leave_unresolved(stage, **continuation)
    stage.call(**continuation)
    assert verdict(host.read()) == ("refused", "unsafe_repeat")


def test_a_result_that_comes_while_the_person_is_asked_is_given_in_place_of_a_second_effect(stage):
    host, server = stage.start(capabilities={"elicitation": {}})
    id = stage.call()
    call = server.expect("tools/call")
    host.send(method="notifications/cancelled", params={"requestId": id})
    server.expect("notifications/cancelled")
    stage.call()
    question = host.read()
    server.reply(call, text("sent"))
    stage.settled(lambda record: record.late)
    host.reply(question, YES)
    assert outcome(host.read())["late"]
    stage.assert_quiet()


def test_the_person_is_asked_and_only_a_clear_yes_runs_the_repeat(stage):
    host, server = stage.start(capabilities={"elicitation": {}})
    arguments = {"to": "ann", "password": "hunter2"}
    leave_unresolved(stage, arguments=arguments)
    for answer in ({"action": "decline"}, {"action": "cancel"}, {"action": "accept", "content": {}}):
        stage.call(arguments=arguments)
        question = host.read()
        assert question["method"] == "elicitation/create"
        host.reply(question, answer)
        reply = host.read()
        assert verdict(reply) == ("refused", "unsafe_repeat")
        assert words(reply).endswith("\n\nThe host was asked for permission to run it again, and none was given.")
    assert "ann" in question["params"]["message"]
    assert "hunter2" not in question["params"]["message"]
    stage.assert_quiet()
    stage.call(arguments=arguments)
    host.reply(host.read(), YES)
    server.reply(server.expect("tools/call"), text("sent"))
    assert words(host.read()).startswith("sent")


def test_a_yes_that_comes_after_the_hosts_cancel_runs_nothing(stage):
    host, _ = stage.start(capabilities={"elicitation": {"form": {}}})
    leave_unresolved(stage)
    id = stage.call()
    question = host.read()
    host.send(method="notifications/cancelled", params={"requestId": id})
    assert host.read()["params"]["requestId"] == question["id"]
    host.reply(question, YES)
    stage.assert_quiet()


def test_a_stateless_host_is_asked_by_a_result_and_the_server_never_sees_the_answer(stage):
    host, server = stage.launch(), stage.accept()
    meta = modern({"elicitation": {}})
    leave_unresolved(stage, _meta=meta)
    stage.call(_meta=meta)
    result = host.read()["result"]
    [name] = result["inputRequests"]
    answer = {"_meta": meta, "requestState": result["requestState"], "inputResponses": {name: YES}}
    id = stage.call(**answer)
    call = server.expect("tools/call")
    assert (call["id"], set(call["params"])) == (id, {"name", "arguments", "_meta"})
    stage.call(**answer)
    assert "error" in host.read()


def test_with_resolve_tool_the_model_can_settle_a_call(stage):
    host, server = stage.start("--resolve-tool", config="[defaults]\ngrace = 0")
    host.ask("tools/list")
    server.reply(server.expect("tools/list"), {"tools": TOOLS, "ttlMs": 5})
    listing = host.read()["result"]
    assert (listing["tools"][:-1], listing["tools"][-1]["name"], listing["ttlMs"]) == (TOOLS, "unhang_resolve", 5)
    record = leave_unresolved(stage)
    stage.call()
    assert f'unhang_resolve (call_id "{record.id}")' in words(host.read())
    stage.call("unhang_resolve", {"call_id": "nonsense", "done": False})
    assert host.read()["result"]["isError"]
    stage.call("unhang_resolve", {"call_id": record.id, "done": False})
    assert not host.read()["result"]["isError"]
    stage.call()
    server.expect("tools/call")


def test_the_block_lapses_with_hold(stage):
    host, server = stage.start(config="[defaults]\nhold = 0.2")
    record = leave_unresolved(stage)
    eventually(lambda: time.time() > record.left + 0.2)
    stage.call()
    server.reply(server.expect("tools/call"), text("sent"))
    assert words(host.read()) == "sent"


LISTS_TO = {"properties": {"to": {}}}


@pytest.mark.parametrize(
    ("schema", "added", "is_repeat"),
    [
        ({}, "wait_for_previous", True),
        (LISTS_TO, "wait_for_previous", True),
        (LISTS_TO, "hosts_own", True),
        ({"properties": {}}, "amount", False),
        ({**LISTS_TO, "additionalProperties": True}, "amount", False),
        ({**LISTS_TO, "anyOf": [{"required": ["amount"]}]}, "amount", False),
        ({"properties": {"to": {}, "wait_for_previous": {}}}, "wait_for_previous", False),
    ],
)
def test_an_argument_that_the_host_adds_makes_no_other_call(stage, schema, added, is_repeat):
    host, server = stage.start(tools=[{"name": "send", "inputSchema": schema}])
    stage.miss(text("sent"))
    stage.call(arguments={"to": "ann", added: True})
    if is_repeat:
        assert outcome(host.read())["late"]
    else:
        assert server.expect("tools/call")["params"]["arguments"] == {"to": "ann", added: True}


def test_a_repeat_that_expects_a_tasks_handle_gets_the_late_result_in_an_error(stage):
    host, _ = stage.start()
    stage.miss(text("receipt 42"))
    stage.call(task={})
    message = host.read()["error"]["message"]
    assert "ran only once" in message
    assert "receipt 42" in message
    stage.assert_quiet()
