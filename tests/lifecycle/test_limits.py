"""`max_abandoned` and the breaker."""

from tests.lifecycle.bench import DECLINED, LOST, PAID


def attempt(bench, ending, number, **policy):
    call = bench.call(args={"number": number}, **policy)
    bench.end(call, ending)
    outcome = bench.outcome(call)
    return outcome.reason or outcome.status


def test_past_max_abandoned_a_tool_is_refused_until_one_ends(bench):
    def send(to):
        bench.outcome(call := bench.call("mail", args={"to": to}, budget=1, max_abandoned=2))
        return call

    calls = [send(to) for to in "abca"]
    assert [call.outcome.reason for call in calls] == ["deadline", "deadline", "overloaded", "deadline"]  # One joined.
    assert attempt(bench, PAID, 0) == "ok"  # Another tool.
    bench.end(calls[1])
    assert (send("d").outcome.reason, len(bench.started)) == ("deadline", 4)


def test_the_breaker_opens_on_unknowns_in_a_row_and_tries_one_call_after_its_pause(bench):
    policy = {"breaker": {"after": 2, "pause": 60}}
    assert [attempt(bench, LOST, n, **policy) for n in range(3)] == [*["connection_lost"] * 2, "breaker_open"]
    bench.wait(59.9)
    assert attempt(bench, PAID, 3, **policy) == "breaker_open"
    bench.wait(0.2)
    assert [attempt(bench, LOST, n, **policy) for n in (4, 5)] == ["connection_lost", "breaker_open"]
    bench.wait(60)
    trial = bench.call(**policy)
    assert attempt(bench, PAID, 6, **policy) == "breaker_open"
    bench.end(trial)
    assert attempt(bench, PAID, 7, **policy) == "ok"


def test_an_answer_even_an_error_resets_the_breaker(bench):
    endings = [LOST, DECLINED, LOST, DECLINED, DECLINED]
    assert "breaker_open" not in [attempt(bench, ending, n, breaker=2) for n, ending in enumerate(endings)]


def test_a_refused_repeat_does_not_use_up_the_breakers_trial(bench):
    assert attempt(bench, LOST, 1, breaker=1) == "connection_lost"
    bench.wait(30)
    assert [attempt(bench, PAID, n, breaker=1) for n in (1, 2, 3)] == ["unsafe_repeat", "ok", "ok"]
