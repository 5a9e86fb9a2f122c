import asyncio
import logging
import math
import socket
import subprocess
import threading
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

import unhang
from tests.support.receiver import Receiver
from tests.support.waiting import eventually
from unhang.agents import pings
from unhang.agents.heartbeat import FROZEN, RunTimers
from unhang.agents.run import AgentRun

IN_THE_MODEL = "Agent bot has stalled in the model or the harness"


def test_a_stall_with_no_tool_in_flight_blames_the_model_once_for_each_stall(bench):
    with bench.guard().agent("bot", run="ticket-42", stall=100) as agent:
        bench.pass_time(400)
        assert bench.titles() == [IN_THE_MODEL]
        [alert] = bench.receiver.received
        agent.step("think")
        bench.pass_time(101)
        assert "step think" in bench.receiver.wait(2)[1].message
    assert "No tool is in flight" in alert.message
    assert "run ticket-42" in alert.message


def test_a_stall_in_a_tool_names_it_and_says_what_it_waits_on(bench):
    guard = bench.guard()
    guard.call("warm_up", lambda: None)
    with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()) as client:
        agent = guard.agent("bot", stall=1.5)
        threading.Thread(target=lambda: (bench.receiver.wait(1), agent.cancel()), daemon=True).start()
        with agent:
            outcome = guard.call("fetch", lambda: client.recv(1), budget="off")
        alert = bench.receiver.received[0]
        assert alert.title == "Agent bot has stalled in tool fetch"
        assert f"blocked on socket 127.0.0.1:{server.getsockname()[1]}" in alert.message
        assert f"unhang show {outcome.id}" in alert.message


def test_a_stall_alert_hides_a_secret_argument_in_the_command_line_that_it_quotes(bench):
    guard = bench.guard()
    guard.call("warm_up", lambda: None)

    def pay(card):
        with subprocess.Popen(["sh", "-c", "read line", card], stdin=subprocess.PIPE) as child:
            unhang.current().on_cancel(child.kill)
            child.wait()

    with guard.agent("bot", stall=1.5) as agent:
        threading.Thread(target=lambda: (bench.receiver.wait(1), agent.cancel()), daemon=True).start()
        guard.call("pay", pay, {"card": "4111-1111"}, secret_args=["card"], budget="off", effect="read")
    assert "(sh -c 'read line' [redacted])" in bench.receiver.received[0].message


async def test_a_stall_is_noticed_while_the_event_loop_is_blocked(bench):
    async with bench.guard().agent("bot", stall=0.2):
        assert bench.receiver.wait(1)[0].title == IN_THE_MODEL


def test_passing_the_limit_is_one_alert_at_priority_9_and_stops_nothing(bench):
    guard = bench.guard()
    with guard.agent("bot", limit="200ms") as agent:
        eventually(lambda: agent.step("busy") or bench.receiver.received)
        assert guard.run_tool("work", lambda: "done") == "done"
    assert bench.titles() == ["Agent bot has passed its limit of 200 ms"]
    assert bench.receiver.received[0].json["priority"] == 9


def test_a_run_that_is_to_end_at_its_limit_gets_its_calls_back_and_starts_no_more(bench):
    guard, ran = bench.guard(), []

    def outlasts_the_run():
        bench.pass_time(101)
        bench.release.wait()

    agent = guard.agent("bot", stall="off", limit=100, on_limit="cancel")
    with agent, guard.agent("helper", stall="off"):
        cut_short = guard.call("pay", outlasts_the_run, budget="off")
        refused = guard.call("next", lambda: ran.append(1))
    assert (cut_short.status, cut_short.reason, cut_short.safe_to_retry) == ("unknown", "cancelled", False)
    assert (refused.status, refused.reason, ran) == ("refused", "no_time_left", [])
    assert "passed its limit" in refused.for_model()
    assert [title.partition(" of ")[0] for title in bench.titles()] == ["Agent bot has passed its limit"]
    assert "cancelled" in bench.receiver.received[0].message
    with agent:
        assert guard.call("next", lambda: ran.append(1)).status == "ok"


async def test_the_limit_brings_back_many_awaited_calls(bench):
    guard = bench.guard()
    async with guard.agent("bot", limit=0.3, on_limit="cancel"):
        calls = [guard.acall("wait", asyncio.Event().wait, budget="off", effect="read") for _ in range(20)]
        assert {outcome.reason for outcome in await asyncio.gather(*calls)} <= {"cancelled", "no_time_left"}


@pytest.mark.parametrize("sign", ["steps", "calls", "progress", "a sub-agent"])
def test_steps_calls_progress_and_sub_agents_are_heartbeats(bench, sign):
    guard = bench.guard(loops={"action": "off"})

    def keep_up(beat):
        for _ in range(5):
            beat()
            bench.pass_time(40)

    with guard.agent("bot", stall=100) as agent:
        if sign == "steps":
            keep_up(lambda: agent.step("work"))
        elif sign == "calls":
            keep_up(lambda: guard.call("work", lambda: None, effect="read"))
        elif sign == "progress":
            guard.call("work", keep_up, {"beat": lambda: unhang.current().progress()}, budget=60).unwrap()
        else:
            with guard.agent("inner", stall=100) as inner:
                keep_up(lambda: inner.step("work"))
    assert bench.titles() == []


def test_an_agent_and_its_sub_agent_stall_as_one(bench):
    guard = bench.guard()
    with guard.agent("bot", stall=100) as outer, guard.agent("bot", stall=100):
        outer.step("delegate")
        bench.pass_time(200)
    assert bench.titles() == [IN_THE_MODEL]


def test_time_in_paused_counts_toward_neither_stall_nor_limit(bench):
    guard = bench.guard()

    def ask_a_person():
        with unhang.current().paused():
            bench.pass_time(200)
            return bench.titles()

    with guard.agent("bot", stall=100, limit=100):
        assert guard.run_tool("approve", ask_a_person) == []
        bench.pass_time(101)
        assert len(bench.titles()) == 2


def test_the_block_itself_may_pause_for_a_person_up_to_the_limit_of_the_pause(bench):
    guard = bench.guard()
    with guard.agent("bot", stall=0.2), unhang.current().paused(limit=0.1):
        bench.receiver.wait(1)
    with guard.agent("outer", stall=100, limit=100), guard.agent("inner", stall=100), unhang.current().paused():
        bench.pass_time(200)
    assert bench.titles() == [IN_THE_MODEL]


def test_a_pause_that_is_never_left_ends_with_its_call(bench):
    guard = bench.guard()

    def nobody_answers():
        with unhang.current().paused(limit=0.1):
            bench.release.wait()

    with guard.agent("bot", stall=100):
        assert guard.call("approve", nobody_answers).status == "unknown"
        bench.pass_time(101)
        assert bench.receiver.wait(1)[0].title.startswith("Agent bot has stalled")


def test_a_run_that_has_ended_or_whose_end_cannot_be_seen_never_stalls(bench):
    guard = bench.guard()
    with guard.agent("ended", stall=100, limit=100) as ended:
        pass
    ended.step("a straggler")
    guard.agent("never entered", stall=0.1, limit=0.1).step("work")
    with AgentRun(guard.engine, "session"), guard.agent("unwatched", stall="off", limit=None):
        bench.pass_time(400)
        time.sleep(0.2)
    assert bench.titles() == []


def test_runs_take_no_thread_each(bench):
    guard = bench.guard()
    before = threading.active_count()

    async def many():
        async def one():
            async with guard.agent("bot"):
                await asyncio.sleep(0.05)
                return threading.active_count()

        return await asyncio.gather(*(one() for _ in range(300)))

    assert max(asyncio.run(many())) < before + 10


@pytest.mark.parametrize(
    ("setting", "problem"),
    [
        ({"stall": "soon"}, "stall is not a duration"),
        ({"on_limit": "cancle"}, 'on_limit has a value that is not allowed. Did you mean "cancel"'),
        ({"limit": -1}, "limit must be more than zero"),
        ({"ping_url": "ftp://host/hunter2"}, "ping_url is not a web address"),
    ],
)
def test_a_bad_setting_is_named_at_once(bench, setting, problem):
    with pytest.raises(unhang.ConfigError, match=problem) as error:
        bench.guard().agent("bot", **setting)
    assert "hunter2" not in str(error.value)


def test_steps_ping_at_most_every_30_seconds_across_runs(bench):
    guard = bench.guard()
    with Receiver() as service:
        for count in (1, 2):
            for _ in range(20):
                with guard.agent("bot", ping_url=f"{service.url}/heartbeat/ping/H123") as agent:
                    agent.step("work")
            bench.titles()
            assert [(ping.method, ping.path) for ping in service.received] == [("GET", "/heartbeat/ping/H123")] * count
            bench.clock.advance(30)


def test_a_ping_that_hangs_holds_up_no_step(bench):
    with Receiver("hang") as service, bench.guard().agent("bot", ping_url=service.url) as agent:
        began = time.monotonic()
        agent.step("work")
        assert time.monotonic() - began < pings.PING_LIMIT / 2
        eventually(lambda: service.attempts)


def test_a_ping_that_hangs_is_given_up(bench, monkeypatch, caplog):
    monkeypatch.setattr(pings, "PING_LIMIT", 0.2)
    with Receiver("hang") as service:
        bench.guard().agent("bot", ping_url=service.url).step("work")
        eventually(lambda: "A ping to 127.0.0.1 failed. It gave no answer in 0.2 s" in caplog.text)


def test_failing_pings_are_logged_once_without_the_url(bench, caplog):
    caplog.set_level(logging.DEBUG)
    guard = bench.guard()
    with Receiver((404, {}, b"no check hunter2")) as service:
        for _ in range(3):
            guard.agent("bot", ping_url=f"{service.url}/hunter2").step("work")
            bench.titles()
            bench.clock.advance(30)
        assert len(service.attempts) == 3
    assert caplog.text.count("A ping to 127.0.0.1 failed. It answered 404") == 1
    assert "hunter2" not in caplog.text


def test_a_process_that_stood_still_gets_one_more_stall_period():
    timers = RunTimers(10, math.inf, now=0)
    late = 10 + FROZEN + 1
    assert [timers.take_stall(now) for now in (late, late + 9, late + 100, late + 200)] == [False, False, True, False]


@given(st.lists(st.tuples(st.booleans(), st.integers(1, 9)), max_size=30))
def test_the_limit_falls_when_the_unpaused_time_reaches_it(spans):
    timers, now, worked, fired = RunTimers(math.inf, 20, now=0), 0, 0, 0
    for paused, length in spans:
        timers.set_paused(paused, now)
        now += length
        worked += 0 if paused else length
        fired += timers.take_limit(now)
        assert fired == (worked >= 20)
