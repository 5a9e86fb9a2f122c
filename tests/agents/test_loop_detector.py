import dataclasses
import itertools
import pickle
import threading
import uuid

import pytest
from hypothesis import given
from hypothesis import strategies as st

from unhang.agents import digests, loop_rules
from unhang.agents.loops import Loop, LoopDetector


def flags(calls, seconds_apart=0.0):
    """The numbers, from 1, of the calls that were flagged."""
    now = 0.0
    detector = LoopDetector(clock=lambda: now)
    flagged = []
    for number, call in enumerate(calls, 1):
        now += seconds_apart
        if detector.observe(*call):
            flagged.append(number)
    return flagged


def rounds(count, calls_of_round):
    return [call for n in range(count) for call in calls_of_round(n)]


A = ("read", {"path": "a.py"}, "print(1)")
B = ("grep", {"for": "main"}, "no match")
C = ("ls", {}, ["a.py"])
FAILS = ("fetch", {"url": "/a"}, "502 Bad Gateway", True)
PENDING = ("job_status", {"job": 7}, "pending")

HEALTHY = {
    "a job that advances": lambda n: [("job_status", {"job": 7}, {"state": "running", "done": f"{n}%"})],
    "empty days": lambda n: [("events", {"until": f"2026-01-{n:02}T23:59:59"}, [])],
    "a countdown": lambda n: [("job_status", {"job": 7}, f"ETA {100 - n}s")],
    "a debugger": lambda n: [("gdb", {"command": "next"}, f"#0 main () at a.c:{n}")],
    "a debugger in a for loop": lambda n: [("pdb", {"command": "n"}, f"-> line {n % 2}")],
    "a debugger on instructions": lambda n: [("gdb", {"command": "si"}, f"0x00005555555a{n:04x} in main ()")],
    "pages by number": lambda n: [("search", {"page": n}, [{"id": n}])],
    "pages by cursor": lambda n: [("search", {"cursor": str(uuid.uuid4())}, {"items": [{"id": n}]})],
    "pages with no argument": lambda n: [("next_page", {}, [f"row {n}"])],
    "run, edit, run": lambda n: [("test", {}, "1 failed", True), ("edit", {"line": n}, "ok")],
    "lint, run, edit": lambda n: [("lint", {}, "clean"), ("test", {}, "1 failed", True), ("edit", {"line": n}, "ok")],
    "deleting rows by id": lambda n: [("delete", {"id": str(uuid.uuid4())}, "ok")],
    "booking a series": lambda n: [("book", {"at": f"2026-03-01T10:{n:02}:00Z"}, {"id": n})],
    "a failure whose output changes": lambda n: [("test", {}, f"{50 - n} failed", True)],
    "a change deep in a long text": lambda n: [("log", {}, "x" * 50_000 + str(n) + "x" * 50_000)],
    "a change deep in a long list": lambda n: [("table", {}, [*[0] * 5000, n, *[0] * 5000])],
    "results that cannot be compared": lambda n: [("connect", {}, threading.Lock())],
}


@pytest.mark.parametrize("work", HEALTHY)
def test_work_that_brings_news_is_no_loop(work):
    assert flags(rounds(40, HEALTHY[work])) == []


@pytest.mark.parametrize(
    ("calls", "first"),
    [
        ([FAILS] * 9, 3),
        ([A, B] * 5, 4),
        ([A, FAILS] * 5, 6),
        ([A] * 9, 6),
        ([A, B, C] * 5, 9),
        ([("sql", {"query": f"attempt {n}"}, "no such table", True) for n in range(12)], 7),
        ([("sql", {"query": f"attempt {n}"}, f"no column {n % 2}", True) for n in range(12)], 9),
    ],
)
def test_a_loop_is_flagged_from_this_call_on(calls, first):
    assert flags(calls) == list(range(first, len(calls) + 1))


@pytest.mark.parametrize(
    "stamp", ["2026-03-01T10:0{}:00Z", "10:00:0{}", "177235920{}", "177235920{}.25", "177235920{}000"]
)
def test_the_same_failing_call_with_only_a_timestamp_changed_is_a_loop(stamp):
    times = [stamp.format(n) for n in range(3)]
    assert flags([("fetch", {"url": "/a", "at": at}, f"{at} upstream said 502", True) for at in times]) == [3]


@pytest.mark.parametrize(
    "receipt",
    [
        lambda n: {"id": n, "status": "sent"},
        lambda n: {"message_id": f"m-{n}"},
        lambda n: f'{{"ticketId": "T{n}"}}',
        lambda n: f"Created ticket #{n}",
        lambda n: f"queued as {uuid.UUID(int=n)}",
        lambda n: f"charge ch_3Mq8fK2eZvKYlo2C{n}",
        lambda n: f"sent in 0.{n}1s",
    ],
)
def test_the_same_write_over_and_over_is_a_loop_whatever_ids_it_gets(receipt):
    calls = [("send", {"to": "a", "request_id": n, "text": f"hi at 10:00:0{n + 1}"}, receipt(n)) for n in range(6)]
    assert flags(calls) == [6]


def test_a_few_slow_polls_pass_but_not_endless_ones():
    assert flags([PENDING] * 16, seconds_apart=30) == [16]
    assert flags([PENDING, ("sleep", {"seconds": 30}, None)] * 6, seconds_apart=15) == []


@pytest.mark.parametrize(
    "one_round",
    [
        [("shell", {"command": "sleep 30"}, ""), ("shell", {"command": "ci status"}, "running")],
        [("sleep", {"seconds": 30}, None), ("shell", {"command": "gh pr checks"}, "pending", True)],
        [("shell", {"command": "sleep 30 && gh pr checks"}, "pending", True)],
    ],
)
def test_sleeping_and_asking_again_is_waiting_for_half_an_hour(one_round):
    apart = 30 / len(one_round)
    first = flags(one_round * 90, seconds_apart=apart)[0]
    assert loop_rules.LONGEST_WAIT < first * apart < loop_rules.LONGEST_WAIT + 600
    assert flags(one_round * 6, seconds_apart=0.1)  # That is no wait.


@pytest.mark.parametrize(
    "text",
    ["refused (attempt {})", "gave up after {}s", "retry {}/999: no route", "failed {} attempts", "down for {}m 3s"],
)
def test_a_counter_in_an_error_is_not_news(text):
    assert flags([("deploy", {}, text.format(n), True) for n in range(7, 10)]) == [3]


def test_a_counter_is_not_news_where_a_failure_looks_like_a_success():
    assert flags([("deploy", {}, f"refused after {n}s, attempt {n}") for n in range(6)]) == [6]


@pytest.mark.parametrize(
    "answer",
    [lambda n: [], lambda n: "", lambda n: f"No results for 'fix {n}'", lambda n: f"top hit {n % 3}: " + "text " * 50],
)
def test_calls_that_differ_a_little_and_bring_nothing_new_are_a_loop_in_the_end(answer):
    assert 60 <= flags([("search", {"query": f"fix {n}"}, answer(n)) for n in range(70)])[0] <= 63
    with_a_find = [("search", {"query": f"fix {n}"}, answer(n) if n % 50 else f"page {n}") for n in range(300)]
    assert flags(with_a_find) == []


@pytest.mark.parametrize("receipt", [None, True, 1, "ok", "Deleted.", {"id": 7}, {"success": True, "errors": []}])
def test_bulk_work_is_no_loop_however_long(receipt):
    assert flags([("delete", {"row": n}, receipt) for n in range(300)]) == []


def test_a_harnesss_routine_between_real_steps_is_no_loop():
    routine = [("shell", {"command": f"check {part}"}, f"{part} is fine") for part in "abcdefgh"]
    assert flags(rounds(30, lambda n: [*routine, ("read", {"page": n}, f"row {n}")])) == []
    assert flags(routine * 3)[0] == 17


def test_a_run_that_is_getting_on_may_look_at_two_things_twice():
    assert flags([*(("read", {"page": n}, f"row {n}") for n in range(12)), *[A, B] * 3]) == [18]


def test_the_calls_of_one_turn_that_fail_alike_are_one_try():
    detector = LoopDetector()
    turns = [[detector.observe("get", [turn, n], "503", True, turn=turn) for n in range(10)] for turn in range(7)]
    assert [any(turn) for turn in turns] == [False] * 6 + [True]


def test_a_slow_failure_is_no_poll():
    assert flags([FAILS] * 3, seconds_apart=30) == [3]


def test_asking_again_after_a_long_silence_is_no_loop():
    assert flags([FAILS, FAILS, FAILS, *[A, B] * 20], seconds_apart=loop_rules.FORGET_AFTER + 1) == []


def test_news_ends_a_loop():
    assert flags([A, B, A, B, C, A]) == [4]


def test_the_summary_names_the_tools_and_quotes_nothing():
    detector = LoopDetector()
    calls = [("read", {"token": "hunter2"}, "hunter3"), ("evil\x1b[2J" + "x" * 500, {}, "")] * 2
    loop = [detector.observe(*call) for call in calls][-1]
    assert loop.summary.startswith("read and 'evil")
    assert loop.summary.isprintable()
    assert len(loop.summary) < 200
    assert b"hunter" not in pickle.dumps(detector)


def test_a_tool_that_failed_only_once_is_not_blamed_for_a_loop_of_errors():
    detector = LoopDetector()
    for number, tool in enumerate(["greet", "slow", "job", *["slow"] * 6]):
        loop = detector.observe(tool, {"number": number}, f"Unknown tool: {tool}", error=True)
    assert loop == Loop("slow failed 7 times with the same error, and nothing succeeded in between.", ("slow",))


def test_records_and_exceptions_are_compared_by_content():
    row = dataclasses.make_dataclass("Row", ["value"])
    assert flags([("get", {}, row(1)) for _ in range(6)]) == [6]
    assert flags([("get", {}, row(n)) for n in range(9)]) == []
    assert flags([("get", {}, KeyError("a"), True) for _ in range(3)]) == [3]


def test_an_opaque_argument_counts_only_while_it_is_the_same_object():
    class Session:
        pass

    assert flags([("get", {"session": Session()}, "ok")] * 6) == [6]
    detector = LoopDetector()  # Each of these is freed at once, and the next gets its address.
    assert not any(detector.observe("get", {"session": Session()}, "ok") for _ in range(20))


def test_odd_and_huge_values_count_as_news():
    class Hostile(list):
        def __iter__(self):
            raise RuntimeError

    circular = []
    circular.append(circular)
    bomb = []
    for _ in range(30):
        bomb = [bomb] * 10
    long_text, long_list = "x" * (digests.MAX_CHARACTERS + 1), [0] * digests.MAX_ITEMS
    for value in (Hostile(), circular, bomb, long_text, long_list, 10**100_000, itertools.count()):
        assert flags([("tool", value, value)] * 7) == []


@pytest.mark.parametrize(("depth", "flagged"), [(30, [6]), (40, [])])
def test_a_value_nested_too_deep_counts_as_news(depth, flagged):
    value = "same"
    for _ in range(depth):
        value = [value]
    assert flags([("tool", {}, value)] * 6) == flagged


@pytest.mark.parametrize(("before", "after", "flagged"), [(2000, 9000, [6]), (9000, 2000, [6]), (2100, 2100, [])])
def test_a_timestamp_is_passed_over_only_near_the_ends_of_a_text(before, after, flagged):
    assert flags([("log", {}, f"{' ' * before}10:00:0{n}{' ' * after}") for n in range(6)]) == flagged


@pytest.mark.parametrize(("length", "is_seen"), [(24, True), (25, False)])
def test_a_round_longer_than_the_history_is_not_seen(length, is_seen):
    assert bool(flags([("read", {"page": n}, f"row {n}") for n in range(length)] * 3)) is is_seen


def test_memory_does_not_grow_with_the_run():
    detector = LoopDetector()

    def held_after(calls):
        for n in calls:
            detector.observe(f"tool{n}", {"n": n}, f"error {n}", True)
        return len(pickle.dumps(detector))

    early, late = held_after(range(100)), held_after(range(100, 1100))
    assert late < 1.2 * early


values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary(),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text() | st.integers(), inner, max_size=4),
    max_leaves=8,
)


@given(st.text(), values, values, st.booleans())
def test_any_call_repeated_is_a_loop_and_twice_is_not(tool, args, result, error):
    assert flags([(tool, args, result, error)] * 6)[0] == (3 if error else 6)


@given(st.lists(st.tuples(st.sampled_from("ab"), st.integers(0, 1), st.booleans()), max_size=40))
def test_calls_whose_results_are_all_new_are_never_a_loop(calls):
    assert flags([(tool, args, f"line {n}", error) for n, (tool, args, error) in enumerate(calls)]) == []


@given(st.dictionaries(st.text(), st.integers(), max_size=5))
def test_the_order_of_keys_does_not_matter(args):
    backwards = dict(reversed(args.items()))
    assert flags([("tool", each, "no", True) for each in (args, backwards, args)]) == [3]
