"""What a policy says holds through the proxy as it does in the library."""

import pytest

from tests.mcp.proxy.stage import outcome, text, verdict, words
from tests.support.receiver import Receiver


def answer(stage, result, **call):
    stage.call(**call)
    stage.server.reply(stage.server.expect("tools/call"), result)
    return stage.host.read()["result"]


@pytest.mark.parametrize(
    ("config", "result", "status"),
    [
        ("", text('{"error": "timed out after 60 s"}'), "unknown"),
        ("", text("Error: Read timed out."), "unknown"),
        ("", text("fetch failed", isError=True), "unknown"),
        ("", text("Created the page 'Why the export timed out'."), "ok"),
        ("", text("No such user", isError=True), "failed"),
        ('[defaults]\non_error = "unknown"', text("No such user", isError=True), "unknown"),
    ],
)
def test_a_result_is_passed_on_as_it_is_and_holds_back_its_repeat_only_if_in_doubt(stage, config, result, status):
    host, server = stage.start(config=config)
    assert answer(stage, result) == result
    assert stage.records()[0].status == status
    stage.call()
    if status == "unknown":
        assert verdict(host.read()) == ("refused", "unsafe_repeat")
    else:
        server.expect("tools/call")


def test_an_error_code_that_means_something_else_on_this_server_is_no_timeout(stage):
    host, server = stage.start()
    for _ in range(2):
        stage.call()
        server.send(id=server.expect("tools/call")["id"], error={"code": -32001, "message": "Unauthorized: no access"})
        assert host.read()["error"]["code"] == -32001


MAIL = {"to": "ann@example.com", "amount": 5, "body": "Please find attached the invoice for March, and pay it soon."}
REWORDED = {**MAIL, "body": "Please find the invoice for March attached, and pay it soon!"}


@pytest.mark.parametrize(
    ("flags", "again", "is_held"),
    [
        ([], {**MAIL, "amount": "5", "wait_for_previous": True}, True),
        ([], REWORDED, False),
        (["--similar"], REWORDED, True),
        (["--similar"], {**MAIL, "to": "bob@example.com"}, False),
    ],
)
def test_a_near_repeat_is_refused_and_with_similar_a_reworded_one(stage, flags, again, is_held):
    host, server = stage.start(*flags)
    answer(stage, text("Read timed out", isError=True), arguments=MAIL)
    stage.call(arguments=again)
    if is_held:
        assert verdict(host.read()) == ("refused", "unsafe_repeat")
    else:
        server.expect("tools/call")


def test_in_observe_mode_a_call_outlasts_its_budget_and_a_repeat_runs(stage):
    with Receiver() as receiver:
        config = '[defaults]\nmode = "observe"\n[alerts]\nthreshold = 1'
        host, server = stage.start("--budget", 0.5, config=config, env=receiver.env)
        stage.call()
        call = server.expect("tools/call")
        assert "send" in receiver.wait(1)[0].title
    server.reply(call, text("sent"))
    assert host.read()["result"] == text("sent")
    for _ in range(2):
        assert answer(stage, text("Read timed out", isError=True)) == text("Read timed out", isError=True)


def test_a_hosts_own_timeout_is_a_timeout_with_a_grace_and_its_alert_says_to_lower_the_budget(stage):
    with Receiver() as receiver:
        host, server = stage.start(env=receiver.env, config="[alerts]\nthreshold = 1")
        id = stage.call()
        call = server.expect("tools/call")
        host.send(method="notifications/cancelled", params={"requestId": id, "reason": "SdkError: Request timed out"})
        host.send(method="notifications/cancelled", params={"requestId": id, "reason": "AbortError"})
        assert "Lower the budget: give the proxy --budget" in receiver.wait(1)[0].message
    assert stage.settled(lambda record: record.left).reason == "deadline"
    stage.assert_quiet()
    server.reply(call, text("sent"))
    stage.settled(lambda record: record.late)
    stage.call()
    reply = host.read()
    assert (words(reply).split()[0], outcome(reply)["late"]) == ("sent", True)
