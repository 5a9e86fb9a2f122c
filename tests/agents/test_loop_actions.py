import asyncio
import contextvars
import threading

import pytest

import unhang
from unhang.agents import loop_rules, runs
from unhang.agents.run import AgentRun

LOOPING = "Agent bot is in a loop"


def broken(**_):
    raise ValueError("no such table")


def notes(guard, count, fn=broken, **policy):
    return [guard.call("query", fn, {"sql": "select 1"}, **policy).note for _ in range(count)]


def test_a_loop_gives_one_alert_and_a_note_beside_each_result(bench):
    guard = bench.guard()
    with guard.agent("bot", run="ticket-42") as agent:
        agent.step("look up")
        outcomes = [guard.call("query", broken, {"sql": "hunter2"}) for _ in range(8)]
    assert [outcome.status for outcome in outcomes] == ["failed"] * 8
    assert ["looks like a loop" in outcome.for_model() for outcome in outcomes] == [False] * 2 + [True] * 6
    assert bench.titles() == [LOOPING]
    message = bench.receiver.received[0].message
    assert "query failed in the same way" in message
    assert "agent bot, run ticket-42, step look up" in message
    assert "hunter2" not in message


def test_lambdas_that_hold_different_values_are_different_calls(bench):
    guard, saved = bench.guard(), []

    def save(row):
        return guard.call("save", lambda: saved.append(row)).note

    with guard.agent("bot"):
        assert not any(save(row) for row in [*range(10), *({"row": n} for n in range(10))])
        assert [save("again") for _ in range(6)][-1]


@pytest.mark.parametrize("fails", [False, True])
async def test_calls_that_are_made_together_are_one_try(bench, fails):
    guard, all_began = bench.guard(), asyncio.Barrier(10)

    async def fetch(page):
        await all_began.wait()
        return broken() if fails else "same"

    async def one_turn():
        calls = [guard.acall("fetch", fetch, {"page": n * fails}, effect="read") for n in range(10)]
        return any(outcome.note for outcome in await asyncio.gather(*calls))

    async with guard.agent("bot"):
        noted = [await one_turn() for _ in range(7)]
    assert (noted[:2], noted[-1]) == ([False, False], True)


def test_a_note_leaves_the_value_alone(bench):
    guard = bench.guard()
    with guard.agent("bot"):
        last = [guard.call("read", lambda: "text") for _ in range(6)][-1]
    assert (last.status, last.value) == ("ok", "text")
    assert "same result" in last.note


def test_refuse_stops_the_calls_of_the_loop_until_something_changes(bench):
    guard = bench.guard(loops={"action": "refuse"})
    ran = []

    @guard.tool
    def run_tests():
        ran.append(1)
        raise ValueError("1 failed")

    with guard.agent("bot"):
        for _ in range(3):
            with pytest.raises(ValueError, match="1 failed"):
                run_tests()
        for _ in range(3):
            with pytest.raises(unhang.CallRefused, match="going in circles") as refused:
                run_tests()
        assert (refused.value.outcome.reason, refused.value.outcome.safe_to_retry, len(ran)) == ("loop", False, 3)
        assert guard.call("edit", lambda: "ok").status == "ok"
        with pytest.raises(ValueError, match="1 failed"):
            run_tests()
    assert bench.titles() == [LOOPING]


def test_a_refusal_lapses_when_the_run_has_been_idle(bench):
    guard = bench.guard(loops={"action": "refuse"})
    with guard.agent("bot"):
        notes(guard, 3)
        assert guard.call("query", broken, {"sql": "select 1"}).reason == "loop"
        bench.clock.advance(loop_rules.FORGET_AFTER + 1)
        assert guard.call("query", broken, {"sql": "select 1"}).status == "failed"


@pytest.mark.parametrize("config", [{"loops": {"action": "off"}}, {"tools": {"query": {"polls": True}}}])
def test_off_and_polls_see_no_loop(bench, config):
    guard = bench.guard(**config)
    with guard.agent("bot"):
        assert notes(guard, 10) == [None] * 10
    assert bench.titles() == []


def test_sleeping_between_polls_is_no_loop(bench):
    guard = bench.guard()
    with guard.agent("bot"):
        for _ in range(10):
            assert guard.call("status", lambda: "pending", polls=True).note is None
            assert guard.call("sleep", lambda: None).note is None


def test_runs_and_tenants_are_counted_apart(bench):
    guard = bench.guard()
    for labels in ({}, {}, {"run": "a"}, {"run": "b"}, {"run": "a", "scope": "other tenant"}):
        with guard.agent("bot", **labels):
            assert notes(guard, 2) == [None, None]
    assert notes(guard, 5) == [None] * 5  # Outside any run.


def test_a_loop_is_seen_across_the_blocks_of_a_named_run_and_alerts_once(bench):
    seen = []
    for guard in (bench.guard(), bench.guard()):
        for _ in range(4):
            with guard.agent("bot", run="chat-1"):
                seen += notes(guard, 1)
    assert [bool(note) for note in seen] == [False, False, True, True] * 2
    assert bench.titles() == [LOOPING]


def test_only_the_latest_named_runs_are_remembered(bench, monkeypatch):
    monkeypatch.setattr(runs, "MOST_NAMED", 2)
    guard = bench.guard()
    for name in "abcabcabc":
        with guard.agent("bot", run=name):
            assert notes(guard, 1) == [None]


def test_a_session_that_loops_again_much_later_alerts_again(bench):
    guard = bench.guard()
    with AgentRun(guard.engine, "bot"):
        notes(guard, 3)
        assert bench.titles() == [LOOPING]
        bench.clock.advance(loop_rules.ONE_ALERT_FOR + 1)
        notes(guard, 3)
    assert bench.titles() == [LOOPING] * 2


def test_what_a_tool_calls_in_turn_is_not_the_agents_loop(bench):
    guard = bench.guard()
    with guard.agent("bot"):
        assert guard.run_tool("batch", lambda: notes(guard, 5)) == [None] * 5


def test_a_sub_agent_has_loops_of_its_own(bench):
    guard = bench.guard()

    def delegate():
        with guard.agent("researcher"):
            notes(guard, 3)

    with guard.agent("bot"):
        assert guard.call("delegate", delegate).note is None
    assert bench.titles() == ["Agent researcher is in a loop"]


def test_a_fresh_idempotency_key_is_not_news(bench):
    guard = bench.guard()

    def pay(amount, key=None):
        return "paid"

    with guard.agent("bot"):
        outcomes = [guard.call("pay", pay, {"amount": 5, "key": f"k{n}"}, key_arg="key") for n in range(6)]
    assert outcomes[-1].note


def test_a_tool_that_times_out_is_hanging_and_not_looping(bench):
    guard = bench.guard()

    def times_out(sql):
        raise TimeoutError

    with guard.agent("bot"):
        assert notes(guard, 3, times_out, effect="read") == [None] * 3
        assert bench.titles() == ["Tool query is hanging (3 timeouts)"]
        assert notes(guard, 4, times_out)[-1]  # A write: the agent goes on asking although it is refused.


def test_many_looping_runs_give_a_bounded_number_of_alerts(bench):
    guard = bench.guard()
    for _ in range(runs.MOST_ALERTS + 3):
        with guard.agent("bot"):
            notes(guard, 3)
    assert bench.titles() == [LOOPING] * runs.MOST_ALERTS
    assert sum("only logged" in request.message for request in bench.receiver.received) == 1


def test_alerts_come_again_once_a_flood_of_them_has_left_the_window(bench, monkeypatch):
    monkeypatch.setattr(runs, "MOST_ALERTS", 1)
    guard, counts = bench.guard(), []
    for wait in (0, runs.ALERT_WINDOW / 2, runs.ALERT_WINDOW / 2):
        bench.clock.advance(wait)
        with guard.agent("bot"):
            notes(guard, 3)
        counts.append(len(bench.titles()))
    assert counts == [1, 1, 2]


@pytest.mark.parametrize("harness", ["threads", "steps", "an adapter"])
def test_one_turns_calls_that_fail_at_once_are_one_try_and_seven_such_turns_are_a_loop(bench, monkeypatch, harness):
    monkeypatch.setattr("unhang.agents.loop_actions.MODEL_TAKES", 60)
    guard, noted = bench.guard(), []

    def call(turn, page, called):
        noted.append((turn, guard.call("fetch", broken, {"page": f"{turn}.{page}"}, effect="read").note))
        called.set()
        if harness == "threads":
            bench.release.wait()  # Or the next thread might get this one's id.

    with guard.agent("bot") as agent:
        agent.step("plan")
        for turn in range(7):
            bench.clock.advance(61)
            {"threads": lambda: None, "steps": lambda: agent.step("turn"), "an adapter": agent.begin_turn}[harness]()
            for page in range(8):
                called = threading.Event()
                if harness == "threads":
                    threading.Thread(target=contextvars.copy_context().run, args=(call, turn, page, called)).start()
                else:
                    call(turn, page, called)
                assert called.wait(60)
    assert [turn for turn, note in noted if note] == [6]


def test_a_script_that_fails_with_ever_new_arguments_is_a_loop(bench):
    guard = bench.guard()
    with guard.agent("bot"):
        assert [guard.call("query", broken, {"sql": n}).note for n in range(7)][-1]


def test_naming_a_tool_that_is_not_there_again_and_again_is_a_loop(bench):
    with bench.guard().agent("bot") as agent:
        assert [bool(agent.missing_tool("serach", {"q": "a"})) for _ in range(3)] == [False, False, True]
    assert bench.titles() == [LOOPING]
