import sqlite3
import time
from contextlib import closing, suppress

import pytest

from tests.support.waiting import eventually
from unhang.agents import record, state, writer
from unhang.agents.record import list_runs, live_runs
from unhang.agents.run import AgentRun


def stored(guard, read=list_runs):
    guard.engine.runs.flush(20)
    with guard.engine.journal.reading() as store:
        return read(store)


def test_a_run_is_kept_with_its_latest_steps_redacted(bench):
    guard = bench.guard()
    with guard.agent("bot", run="ticket-42") as agent:
        for number in range(state.MOST_STEPS + 5):
            agent.step(f"step {number} password=hunter2hunter2")
        [live] = stored(guard, live_runs)
    [run] = stored(guard)
    assert (live.id, live.ended, stored(guard, live_runs)) == (run.id, None, [])
    assert (run.agent, run.run, run.end, run.step_count) == ("bot", "ticket-42", "finished", state.MOST_STEPS + 5)
    assert len(run.steps) == state.MOST_STEPS
    assert run.steps[0].name.startswith("step 5 ")
    assert run.started <= run.steps[0].started <= run.steps[-1].started <= run.beat <= run.ended
    assert "hunter2" not in repr(run)


def test_long_names_are_cut(bench):
    guard = bench.guard()
    with guard.agent("a" * 300, run="r" * 300) as agent:
        agent.step("s" * 300)
    [run] = stored(guard)
    assert {len(run.agent), len(run.run), len(run.steps[0].name)} == {200}


@pytest.mark.parametrize(
    ("error", "end"),
    [
        (ValueError(), "failed"),
        (SystemExit(0), "finished"),
        (SystemExit(1), "failed"),
        (KeyboardInterrupt(), "cancelled"),
    ],
)
def test_the_record_says_how_the_block_ended(bench, error, end):
    guard = bench.guard()
    with suppress(type(error)), guard.agent("bot"):
        raise error
    assert [run.end for run in stored(guard)] == [end]


def test_each_block_of_a_named_run_has_its_own_record(bench):
    guard = bench.guard()
    agent = guard.agent("bot", run="chat-1")
    for _ in range(2):
        with agent, agent:
            pass
    with guard.agent("bot", run="chat-1"):
        runs = stored(guard)
    assert [run.end for run in runs] == [None, "finished", "finished"]
    assert len({run.run_key for run in runs}) == 1


def test_a_run_whose_end_cannot_be_seen_is_recorded_but_promises_nothing(bench):
    guard = bench.guard()
    with AgentRun(guard.engine, "session"):
        guard.call("work", lambda: None)
    assert [(run.agent, run.reports_by) for run in stored(guard)] == [("session", None)]
    assert stored(guard, live_runs) == []


def test_an_idle_run_keeps_reporting(bench):
    guard = bench.guard()
    with guard.agent("bot", stall=100):
        [first] = stored(guard, live_runs)
        bench.clock.advance(20)
        bench.pass_time(20)
        assert stored(guard, live_runs)[0].reports_by >= first.reports_by + 20


def test_a_flood_of_steps_makes_few_writes(bench, monkeypatch):
    writes = []
    monkeypatch.setattr(writer, "to_document", lambda *what: writes.append(what) or record.to_document(*what))
    began = time.monotonic()
    with bench.guard().agent("bot") as agent:
        for _ in range(300):
            agent.step("work")
            time.sleep(0.001)
        eventually(lambda: writes)
    assert len(writes) <= 3 + (time.monotonic() - began) / writer.PAUSE


def test_a_locked_journal_holds_up_no_run_and_gets_the_record_later(bench, monkeypatch):
    monkeypatch.setattr(writer, "PAUSE_AFTER_FAULT", 0.1)
    monkeypatch.setattr(writer, "MOST_PENDING", 3)
    guard = bench.guard()
    guard.call("create_the_journal", lambda: None)
    with closing(sqlite3.connect(bench.journal, timeout=20)) as other:
        other.execute("BEGIN IMMEDIATE")
        for number in range(20):
            with guard.agent(f"bot {number}") as agent:
                agent.step("work")
    runs = eventually(lambda: stored(guard))
    assert 3 <= len(runs) < 20
    assert {run.end for run in runs} == {"finished"}


def test_records_expire(bench):
    guard = bench.guard()
    with guard.agent("bot"):
        pass
    assert stored(guard)
    with guard.engine.journal.transaction("prune") as store:
        store.prune(now=time.time() + record.KEEP + 60, started_before=0, limit=100)
    assert stored(guard) == []
