"""Long work goes on behind a handle, and a result that comes late is told."""

import pytest

from tests.mcp.proxy.stage import TOOLS, outcome, text, words

JOBS = '[tools."*"]\nbackground = "30m"'


def fetch(stage, id):
    return stage.call("unhang_result", {"call_id": id})


@pytest.mark.parametrize("tool", ["send", "look"])
def test_a_job_outlasts_its_budget_and_the_result_tool_gives_the_servers_own_result(stage, tool):
    host, server = stage.start("--budget", 1, config=JOBS)
    assert [listed["name"] for listed in stage.listed[len(TOOLS) :]] == ["unhang_result"]
    stage.call(tool)
    call = server.expect("tools/call")
    token = call["params"]["_meta"]["progressToken"]
    server.send(method="notifications/progress", params={"progressToken": token, "progress": 9, "message": "page 9"})
    handle = host.read()
    id = outcome(handle)["id"]
    assert "page 9" in words(handle)
    assert f'unhang_result with call_id "{id}"' in words(handle)
    stage.assert_quiet()
    fetch(stage, id)
    waiting = host.read()
    assert (outcome(waiting)["running"], waiting["result"]["isError"]) == (True, False)
    server.reply(call, text("done", structuredContent={"rows": 9}))
    stage.settled(lambda record: record.late)
    fetch(stage, id)
    reply = host.read()
    assert (words(reply), reply["result"]["structuredContent"]) == ("done", {"rows": 9})
    stage.call(tool)
    server.expect("tools/call")


def test_a_fetched_result_that_crossed_a_cancel_still_goes_to_the_repeat(stage):
    host, _ = stage.start(config=JOBS)
    stage.miss(text("sent"))
    id = fetch(stage, stage.records()[0].id)
    assert words(host.read()) == "sent"
    host.send(method="notifications/cancelled", params={"requestId": id})
    stage.call()
    assert "ran only once" in words(host.read())


def test_an_unknown_id_gets_an_error_unless_the_server_has_jobs_of_its_own(stage):
    host, _ = stage.start(config=JOBS)
    fetch(stage, "0123456789abcdef")
    assert "no call with that id" in words(host.read())
    _, server = stage.start(config=JOBS, tools=[{"name": "unhang_result"}])
    assert stage.listed == [{"name": "unhang_result"}]
    fetch(stage, "0123456789abcdef")
    server.expect("tools/call")


@pytest.mark.parametrize("answer", [{"result": text("seen")}, {"error": {"code": 1, "message": "No"}}])
def test_a_late_result_is_told_once_beside_the_next_reply_and_still_holds_back_its_repeat(stage, answer):
    host, server = stage.start()
    assert stage.listed == TOOLS
    stage.miss(text("receipt 42"))
    told = []
    for number in range(2):
        stage.call("look", {"n": number})
        server.send(id=server.expect("tools/call")["id"], **answer)
        told.append(b"receipt 42" in host.line())
    assert told == [True, False]
    stage.call()
    assert outcome(host.read())["late"]
