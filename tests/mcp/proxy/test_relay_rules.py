"""The relay in a world whose clock the test moves: its backoff, its limits, and one reply for each request."""

import heapq
import itertools
from collections import Counter
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from unhang.config import Config
from unhang.guard import Guard
from unhang.mcp import wire
from unhang.mcp.proxy import exchanges, handshake, link, outages, questions, tickets
from unhang.mcp.proxy.catalog import Catalog
from unhang.mcp.proxy.guarding import Guarding
from unhang.mcp.proxy.host_clock import HostClock
from unhang.mcp.proxy.relay import Relay
from unhang.mcp.proxy.settings import LONGEST_PAUSE, Settings, with_proxy_defaults
from unhang.mcp.transport import Failure

SETTINGS = Settings("mail", "mail:1", cooldown=300)


class Server:
    pid = 1

    def __init__(self):
        self.got = []
        self.send = self.cancel = self.got.append

    def withdraw(self, id):
        return False


class World:
    def __init__(self, settings=SETTINGS):
        self.time, self._timers, self._order = 0.0, [], itertools.count()
        self.host, self.alerts, self.starts = [], [], []
        self.server, self.starts_fail = None, False
        self.relay = Relay(self, Guarding(Guard(Config(), "memory"), settings), settings)
        self._start()

    def to_host(self, message, related=None):
        self.host.append(message)

    def alert(self, *alerts):
        self.alerts += [alert.kind for alert in alerts]

    def afterwards(self, job, *args):
        job(*args)

    def connect(self):
        self.starts.append(self.time)
        self.later(0, self._start)

    def disconnect(self, upstream):
        self.server = None

    def now(self):
        return self.time

    def later(self, seconds, step):
        entry = [self.time + seconds, next(self._order), step]
        heapq.heappush(self._timers, entry)
        return SimpleNamespace(cancel=lambda: entry.__setitem__(2, None))

    def wait(self, seconds):
        end = self.time + seconds
        while self._timers and self._timers[0][0] <= end:
            self.time, _, step = heapq.heappop(self._timers)
            if step:
                step()
        self.time = end

    def _start(self):
        if self.starts_fail:
            self.relay.link.lost("it will not start")
        else:
            self.server = Server()
            self.relay.link.connected(self.server)

    def ask(self, id, method="prompts/get", params=None):
        self.relay.from_host(wire.request(id, method, params))

    def answer(self):
        """The server answers the last thing that it got."""
        self.relay.from_server(wire.response(self.server.got[-1].id, {}))

    def greet(self):
        self.ask("hello", "initialize")
        self.answer()
        self.host.clear()
        return self


ids = st.sampled_from([0, 1, "1", None])
moves = st.one_of(
    st.tuples(st.just("ask"), ids, st.sampled_from(["initialize", "prompts/get"])),
    st.tuples(st.sampled_from(["reply", "reply", "unsent", "broken"]), st.integers(0, 5)),
    st.tuples(st.just("cancel"), ids),
    st.tuples(st.just("wait"), st.sampled_from([0.1, 6, 51])),
    st.tuples(st.sampled_from(["crash", "question", "starts fail"])),
)


@given(st.lists(moves, min_size=5, max_size=40))
def test_whatever_happens_each_request_gets_one_reply_its_own_or_none_once_cancelled(script):
    world, owed, asked = World(), Counter(), []
    for move, *details in script:
        requests = [message for message in world.server.got if message.kind == "request"] if world.server else []
        if move == "ask":
            owed[details[0]] += 1
            world.ask(*details, {"n": len(asked)})
            asked.append(details[0])
        elif move == "cancel":
            replies = sum(message.kind == "response" and message.id == details[0] for message in world.host)
            owed[details[0]] -= owed[details[0]] > replies
            world.relay.from_host(wire.cancellation(details[0], "stop"))
        elif move == "wait":
            world.wait(*details)
        elif move == "starts fail":
            world.starts_fail = not world.starts_fail
        elif move == "crash" and world.server:
            world.relay.link.lost("it crashed")
        elif move == "question" and world.server:
            world.relay.from_server(wire.request(0, "elicitation/create"))
        elif details and requests:
            request = requests[-1 - details[0] % len(requests)]
            if move == "reply":
                world.relay.from_server(wire.response(request.id, request.params))
            else:
                world.relay.link.failed(Failure(request.id, "server_down" if move == "unsent" else "tool_timeout", "x"))
    world.wait(LONGEST_PAUSE + 100)
    replies = [message for message in world.host if message.kind == "response"]
    assert Counter(reply.id for reply in replies) == +owed
    assert all(asked[reply.result["n"]] == reply.id for reply in replies if reply.result)


def test_the_defaults_are_under_the_shortest_host_limit_with_a_short_hold():
    assert with_proxy_defaults(Config(), {}).defaults == {"budget": 50, "hold": 600}
    assert with_proxy_defaults(Config(), {"max_budget": 20}).defaults["budget"] == 20


def test_asking_for_progress_never_shortens_a_long_budget():
    config = with_proxy_defaults(Config(), {"budget": 1200})
    assert Settings.of(config, "mail", "mail:1", resolve_tool=False, run_key=None).max_budget == 1200


def test_restarts_back_off_and_while_the_wait_is_long_requests_are_refused_at_once():
    world = World().greet()
    world.starts_fail = True
    world.relay.link.lost("it crashed")
    world.wait(120)
    waits = [round(later - earlier, 1) for earlier, later in itertools.pairwise([0, *world.starts])]
    assert waits == [0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 6.4, 12.8, 25.6, 30, 30]
    world.ask(1)
    assert "was not sent: it will not start" in world.host[0].error["message"]
    assert world.alerts == ["server_down"]


def test_a_server_that_keeps_falling_over_raises_few_alerts_and_its_last_fall_is_told():
    world = World().greet()
    for _ in range(6):
        world.relay.link.lost("it crashed")
        world.wait(0.1)
        world.answer()
        world.wait(link.STABLE_AFTER)
    assert world.alerts == ["server_down", "server_up"]
    world.starts_fail = True
    world.relay.link.lost("it crashed")
    world.wait(SETTINGS.cooldown)
    assert world.alerts == ["server_down", "server_up", "server_down"]


def test_a_restarted_server_that_never_answers_the_handshake_is_replaced():
    world = World().greet()
    world.relay.link.lost("it crashed")
    world.wait(link.HANDSHAKE_BUDGET + 1)
    assert len(world.starts) == 2


def test_new_requests_wait_for_a_stuck_servers_successor_and_so_cannot_keep_it_alive():
    world = World().greet()
    stuck = world.server
    world.ask(1)
    world.relay.link.probe()
    world.wait(45)
    world.ask(2)
    assert world.server is stuck
    world.wait(6)
    world.answer()
    assert 2 not in [message.id for message in stuck.got]
    assert world.server.got[-1].id == 2


def test_a_server_that_only_ignores_ping_is_not_restarted():
    world = World().greet()
    world.relay.link.probe()
    world.wait(6)
    assert world.server.got[-1].method == "tools/list"
    world.answer()
    world.wait(1000)
    assert (world.starts, world.host) == ([], [])


def test_a_handshake_gets_an_error_after_its_own_budget_and_is_never_cancelled():
    world = World()
    world.ask(1, "initialize")
    world.wait(link.HANDSHAKE_BUDGET)
    assert world.host[0].error["code"] == wire.NO_ANSWER
    assert "notifications/cancelled" not in [message.method for message in world.server.got]


def test_progress_stretches_another_request_only_up_to_the_cap():
    world = World().greet()
    world.ask(1, params={"_meta": {"progressToken": 1}})
    while not any(message.error for message in world.host):
        world.relay.from_server(wire.notification("notifications/progress", {"progressToken": 1}))
        world.wait(40)
    assert world.time == SETTINGS.max_budget


def test_a_subscription_that_the_server_has_ended_gets_no_reply():
    world = World()
    world.ask(1, "subscriptions/listen")
    world.relay.from_server(wire.cancellation(1, "done"))
    world.relay.link.lost("it crashed")
    assert [message.method for message in world.host] == ["notifications/cancelled"]


def test_past_the_limit_of_open_requests_the_next_gets_an_error():
    world = World()
    for id in range(tickets.MAX_OPEN + 1):
        world.ask(id)
    assert [(reply.id, reply.error["code"]) for reply in world.host] == [(tickets.MAX_OPEN, wire.OVERLOADED)]


def test_past_the_limit_of_what_waits_for_a_restart_a_request_is_refused():
    world = World().greet()
    world.relay.link.lost("it crashed")
    for _ in range(exchanges.MAX_HELD):
        world.relay.from_host(wire.notification("notice"))
    world.ask(1)
    assert "was not sent" in world.host[0].error["message"]


def test_past_the_limit_of_unanswered_questions_the_oldest_gets_an_error():
    world = World()
    for id in range(questions.MAX_QUESTIONS + 1):
        world.relay.from_server(wire.request(id, "roots/list"))
    assert [(reply.id, reply.error["code"]) for reply in world.server.got] == [(0, wire.OVERLOADED)]


def test_past_the_limit_of_bytes_that_wait_for_a_restart_a_request_is_refused(monkeypatch):
    monkeypatch.setattr(exchanges, "MAX_HELD_BYTES", 1500)
    world = World().greet()
    world.relay.link.lost("it crashed")
    for id in 1, 2:
        world.ask(id, params={"text": "x" * 1000})
    assert [(reply.id, reply.error["code"]) for reply in world.host] == [(2, wire.UPSTREAM_FAILED)]


@pytest.mark.parametrize(("budget", "patience"), [(1, 3), (7, 7), (50, 10)])
def test_a_server_that_answers_no_probe_gets_one_budget_from_3_to_10_s(budget, patience):
    world = World(Settings("mail", "mail:1", budget)).greet()
    world.relay.link.probe()
    world.wait(patience + 1)
    assert world.starts == [patience + link.FIRST_BACKOFF]


def fetch_tools(world, budget):
    """Gives a list that gets the time at which the call may go ahead."""
    released = []
    Catalog(world, world.relay.link, handshake.Handshake()).fetch(budget, lambda: released.append(world.time))
    return released


def test_a_first_call_waits_5_s_for_the_tool_list_however_long_its_budget():
    world = World().greet()
    released = fetch_tools(world, 600)
    world.wait(600)
    assert released == [5]


def test_an_endless_tool_list_is_read_for_100_pages():
    world = World().greet()
    released = fetch_tools(world, 600)
    for _ in range(100):
        assert released == []
        world.relay.from_server(wire.response(world.server.got[-1].id, {"tools": [], "nextCursor": "more"}))
    assert released == [0]


def test_only_so_many_subscriptions_are_made_again_after_a_restart(monkeypatch):
    monkeypatch.setattr(handshake, "MAX_STANDING", 2)
    world = World().greet()
    for uri in "abc":
        world.ask(uri, "resources/subscribe", {"uri": uri})
        world.answer()
    world.relay.link.lost("it crashed")
    world.wait(link.FIRST_BACKOFF)
    world.answer()
    assert [message.params["uri"] for message in world.server.got[1:]] == ["a", "b"]


def test_only_so_many_ids_that_got_no_reply_are_kept_from_the_server(monkeypatch):
    monkeypatch.setattr(exchanges, "MAX_RETIRED", 1)
    world = World().greet()
    for id in 1, 2:
        world.ask(id)
        world.relay.from_host(wire.cancellation(id, "stop"))
    for id in 1, 2:
        world.ask(id)
    assert [exchanges.is_own(message.id) for message in world.server.got[-2:]] == [False, True]


@pytest.mark.parametrize(
    ("method", "waits"), [("elicitation/create", 1), ("sampling/createMessage", 1), ("roots/list", 0)]
)
def test_only_a_question_for_a_person_stops_the_clock(method, waits):
    world = World().greet()
    world.ask(1)
    world.relay.from_server(wire.request(0, method))
    world.wait(SETTINGS.budget)
    assert len([message for message in world.host if message.error]) == 1 - waits


def errors(world):
    return [(message.id, message.error["message"]) for message in world.host if message.error]


@pytest.mark.parametrize("kind", [int, str])
def test_a_server_that_reads_only_one_kind_of_id_is_probed_and_greeted_with_that_kind(kind):
    world = World()
    world.ask(kind(0), "initialize")
    world.answer()
    world.relay.link.probe()
    world.wait(6)
    got = world.server.got
    world.relay.link.lost("it crashed")
    world.wait(1)
    assert [(type(message.id), message.method) for message in got[1:] + world.server.got] == [
        (kind, "ping"),
        (kind, "tools/list"),
        (kind, "initialize"),
    ]
    assert all(int(message.id) < 2**31 for message in got if kind is int)


@pytest.mark.parametrize(("asked", "given"), [(0, "0"), ("7", 7)])
def test_an_id_that_comes_back_in_another_form_reaches_the_host_in_its_own(asked, given):
    world = World().greet()
    world.ask(asked, params={"_meta": {"progressToken": asked}})
    world.relay.from_server(wire.notification("notifications/progress", {"progressToken": given, "progress": 1}))
    world.relay.from_server(wire.response(given, {}))
    assert (world.host[0].params["progressToken"], world.host[1].id) == (asked, asked)


def test_the_reply_to_a_cancelled_request_is_never_taken_for_its_lookalikes():
    world = World().greet()
    world.ask("1")
    world.relay.from_host(wire.cancellation("1", "stop"))
    world.ask(1)
    world.relay.from_server(wire.response("1", {}))
    assert world.host == []


def test_an_error_with_a_null_id_answers_the_one_open_request():
    world = World().greet()
    world.ask(1)
    world.relay.from_server(wire.error(None, -32600, "Bad request"))
    assert errors(world) == [(1, "Bad request")]


@pytest.mark.parametrize("other", [wire.notification("notifications/initialized"), wire.request(2, "prompts/get")])
def test_an_error_with_a_null_id_that_may_be_for_something_else_is_told_at_the_deadline(other):
    world = World().greet()
    world.relay.from_host(other)
    world.ask(1)
    world.relay.from_server(wire.error(None, -32601, "Method not found"))
    assert world.host == []
    world.wait(SETTINGS.budget)
    assert dict(errors(world))[1].endswith("names no request: Method not found")


@pytest.mark.parametrize("ending", ["reply", "cancel"])
def test_a_question_whose_call_is_over_stops_no_other_calls_clock(ending):
    world = World().greet()
    world.ask(1)
    world.ask(2)
    world.relay.from_server(wire.request(0, "elicitation/create"))
    world.wait(2 * SETTINGS.budget)
    assert errors(world) == []
    if ending == "reply":
        world.answer()
    else:
        world.relay.from_host(wire.cancellation(2, "stop"))
    world.wait(SETTINGS.budget)
    assert list(dict(errors(world))) == [1]


def test_a_request_that_cannot_ask_keeps_its_deadline_and_leaves_the_askers_clock_stopped():
    world = World().greet()
    world.ask(1)
    world.ask(2, "tools/list")
    world.relay.from_server(wire.request(0, "elicitation/create"))
    world.wait(3 * SETTINGS.budget)
    assert list(dict(errors(world))) == [2]


def test_a_server_that_its_host_ends_just_before_us_raises_no_alert():
    world = World().greet()
    world.relay.link.lost("the server was killed by SIGTERM")
    world.wait(outages.HOLD_BACK - 0.1)
    world.relay.close()
    world.wait(1000)
    assert world.alerts == []


def test_a_request_that_is_turned_away_is_not_sent_again_and_is_no_outage():
    world = World().greet()
    world.ask(1)
    world.relay.link.failed(Failure(1, "turned_away", "the server answered HTTP 429"))
    world.wait(1000)
    assert errors(world) == [(1, "prompts/get was turned away: the server answered HTTP 429.")]
    assert (len(world.server.got), world.alerts) == (2, [])


@pytest.mark.parametrize(("hints", "believed"), [({"readOnlyHint": True}, False), ({}, True)])
def test_a_hint_that_allows_repeats_is_believed_only_for_as_long_as_its_list_says(hints, believed):
    world = World().greet()
    catalog = Catalog(world, world.relay.link, handshake.Handshake())
    catalog.learn({"tools": [{"name": "look", "annotations": hints}], "ttlMs": 5000})
    world.wait(5)
    assert catalog.is_ready_for("look")
    world.wait(0.1)
    assert catalog.is_ready_for("look") == believed


def test_a_proxy_that_only_observes_gives_up_neither_a_request_nor_a_silent_server():
    world = World(Settings.of(with_proxy_defaults(Config(), {"mode": "observe"}), "mail", "mail:1")).greet()
    world.relay.link.probe()
    world.wait(1000)
    world.ask(1)
    world.wait(1000)
    world.answer()
    assert ([message.body for message in world.host], world.starts) == ([wire.response(1, {}).body], [])


@pytest.mark.parametrize(
    ("reason", "spans", "is_timeout"),
    [
        ("SdkError: Request timed out", [(0, 6)], True),
        ("McpError: MCP error -32001: Request timed out", [(0, 6)], True),
        ("AbortError: The operation was aborted.", [(0, 6)], False),
        ("MCP request cancelled by caller", [(0, 6), (10, 16.05)], True),
        ("MCP request cancelled by caller", [(0, 6), (10, 17)], False),
        ("MCP request cancelled by caller", [(0, 6), (0.01, 6)], False),
        (None, [(0, 0.1), (1, 1.1)], False),
    ],
)
def test_a_cancel_is_the_hosts_timeout_by_its_reason_or_by_its_rhythm(reason, spans, is_timeout):
    clock = HostClock()
    assert [clock.has_run_out(wire.cancellation(1, reason), *span) for span in spans][-1] == is_timeout
