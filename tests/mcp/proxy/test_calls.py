"""A tool call comes back, and says what is known."""

import contextlib
import sqlite3
import time

from tests.mcp.proxy.stage import TIME_FOR_A_PROBE, TOOLS, keep_reporting, modern, outcome, text, verdict, words
from tests.support.waiting import eventually
from unhang.mcp.proxy.attempt import MAX_CANCELLED
from unhang.mcp.results import Health


def test_a_silent_server_gives_unknown_and_its_late_answer_only_settles_the_journal(stage):
    host, server = stage.start("--budget", TIME_FOR_A_PROBE)
    id = stage.call()
    call = server.expect("tools/call")
    server.reply(server.expect("ping"), {})
    reply = host.read()
    record = stage.settled(lambda record: record.status == "unknown")
    assert (reply["id"], reply["result"]["isError"]) == (id, True)
    assert outcome(reply) == {"id": record.id, "status": "unknown", "reason": "deadline", "safe_to_retry": False}
    assert "may have been carried out" in words(reply)
    assert Health.ANSWERS in words(reply)
    server.reply(call, text("sent"))
    stage.assert_quiet()
    assert stage.settled(lambda record: record.status == "ok").late


def test_a_hung_call_has_a_diagnosis_of_the_servers_process(stage):
    _, server = stage.start("--budget", 3)
    _, reply = stage.hang()
    diagnosis = stage.settled(lambda record: record.diagnosis).diagnosis
    assert diagnosis.samples[0].threads[0].pid == server.pid
    assert diagnosis.summary in words(reply)
    assert Health.SILENT in words(reply)


def test_the_deadline_covers_sending_and_what_is_queued_behind_is_never_sent(stage):
    host, server = stage.start("--budget", 1.5)
    big, behind = stage.call(arguments={"body": "x" * 1_000_000}), stage.call()
    verdicts = {reply["id"]: verdict(reply) for reply in (host.read(), host.read())}
    assert verdicts == {big: ("unknown", "deadline"), behind: ("refused", "server_down")}
    assert server.expect("tools/call")["id"] == big
    stage.assert_quiet()


def test_budgets_come_from_the_tools_entry_then_the_flag_then_the_defaults(stage):
    config = "[defaults]\nbudget = 30\n[tools.put]\nbudget = 40"
    for options, settings in (((), ""), ((), config), (("--budget", "20s"), config)):
        host, server = stage.start(*options, config=settings)
        for tool in ("send", "put"):
            stage.call(tool)
            server.reply(server.expect("tools/call"), text("done"))
            host.read()
    assert [record.budget for record in stage.records()] == [50, 50, 30, 40, 20, 40]


def test_annotations_set_the_effect_even_if_the_host_never_listed_the_tools(stage):
    host, server = stage.start(listed=False)
    for tool in ("look", "put", "send"):
        stage.call(tool)
    server.reply(server.expect("tools/list"), {"tools": TOOLS[:1], "nextCursor": "2"})
    second_page = server.expect("tools/list")
    assert second_page["params"] == {"cursor": "2"}
    server.reply(second_page, {"tools": TOOLS[1:]})
    for _ in range(3):
        server.reply(server.expect("tools/call"), text("done"))
        assert words(host.read()) == "done"
    server.send(method="notifications/tools/list_changed")
    host.read()
    stage.call("look")
    server.reply(server.expect("tools/list"), {"tools": [{"name": "look"}]})
    server.expect("tools/call")
    assert sorted((record.tool, record.effect) for record in stage.records()) == [
        ("look", "read"),
        ("look", "write"),
        ("put", "idempotent"),
        ("send", "write"),
    ]


def test_a_tool_list_that_never_comes_costs_the_call_only_half_its_budget(stage):
    host, server = stage.start("--budget", 4, listed=False)
    stage.call("look")
    server.expect("tools/list")
    server.reply(server.expect("tools/call"), text("done"))
    assert words(host.read()) == "done"
    [record] = stage.records()
    assert record.effect == "write"
    assert record.deadline - record.started < 2.5


def test_progress_that_the_host_asked_for_is_passed_on_and_restarts_the_budget(stage):
    host, server = stage.start("--budget", 1.5)
    stage.call(_meta={"progressToken": 0})
    call = server.expect("tools/call")
    steps = keep_reporting(server, call, 2)
    server.reply(call, text("done"))
    assert [host.read()["params"] for _ in range(steps)][-1] == {"progressToken": 0, "progress": steps}
    assert words(host.read()) == "done"


def test_with_max_budget_progress_under_our_own_token_restarts_the_budget_up_to_it(stage):
    host, server = stage.start("--budget", 1.5, "--max-budget", 2.5)
    stage.call()
    keep_reporting(server, server.expect("tools/call"), 2.7)
    assert verdict(host.read()) == ("unknown", "deadline")
    assert 2.4 < stage.settled(lambda record: record.elapsed).elapsed < 4


def test_progress_that_the_host_did_not_ask_for_is_kept_from_it_and_restarts_only_the_grace(stage):
    host, server = stage.start("--budget", 1.2, config="[defaults]\ngrace = 2")
    stage.call()
    call = server.expect("tools/call")
    keep_reporting(server, call, 3.5)
    assert verdict(host.read()) == ("unknown", "deadline")
    assert stage.records()[0].elapsed < 3.4
    stage.assert_quiet()
    assert server.expect("notifications/cancelled")["params"]["requestId"] == call["id"]


def test_the_clock_stops_while_a_person_is_asked_and_then_runs_on(stage):
    host, server = stage.start("--budget", 1.2)
    stage.call()
    server.expect("tools/call")
    server.ask("elicitation/create", {"message": "Sure?"}, id=0)
    question = host.read()
    time.sleep(1.5)
    stage.assert_quiet()
    host.reply(question, {"action": "accept"})
    assert server.read() == {"jsonrpc": "2.0", "id": 0, "result": {"action": "accept"}}
    assert verdict(host.read()) == ("unknown", "deadline")


def test_the_hosts_cancel_reaches_the_server_gets_no_reply_and_its_echo_proves_nothing(stage):
    host, server = stage.start()
    id = stage.call()
    server.expect("tools/call")
    host.send(method="notifications/cancelled", params={"requestId": id, "reason": "Esc"})
    assert server.expect("notifications/cancelled")["params"] == {"requestId": id, "reason": "Esc"}
    server.send(id=id, error={"code": 0, "message": "Request cancelled"})
    stage.assert_quiet()
    stage.call()
    assert verdict(host.read()) == ("refused", "unsafe_repeat")
    assert stage.settled(lambda record: record.reason == "cancelled").status == "unknown"


def test_a_read_is_cancelled_at_its_deadline_and_a_result_that_comes_anyway_is_recorded(stage):
    _, server = stage.start("--budget", 1.5)
    call, reply = stage.hang("look")
    assert outcome(reply)["safe_to_retry"]
    server.expect("notifications/cancelled")
    server.reply(call, text("seen"))
    assert stage.settled(lambda record: record.late).result == "seen"


def test_an_ordinary_error_is_failed_and_trips_no_breaker(stage):
    host, server = stage.start(config='[defaults]\nbreaker = 1\n[loops]\naction = "off"')
    answers = [
        {"result": text('column "timeout" does not exist', isError=True)},
        {"error": {"code": 1, "message": "no"}},
    ]
    for answer in answers * 2:
        id = stage.call()
        server.send(id=server.expect("tools/call")["id"], **answer)
        assert host.read() == {"jsonrpc": "2.0", "id": id, **answer}
    assert [record.status for record in stage.records()] == ["failed"] * 4


def test_going_on_after_input_required_is_neither_a_repeat_nor_a_loop(stage):
    host, server = stage.launch(), stage.accept()
    asks = {"resultType": "input_required", "requestState": "s"}
    for more in ({}, *[{"requestState": "s"}] * 8):
        stage.call(_meta=modern(), **more)
        server.reply(server.expect("tools/call"), asks)
        assert host.read()["result"] == asks


def test_a_loop_is_noted_beside_the_result(stage):
    host, server = stage.start()
    replies = []
    for _ in range(8):
        stage.call()
        server.reply(server.expect("tools/call"), text("no such user", isError=True))
        replies.append(host.read()["result"]["content"])
    assert {content[0]["text"] for content in replies} == {"no such user"}
    assert len(replies[0]) == 1
    assert any(len(content) == 2 for content in replies)


def test_a_retry_has_a_new_id_and_the_same_idempotency_key(stage):
    host, server = stage.start(config='[tools.send]\nkey_arg = "key"\nretries = 1')
    id = stage.call()
    first = server.expect("tools/call")
    server.reply(first, text("busy", isError=True))
    second = server.expect("tools/call")
    server.reply(second, text("done"))
    assert first["id"] != second["id"]
    assert first["params"]["arguments"]["key"] == second["params"]["arguments"]["key"]
    assert host.read() == {"jsonrpc": "2.0", "id": id, "result": text("done")}


def test_only_so_many_cancelled_calls_are_listened_to_so_they_never_overload_their_tool(stage):
    host, server = stage.start(config='[loops]\naction = "off"')
    for n in range(3 * MAX_CANCELLED):
        id = stage.call("look", {"n": n})
        server.expect("tools/call")
        host.send(method="notifications/cancelled", params={"requestId": id})
        server.expect("notifications/cancelled")
    eventually(lambda: sum(record.ended is None for record in stage.records()) == MAX_CANCELLED)


def test_a_write_that_waits_for_a_locked_journal_holds_up_nothing_else(stage):
    host, server = stage.start()
    stage.records()
    with contextlib.closing(sqlite3.connect(stage.journal, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        stage.call()
        stage.assert_quiet()
        look = stage.call("look")
        server.reply(server.expect("tools/call"), text("seen"))
        replies = iter(host.read, None)
        assert words(next(reply for reply in replies if reply["id"] == look)) == "seen"


def test_the_hosts_progress_keeps_rising_through_a_retry(stage):
    host, server = stage.start(config="[tools.look]\nretries = 1")
    stage.call("look", _meta={"progressToken": "t"})
    for steps, result in ((1, 2), text("busy", isError=True)), ((1, 2, 3), text("seen")):
        call = server.expect("tools/call")
        for step in steps:
            server.progress(call, step)
        server.reply(call, result)
    assert [host.read()["params"]["progress"] for _ in range(3)] == [1, 2, 3]
    assert words(host.read()) == "seen"


def test_a_call_whose_headers_are_out_of_date_is_sent_once_more_after_a_new_list(stage):
    host, server = stage.start()
    stage.call()
    for expected in "tools/call", "tools/list", "tools/call":
        request = server.read()
        assert request["method"] == expected
        answer = {"result": {"tools": TOOLS}} if expected == "tools/list" else {"error": {"code": -32020}}
        server.send(id=request["id"], **answer)
    assert host.read()["error"] == {"code": -32020}
