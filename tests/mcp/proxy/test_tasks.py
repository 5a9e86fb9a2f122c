"""A call that the server turns into a task is guarded until the task ends."""

import pytest

from tests.mcp.proxy.stage import modern, text, verdict, with_limit, words
from tests.mcp.real.programs import node

WORKING = {"taskId": "t", "status": "working"}
SOON_OVERDUE = {"config": "[tools.send]\nbackground = 1"}


def begin_task(stage, is_modern=False):
    id = stage.call(**({"_meta": modern()} if is_modern else {"task": {}}))
    handle = {"resultType": "task", **WORKING} if is_modern else {"task": WORKING}
    stage.server.reply(stage.server.expect("tools/call"), handle)
    assert stage.host.read() == {"jsonrpc": "2.0", "id": id, "result": handle}
    return id


def until(server, method):
    """The next request with that method. Meanwhile the task is working."""
    while (request := server.read()).get("method") != method:
        if "id" in request and request["method"] != "tasks/result":
            server.reply(request, WORKING)
    return request


@pytest.mark.parametrize(
    ("result", "status"),
    [(text("done"), "ok"), (text("no", isError=True), "failed"), (text("Read timed out", isError=True), "unknown")],
)
def test_the_journal_has_the_result_of_the_task_and_not_its_handle(stage, result, status):
    host, server = stage.start()
    begin_task(stage)
    assert stage.records()[0].status == "running"
    host.ask("tasks/result", {"taskId": "t"})
    server.reply(server.expect("tasks/result"), result)
    assert host.read()["result"] == result
    assert stage.settled(lambda record: record.ended).status == status


def test_a_task_outlasts_the_budget_and_is_settled_though_its_host_never_asks(stage):
    _, server = stage.start("--budget", 1, program=with_limit("proxy.tasks", "POLL_EVERY", 0.7))
    begin_task(stage)
    server.reply(until(server, "tasks/get"), {**WORKING, "status": "completed"})
    server.reply(until(server, "tasks/result"), text("done"))
    record = stage.settled(lambda record: record.ended)
    assert (record.status, record.result, record.late) == ("ok", "done", False)


def test_at_its_deadline_a_task_is_cancelled_its_host_is_answered_and_its_repeat_refused(stage):
    host, server = stage.start(**SOON_OVERDUE)
    begin_task(stage)
    host.ask("tasks/result", {"taskId": "t"})
    assert verdict(host.read()) == ("unknown", "deadline")
    server.reply(until(server, "tasks/cancel"), {**WORKING, "status": "cancelled"})
    stage.settled(lambda record: record.ended)
    host.ask("tasks/result", {"taskId": "t"})
    assert "may have been carried out" in words(host.read())
    stage.call(task={})
    assert "was not started" in host.read()["error"]["message"]


@pytest.mark.parametrize(("is_modern", "status"), [(False, "failed"), (True, "completed")])
def test_a_host_that_polls_an_overdue_task_is_told_in_its_own_era(stage, is_modern, status):
    host, server = (stage.launch(**SOON_OVERDUE), stage.accept()) if is_modern else stage.start(**SOON_OVERDUE)
    begin_task(stage, is_modern)
    state = WORKING
    while state["status"] == "working":
        id = host.ask("tasks/get", {"taskId": "t", **({"_meta": modern()} if is_modern else {})})
        while (request := until(server, "tasks/get"))["id"] != id:
            pass
        server.reply(request, WORKING)
        state = host.read()["result"]
    assert state["status"] == status
    assert "may have been carried out" in (words(state) if is_modern else state["statusMessage"])


def test_a_stateless_task_is_settled_by_the_servers_notification(stage):
    _, server = stage.launch(), stage.accept()
    begin_task(stage, is_modern=True)
    server.send(method="notifications/tasks", params={**WORKING, "status": "completed", "result": text("done")})
    assert stage.settled(lambda record: record.ended).result == "done"


@pytest.mark.parametrize("handle_comes", ["before", "after"])
def test_a_cancel_that_crosses_the_handle_cancels_the_task_and_blocks_its_repeat(stage, handle_comes):
    host, server = stage.start()
    id = begin_task(stage) if handle_comes == "before" else stage.call(task={})
    call = None if handle_comes == "before" else server.expect("tools/call")
    host.send(method="notifications/cancelled", params={"requestId": id})
    if call:
        server.expect("notifications/cancelled")
        server.reply(call, {"task": WORKING})
    assert server.expect("tasks/cancel")["params"] == {"taskId": "t"}
    stage.call()
    assert verdict(host.read()) == ("refused", "unsafe_repeat")


def test_a_task_has_a_deadline_though_none_is_set_and_is_not_retried(stage):
    config = "[tools.look]\nretries = 3\nmax_budget = 60"
    host, server = stage.start(program=with_limit("proxy.attempt", "DEFAULT_LIMIT", 0.3), config=config)
    for id in "t", "u":
        stage.call("look", task={})
        server.reply(until(server, "tools/call"), {"task": {**WORKING, "taskId": id}})
        host.read()
        if id == "t":
            server.reply(until(server, "tasks/get"), {**WORKING, "status": "failed"})
            server.reply(until(server, "tasks/result"), text("busy", isError=True))
            stage.settled(lambda record: record.ended)
    assert until(server, "tasks/cancel")["params"] == {"taskId": "u"}
    assert len(stage.records()) == 2


def test_a_task_whose_server_dies_is_unknown(stage):
    stage.start()
    begin_task(stage)
    stage.server.crash()
    assert stage.settled(lambda record: record.reason).reason == "connection_lost"


def test_a_real_servers_task_gives_its_result_and_is_recorded(stage):
    host = stage.launch("--budget", 30, command=[*node("mcp-server-everything"), "stdio"])

    def ask(method, params):
        id = host.ask(method, params)
        return next(message for message in iter(host.read, None) if message.get("id") == id)["result"]

    ask(
        "initialize", {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "a", "version": "1"}}
    )
    host.send(method="notifications/initialized")
    task = ask("tools/call", {"name": "simulate-research-query", "arguments": {"topic": "owls"}, "task": {}})["task"]
    assert "owls" in ask("tasks/result", {"taskId": task["taskId"]})["content"][0]["text"]
    assert "owls" in stage.settled(lambda record: record.status == "ok").result
