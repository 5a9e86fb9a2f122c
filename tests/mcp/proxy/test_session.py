"""Sessions in this process, as the HTTP listener drives them, on the stub."""

import contextlib
import os
import queue
from functools import partial

import pytest

from tests.mcp.proxy.stage import outcome, verdict, words
from tests.support.waiting import eventually
from unhang.config import Config
from unhang.guard import Guard
from unhang.journal import Query
from unhang.mcp import wire
from unhang.mcp.proxy import consent
from unhang.mcp.proxy.session import Session
from unhang.mcp.proxy.settings import Settings, with_proxy_defaults
from unhang.mcp.stdio import StdioUpstream
from unhang.testing.stubs import StdioStub


class Client:
    def __init__(self, guard, stub, budget):
        self._inbox = queue.Queue()
        connect = partial(StdioUpstream, [stub.command, *stub.args], env=os.environ, stderr=print)
        settings = Settings("stub", "stub:1", budget)
        self.session = Session(guard, settings, connect, lambda message, _: self._inbox.put(message))

    def greet(self, **capabilities):
        self.session.feed(wire.request(0, "initialize", {"capabilities": capabilities}))
        self.read()

    def call(self, id, tool):
        self.session.feed(wire.request(id, "tools/call", {"name": tool}))

    def read(self):
        return self._inbox.get(timeout=30).body


@pytest.fixture
def stub():
    with StdioStub() as stub:
        yield stub


@pytest.fixture
def connect(stub):
    guard = Guard(with_proxy_defaults(Config(), {}), "memory")
    with contextlib.ExitStack() as stack:

        def connect(budget=50, **capabilities):
            client = Client(guard, stub, budget)
            stack.callback(client.session.close)
            client.greet(**capabilities)
            return client

        connect.guard = guard
        yield connect


def test_a_host_that_went_away_sends_no_cancel_and_only_its_own_repeat_gets_the_result(connect, stub):
    ann, bob = connect(), connect()
    left = queue.Queue()
    connect.guard.subscribe(lambda event: event.kind == "unknown" and left.put(event))
    ann.call(1, "late")
    eventually(lambda: stub.effects)
    ann.session.abandon(1)
    left.get(timeout=30)
    ann.call(2, "release")
    assert ann.read()["id"] == 2
    bob.call(1, "late")
    assert verdict(bob.read()) == ("refused", "unsafe_repeat")
    ann.call(3, "late")
    assert words(ann.read()).startswith("done")
    assert ([effect["tool"] for effect in stub.effects], stub.cancels) == (["late", "release"], [])


def test_a_yes_runs_the_call_and_leaves_another_hosts_call_as_it_was(connect, stub):
    ann, bob = connect(), connect(elicitation={})
    ann.call(1, "crash")
    assert verdict(ann.read()) == ("unknown", "connection_lost")
    bob.call(1, "crash")
    bob.session.feed(wire.response(bob.read()["id"], {"action": "accept", "content": {"run_again": True}}))
    assert verdict(bob.read()) == ("unknown", "connection_lost")
    with connect.guard.engine.journal.reading() as store:
        assert [(call.open, call.resolution) for call in store.calls(Query(status="unknown"))] == [(True, None)] * 2


def test_a_host_that_hangs_up_as_its_reply_is_sent_gets_it_on_its_repeat(connect, stub):
    ann = connect()
    ann.call(1, "write")
    ann.read()
    ann.session.abandon(1)
    ann.call(2, "write")
    assert outcome(ann.read())["late"]
    assert len(stub.effects) == 1


def test_a_question_that_nobody_answers_is_taken_back_and_the_repeat_refused(connect, monkeypatch):
    monkeypatch.setattr(consent, "DEFAULT_BUDGET", 0.2)
    client = connect(budget=0.2, elicitation={})
    client.call(1, "crash")
    assert verdict(client.read()) == ("unknown", "connection_lost")
    client.call(2, "crash")
    question = client.read()
    assert client.read()["params"]["requestId"] == question["id"]
    assert verdict(client.read()) == ("refused", "unsafe_repeat")
