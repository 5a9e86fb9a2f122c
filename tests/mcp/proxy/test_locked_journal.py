"""Results are committed by the thread that reads the server, which a locked journal must not hold up."""

import contextlib
import sqlite3

from tests.mcp.proxy.stage import text
from tests.support.waiting import eventually

CALLS = 30


def test_answers_that_arrive_as_the_journal_is_locked_are_passed_on_and_saved_later(stage):
    host, server = stage.start("--budget", 3, config='[loops]\naction = "off"')
    ids = {stage.call(arguments={"to": number}) for number in range(CALLS)}
    calls = [server.expect("tools/call") for _ in ids]
    with contextlib.closing(sqlite3.connect(stage.journal, timeout=30)) as other:
        other.execute("BEGIN IMMEDIATE")
        for call in calls:
            server.reply(call, text("sent"))
        replies = [host.read() for _ in ids]
    assert {reply["id"]: reply["result"] for reply in replies} == dict.fromkeys(ids, text("sent"))
    eventually(lambda: [(record.status, record.late) for record in stage.records()] == [("ok", False)] * CALLS)
