"""Many calls at once cost neither a thread nor a commit each."""

import asyncio
import sqlite3
import threading
from contextlib import closing

import pytest

from tests.support.waiting import aeventually
from unhang import Status
from unhang.journal import Query
from unhang.system import background

LONG_ENOUGH = 100


@pytest.mark.parametrize(("count", "kinds"), [(10_000, 10_000), (2000, 1)], ids=["different", "equal"])
async def test_a_burst_of_async_writes_all_run_on_a_few_threads(make_guard, shared_location, count, kinds):
    guard, threads = make_guard(shared_location), []

    async def write(order):
        threads.append(threading.active_count())

    before = threading.active_count()
    calls = [guard.acall("write", write, {"order": {"ids": [n % kinds]}}, budget=LONG_ENOUGH) for n in range(count)]
    assert {outcome.status for outcome in await asyncio.gather(*calls)} == {"ok"}
    assert (len(threads), max(threads) - before < 36) == (count, True)
    guard.engine.recorder.flush(LONG_ENOUGH)
    with guard.engine.journal.reading(LONG_ENOUGH) as store:
        assert len(store.calls(Query(status=Status.OK, limit=count * 2))) == count


async def test_a_read_does_not_wait_behind_writes_for_a_locked_journal(make_guard, tmp_path):
    guard, ran = make_guard(tmp_path / "calls.db"), []

    async def tool(name):
        ran.append(name)

    with closing(sqlite3.connect(tmp_path / "calls.db", isolation_level=None, timeout=LONG_ENOUGH)) as other:
        other.execute("BEGIN IMMEDIATE")
        writes = asyncio.gather(*(guard.acall("write", tool, {"name": n}, budget=1) for n in range(20)))
        read = asyncio.create_task(guard.acall("read", tool, {"name": "read"}, effect="read", budget=LONG_ENOUGH))
        await aeventually(read.done)
        assert {outcome.reason for outcome in await writes} == {"journal_down"}
    assert ran == ["read"]


def test_a_queue_gives_way_to_each_wave_of_a_burst_and_loses_nothing(monkeypatch):
    pauses, delivered = [], []
    monkeypatch.setattr(background, "LONGEST_BURST", LONG_ENOUGH)
    monkeypatch.setattr(background, "let_burst_pass", lambda waiting, _, longest: pauses.append((waiting[0], longest)))

    def deliver(item):
        delivered.append(item)
        for later in {0: range(1, 50), 20: range(50, 100)}.get(item, ()):
            queue.send(later)

    queue = background.BackgroundQueue(deliver, 1000)
    queue.send(0)
    assert queue.wait_until_idle(LONG_ENOUGH)
    assert delivered == list(range(100))
    (before_first, first_limit), (before_second, second_limit) = pauses
    assert (before_first, before_second) == (1, 21)
    assert second_limit < first_limit
