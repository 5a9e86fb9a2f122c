import asyncio
import functools
import gc
import inspect
import threading
import time

import pytest

import unhang
from tests.support.waiting import aeventually, eventually

SHORT = 0.5


class Source:
    """Gives its items, and then hangs until it is closed, as a response does."""

    def __init__(self, *items):
        self.items, self.closed = list(items), threading.Event()

    def __iter__(self):
        return self

    def __next__(self):
        if self.items:
            return self.items.pop(0)
        self.closed.wait(60)
        raise StopIteration

    def close(self):
        self.closed.set()


def until_it_stalls(items):
    seen = []
    with pytest.raises(unhang.OutcomeUnknown) as stall:
        seen.extend(items)
    return seen, stall.value.outcome.reason


def statuses(guard):
    guard.engine.flush(10)
    return [str(call.status) for call in guard.calls()]


@pytest.fixture
def let_go():
    event = threading.Event()
    yield event
    event.set()


def test_a_stream_passes_on_every_item_as_one_call(guard):
    assert list(guard.stream("tokens", [None, "a", 2])) == [None, "a", 2]
    assert statuses(guard) == ["ok"]


def test_a_stall_closes_the_source_and_does_not_block_the_next_stream(guard):
    source = Source("a", "b")
    assert until_it_stalls(guard.stream("tokens", source, budget=SHORT)) == (["a", "b"], "deadline")
    assert source.closed.wait(20)
    assert list(guard.stream("tokens", "ab")) == ["a", "b"]
    assert sorted(statuses(guard)) == ["ok", "unknown"]


async def test_an_async_source_runs_on_its_readers_loop_and_a_stall_closes_it(guard):
    seen, closed = [], asyncio.Event()

    async def tokens():
        try:
            yield asyncio.get_running_loop()
            await asyncio.Event().wait()
        finally:
            closed.set()

    with pytest.raises(unhang.OutcomeUnknown):
        async for item in guard.astream("tokens", tokens(), budget=SHORT):
            seen.append(item)
    await asyncio.wait_for(closed.wait(), 20)
    assert seen == [asyncio.get_running_loop()]


async def test_an_async_reader_takes_any_source(guard):
    async def tokens():
        yield "a"

    async def open_tokens():
        return tokens()

    for source in (["a"], tokens, open_tokens, open_tokens(), lambda: iter("a")):
        assert [item async for item in guard.astream("tokens", source)] == ["a"]
    with pytest.raises(TypeError, match="astream"):
        next(guard.stream("tokens", tokens))


def ticking(count, every):
    for number in range(count):
        time.sleep(every)
        yield number


def test_the_budget_is_for_each_item_and_max_budget_for_them_all(guard):
    assert len(list(guard.stream("tokens", ticking(30, 0.05), budget=1))) == 30
    assert (
        until_it_stalls(guard.stream("tokens", ticking(10_000, 0.01), budget=SHORT, max_budget=SHORT))[1] == "deadline"
    )


@pytest.mark.parametrize(("count", "each"), [(1, 1.5), (60, 0.025)])
def test_the_readers_own_time_does_not_count(guard, count, each):
    for _ in guard.stream("tokens", range(count), budget=1, max_budget=1):
        time.sleep(each)
    assert statuses(guard) == ["ok"]


def test_a_tool_that_hangs_between_two_items_still_has_its_own_deadline(guard, let_go):
    def summarise():
        for _ in guard.stream("tokens", "ab"):
            let_go.wait(60)

    assert guard.call("summarise", summarise, budget=SHORT).reason == "deadline"


def test_the_source_is_never_ahead_of_its_reader_and_a_reader_may_stop(guard):
    sent = []

    @guard.tool
    def send_all(people):
        try:
            for person in people:
                sent.append(person)
                yield person
        finally:
            sent.append("closed")

    for _ in range(2):
        mails = send_all(["ada", "bob"])
        assert next(mails) == "ada"
        mails.close()
    eventually(lambda: sent == ["ada", "closed"] * 2)
    assert statuses(guard) == ["ok", "ok"]


def test_one_stream_after_another_is_no_loop(make_guard):
    guard = make_guard(loops={"action": "refuse"})
    with guard.agent("writer"):
        assert [list(guard.stream("model", [turn])) for turn in range(20)] == [[turn] for turn in range(20)]


def test_an_observed_stream_is_read_on_its_readers_thread_and_never_given_up(guard):
    def tokens():
        yield threading.current_thread()
        time.sleep(0.3)
        yield unhang.current().id

    here, call_id = guard.stream("tokens", tokens, mode="observe", budget=0.05)
    assert here is threading.current_thread() and statuses(guard) == ["ok"]
    assert [(call.id, call.late) for call in guard.calls()] == [(call_id, True)]
    source = Source("a")
    first = next(guard.stream("tokens", source, mode="observe"))
    assert first == "a" and source.closed.is_set()


async def test_nor_is_an_observed_async_stream(guard):
    async def tokens():
        await asyncio.sleep(0.3)
        yield "a"
        yield "b"

    assert [token async for token in guard.astream("tokens", tokens, mode="observe", budget=0.05)] == ["a", "b"]


def test_the_replay_of_a_stream_is_refused_since_its_items_are_gone(guard):
    @guard.tool(call_id="task-7")
    def send():
        yield "sent"

    assert list(send()) == ["sent"]
    with pytest.raises(unhang.CallRefused, match="already"):
        list(send())


def test_a_forgotten_stream_ends(guard):
    source = Source("a")
    cycle = [guard.stream("tokens", source)]
    cycle.append(cycle)
    next(cycle[0])
    del cycle
    gc.collect()
    assert source.closed.wait(20)


def test_a_break_just_before_the_loop_ends_is_no_doubt(guard):
    @guard.tool
    async def tokens():
        yield "a"
        yield "b"

    async def first():
        async for token in tokens():
            return token
        return None

    assert asyncio.run(first()) == asyncio.run(first()) == "a"
    eventually(lambda: statuses(guard) == ["ok", "ok"])


async def test_a_reader_that_is_cancelled_stops_the_source(guard):
    source = Source("a")
    items = guard.astream("tokens", source, budget=60)
    await anext(items)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(anext(items), 0.05)
    await aeventually(source.closed.is_set)


def test_a_sources_own_error_reaches_the_reader_after_its_items(guard):
    def tokens():
        yield "a"
        raise ConnectionResetError

    items = guard.stream("tokens", tokens)
    assert next(items) == "a"
    with pytest.raises(ConnectionResetError):
        next(items)
    assert statuses(guard) == ["unknown"]


def test_a_stream_is_retried_only_before_its_first_item(guard):
    tries = []

    def tokens():
        tries.append(1)
        if len(tries) > 1:
            yield "a"
        raise ConnectionResetError

    seen = []
    with pytest.raises(ConnectionResetError):
        seen.extend(guard.stream("tokens", tokens, retries=5))
    assert (seen, len(tries)) == (["a"], 2)

    tries.clear()
    with pytest.raises(ConnectionResetError):  # Tried again, a generator that has raised would pass for an empty one.
        list(guard.stream("tokens", tokens(), retries=5))


def test_a_try_that_was_given_up_adds_no_item_to_its_retry(guard):
    retried, tries = threading.Event(), []

    def tokens():
        tries.append(1)
        if len(tries) == 1:
            retried.wait(60)
            yield "stale"
        retried.set()
        yield from ticking(3, 0.02)

    assert list(guard.stream("tokens", tokens, budget=SHORT, max_budget=60, retries=5)) == [0, 1, 2]


def passed_through(fn):
    return functools.wraps(fn)(lambda *args: fn(*args))


@pytest.mark.parametrize("way", ["decorated", "run_tool", "returned", "call"])
def test_a_write_that_yields_has_a_deadline_and_blocks_its_repeat(make_guard, let_go, way):
    guard, sent = make_guard(defaults={"budget": SHORT}), []

    def send(to):
        sent.append(to)
        yield "sending"
        let_go.wait(60)

    items_for = {
        "decorated": guard.tool(send),
        "run_tool": functools.partial(guard.run_tool, "send", send),
        "returned": guard.tool(passed_through(send)),
        "call": lambda to: guard.call("send", returns, {"to": to}).unwrap(),
    }[way]

    def returns(to):
        return send(to)

    assert until_it_stalls(items_for("ada")) == (["sending"], "deadline")
    with pytest.raises(unhang.CallRefused):
        list(items_for("ada"))
    assert next(items_for("bob")) == "sending" and sent == ["ada", "bob"]


async def test_a_decorated_generator_stays_a_generator(guard):
    @guard.tool
    def double():
        return 2 * (yield unhang.current().id)

    @guard.tool
    async def adouble():
        yield 2 * (yield)

    assert inspect.isgeneratorfunction(double) and inspect.isasyncgenfunction(adouble)
    items, aitems = double(), adouble()
    assert next(items) is not None and unhang.current().id is None
    with pytest.raises(StopIteration, match="42"):
        items.send(21)
    assert [await anext(aitems), await aitems.asend(21), await anext(aitems, "end")] == [None, 42, "end"]


def test_what_cannot_be_a_stream_is_refused_with_the_remedy(guard):
    def tokens():
        yield "a"

    with pytest.raises(TypeError, match="needs an iterable"):
        guard.stream("tokens", 7)
    with pytest.raises(TypeError, match=r"guard\.stream"):
        guard.call("tokens", tokens)
    with pytest.raises(TypeError, match='isolation="thread"'):
        next(guard.tool(tokens, isolation="process")())
    pinned = guard.tool(tokens, isolation="pinned")
    assert list(pinned()) == ["a"]
    assert "wait for itself" in guard.call("outer", lambda: list(pinned()), isolation="pinned").detail


@pytest.mark.parametrize("is_async", [False, True])
def test_the_replay_of_a_call_that_returned_a_generator_does_no_work(guard, is_async):
    sent = []

    def send():
        return (sent.append(to) for to in ["ada"])

    async def asend():
        return send()

    tool = asend if is_async else send
    assert list(guard.call("send", tool, call_id="task-7").unwrap()) == [None]
    assert guard.call("send", tool, call_id="task-7").unwrap() is None and sent == ["ada"]
