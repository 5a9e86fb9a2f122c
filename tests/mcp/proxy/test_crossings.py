"""A host that cancels ignores the reply that was already on its way, so its repeat must not run blind."""

from types import SimpleNamespace

import pytest

from tests.mcp.proxy.stage import outcome, text, verdict, words
from tests.mcp.proxy.test_relay_rules import World
from tests.support.cli import python
from unhang.mcp.proxy import receipts
from unhang.mcp.proxy.receipts import Receipt, Receipts


def miss(stage):
    """Reads the next reply only to drop it, as a host that has cancelled does."""
    reply = stage.host.read()
    stage.host.send(method="notifications/cancelled", params={"requestId": reply["id"]})
    return reply


def test_a_result_that_crossed_a_cancel_goes_to_the_repeat_however_often_that_happens(stage):
    host, server = stage.start()
    stage.call()
    server.reply(server.expect("tools/call"), text("sent"))
    miss(stage)
    stage.call()
    crossed = host.read()
    stage.call(arguments={"to": "bob"})  # Another call in between says nothing about that reply.
    server.reply(server.expect("tools/call"), text("sent to bob"))
    host.read()
    host.send(method="notifications/cancelled", params={"requestId": crossed["id"]})
    stage.call()
    reply = host.read()
    assert words(reply).startswith("sent ")
    assert outcome(reply)["late"]
    stage.assert_quiet()
    stage.call()
    server.expect("tools/call")


# The thread that submits the calls which waited for the tool list is held up after each, as on a busy machine.
SLOW_TO_SUBMIT = """
    import threading, time, unhang.cli
    from unhang.mcp.proxy.guarding import Guarding

    def slowly(*arguments, submit=Guarding.submit):
        call = submit(*arguments)
        time.sleep(1 if threading.current_thread().name == "unhang-server" else 0)
        return call

    Guarding.submit = slowly
    unhang.cli.main()
"""


def test_a_cancel_is_not_overtaken_by_its_repeat_while_the_call_is_being_submitted(stage):
    host, server = stage.start(listed=False, program=python(SLOW_TO_SUBMIT))
    id = stage.call()
    server.expect("tools/call")
    host.send(method="notifications/cancelled", params={"requestId": id})
    stage.call()
    server.expect("notifications/cancelled")
    assert verdict(host.read()) == ("refused", "unsafe_repeat")


def test_a_call_that_is_cancelled_while_it_waits_to_be_submitted_is_never_sent(stage):
    host, server = stage.start(listed=False, program=python(SLOW_TO_SUBMIT))
    stage.call(arguments={"to": "bob"})
    id = stage.call()
    host.ask("test/marker")  # Once the server has this, the proxy has read both calls.
    listing = server.expect("tools/list")
    server.reply(server.expect("test/marker"), {})
    host.read()
    server.reply(listing, {"tools": []})
    server.expect("tools/call")
    host.send(method="notifications/cancelled", params={"requestId": id})
    stage.call()
    server.expect("tools/call")
    for _ in range(2):  # The first marker comes back only when that thread has dealt with all the calls that waited.
        stage.assert_quiet()


@pytest.mark.parametrize("result", [text("no", isError=True), {"resultType": "input_required", "requestState": "s"}])
def test_a_reply_that_did_no_work_holds_no_repeat_back(stage, result):
    _, server = stage.start()
    stage.call()
    server.reply(server.expect("tools/call"), result)
    miss(stage)
    server.expect("notifications/cancelled")
    stage.call()
    server.expect("tools/call")


def test_a_late_result_that_was_taken_blocks_nothing_once_the_proxy_has_ended(stage):
    host, server = stage.start("--budget", 1)
    server.reply(stage.hang()[0], text("sent"))
    stage.settled(lambda record: record.late)
    stage.call()
    assert outcome(host.read())["late"]
    stage.process.stdin.close()
    stage.process.wait(30)
    assert not stage.records()[0].open


def test_a_reply_counts_as_taken_after_a_while_or_when_enough_others_have_followed():
    world, heard = World(), []
    table = Receipts(world)

    def add(id, size=1):
        call = SimpleNamespace(heard=lambda: heard.append(id))
        table.add(id, Receipt(call.heard, size=size, unblocks="send"))

    add("first")
    world.wait(receipts.CROSSING_SECONDS / 2)
    add("second")
    world.wait(receipts.CROSSING_SECONDS / 2)
    assert heard == ["first"]
    add("large", receipts.MAX_RECEIPT_BYTES + 1)
    assert heard == ["first", "second"]
    for id in range(receipts.MAX_RECEIPTS + 1):
        add(id)
    assert heard == ["first", "second", "large", 0]
    assert not table.missed(0)
