"""Races that the crash test meets once in thousands of calls, each held still at the moment that matters."""

import asyncio
import subprocess
import sys
import time

import pytest
from msgspec.structs import replace

from tests.support.hanging import SHORT, Events
from tests.support.waiting import eventually
from unhang import Status
from unhang.guard.near import NearRepeats
from unhang.journal import Query


def records(guard):
    with guard.engine.journal.reading() as store:
        return store.calls(Query())


async def test_a_write_stays_open_to_other_processes_until_its_task_has_the_result(make_guard, shared_location):
    guard = make_guard(shared_location)
    events = Events(guard)
    caller = asyncio.create_task(guard.acall("pay", lambda: "paid"))
    await asyncio.sleep(0)
    events.first("ok")  # This blocks the loop, so the task cannot take its result.
    time.sleep(0.2)  # For a closing record to land, if one were sent.
    assert [record.open for record in records(guard)] == [True]
    caller.cancel()
    with pytest.raises(asyncio.CancelledError):
        await caller
    assert eventually(lambda: records(guard)[0].late)
    assert records(guard)[0].open


def test_a_short_budget_does_not_cut_short_the_wait_for_news_of_an_equal_write(make_guard, shared_location):
    guard, ran = make_guard(shared_location), []

    def pay():
        ran.append(True)

    guard.call("pay", pay)
    [first] = eventually(lambda: [record for record in records(guard) if not record.open])
    program = "from unhang.system.owner import this_process; print(this_process(), flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        owner, status = other.stdout.readline().decode().strip(), Status.RUNNING
        guard.engine.journal.save([replace(first, id="0" * 16, owner=owner, status=status, open=True, deadline=None)])
        assert guard.call("pay", pay, budget=0.6).status == "refused"
        other.communicate(b"\n")
    assert ran == [True]


def test_a_repeat_gets_the_result_that_comes_while_it_reads_the_journal(make_guard, tmp_path, mailer, monkeypatch):
    guard, find = make_guard(tmp_path / "calls.db"), NearRepeats.find
    first = guard.call("mail", mailer.send, budget=SHORT)

    def find_as_the_first_ends(*args):
        mailer.let_go.set()
        eventually(lambda: first.id in guard.engine.driver.kept)
        return find(*args)

    monkeypatch.setattr(NearRepeats, "find", find_as_the_first_ends)
    repeat = guard.call("mail", mailer.send)
    assert (repeat.status, repeat.id, repeat.late) == ("ok", first.id, True)
