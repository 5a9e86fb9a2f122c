"""Long work goes on past its budget, and its result can be fetched or is told."""

import asyncio
import subprocess
import threading

import pytest

import unhang
from tests.support.cli import python
from tests.support.hanging import LONG, SHORT
from tests.support.waiting import eventually


@pytest.fixture
def guard(make_guard, location):
    return make_guard(location)


@pytest.fixture
def start(guard, mailer):
    def export():
        unhang.current().progress("page 3", partial=3)
        return {"file": mailer.send()}

    return lambda **policy: guard.call("export", export, **{"budget": SHORT, "background": "30m"} | policy)


@pytest.mark.parametrize("effect", ["read", "write"])
def test_a_job_goes_on_and_its_result_is_fetched(guard, start, mailer, effect):
    job = start(effect=effect, retries=3, max_budget=2 * SHORT)
    assert (job.status, job.reason, job.running) == ("unknown", "deadline", True)
    assert all(words in job.for_model() for words in ("page 3", "unhang_result", job.id))
    waited = guard.result(job.id, budget=0.05)
    assert (waited.running, waited.partial, "page 3" in waited.for_model()) == (True, 3, True)
    threading.Timer(0.1, mailer.let_go.set).start()
    for _ in range(2):
        result = guard.result(job.id, budget=LONG)
        assert (result.value, result.running, result.id) == ({"file": "sent to a@example.com"}, False, job.id)
    assert (len(mailer.sent), start().late, len(mailer.sent)) == (1, False, 2)


def test_a_job_that_fails_gives_its_error(guard, start, mailer):
    job = start()
    mailer.error = ValueError("no space")
    mailer.let_go.set()
    result = guard.result(job.id, budget=LONG)
    assert (result.status, result.error) == ("failed", mailer.error)


def test_a_job_is_stopped_when_its_time_in_the_background_is_over(guard, start):
    result = guard.result(start(background=SHORT).id, budget=LONG)
    assert (result.status, result.running, result.elapsed < LONG) == ("unknown", False, True)


async def test_cancelling_a_wait_leaves_the_job_running(guard):
    let_go = asyncio.Event()

    async def export():
        return await let_go.wait()

    job = await guard.acall("export", export, budget=SHORT, background=LONG)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(guard.aresult(job.id, budget=LONG), 0.1)
    let_go.set()
    assert (await guard.aresult(job.id, budget=LONG)).value is True


def test_a_command_goes_on_too(guard, tmp_path):
    job = guard.shell("until [ -e go ]; do sleep 0.05; done; echo built", cwd=tmp_path, budget=1, background=LONG)
    (tmp_path / "go").touch()
    assert guard.result(job.id, budget=LONG).value.stdout == "built\n"


def test_a_model_fetches_only_the_results_of_its_own_run(guard, start, mailer):
    fetch = guard.result_tool(budget=LONG)
    with guard.agent("bot", run="ada"):
        job = start()
    mailer.let_go.set()
    with guard.agent("bot", run="bob"), pytest.raises(unhang.UnhangError, match="made no call"):
        guard.result(job.id)
    assert "made no call" in fetch(job.id)
    with guard.agent("bot", run="ada"):
        assert "made no call" in fetch("")
        told = guard.dispatch({"name": fetch.__name__, "args": {"call_id": job.id}}, {fetch.__name__: fetch})
    assert ("sent to a@example.com" in told.for_model(), told.note) == (True, None)


def test_another_process_waits_for_the_stored_text(make_guard, shared_location):
    program = """
        import sys, unhang
        with unhang.Guard(journal=sys.argv[1]) as guard:
            job = guard.call("export", lambda: sys.stdin.readline().strip(), budget=2, background=60)
            guard.calls()
            print(job.id, flush=True)
            guard.result(job.id, budget=60)
    """
    guard, pipes = make_guard(shared_location), {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(python(program, shared_location), text=True, **pipes) as other:
        job = other.stdout.readline().strip()
        assert guard.result(job, budget=0.05).running
        other.stdin.write("report.csv\n")
        other.stdin.flush()
        assert guard.result(job[:8], budget=LONG).value == "report.csv"


def test_a_late_result_is_told_once_to_its_own_run_and_still_blocks_its_repeat(guard, mailer, events):
    def note(run):
        with guard.agent("bot", run=run):
            return guard.call("look", int, effect="read", polls=True).note

    with guard.agent("bot", run="ada"):
        first = guard.call("mail", mailer.send, budget=SHORT)
    mailer.let_go.set()
    events.first("late")
    theirs, ours, again = map(note, ["bob", "ada", "ada"])
    assert (theirs, first.id in ours, "sent to a@example.com" in ours, again) == (None, True, True, None)
    with guard.agent("bot", run="ada"):
        assert (guard.call("mail", mailer.send).late, len(mailer.sent)) == (True, 1)


def test_outside_any_run_a_late_result_is_told_only_within_its_scope(guard, mailer):
    guard.call("mail", mailer.send, budget=SHORT, scope="acme")
    mailer.let_go.set()
    eventually(lambda: not guard.engine.driver.running)
    assert [guard.call("look", int, scope=scope).note is None for scope in ("other", "acme")] == [True, False]


def test_outside_any_run_the_result_of_a_write_is_not_quoted(guard, mailer):
    first = guard.call("mail", lambda: mailer.send(), budget=SHORT)
    mailer.let_go.set()
    eventually(lambda: not guard.engine.driver.running)
    note = guard.call("look", int).note
    assert (first.id in note, "sent to" in note) == (True, False)


def test_inside_one_run_a_late_result_is_not_told_to_another_tenant(guard, mailer):
    def look(tenant):
        return guard.call("look", lambda tenant: None, {"tenant": tenant}, scope=lambda args: args["tenant"]).note

    with guard.agent("server"):
        guard.call("mail", mailer.send, {"to": "ada"}, budget=SHORT, scope=lambda args: args["to"])
        mailer.let_go.set()
        eventually(lambda: not guard.engine.driver.running)
        assert (look("bob"), "sent to ada" in look("ada")) == (None, True)


def test_a_look_from_outside_its_run_lifts_no_block(guard, start, mailer):
    with guard.agent("bot", run="ada"):
        job = start()
    mailer.let_go.set()
    assert guard.result(job.id, budget=LONG).status == "ok"
    with guard.agent("bot", run="ada"):
        assert (start().late, len(mailer.sent)) == (True, 1)


def test_a_job_that_outlasts_its_hold_still_blocks_its_repeat_elsewhere(make_guard, shared_location, mailer, clock):
    guards = [make_guard(shared_location) for _ in range(2)]
    guards[0].call("export", mailer.send, budget=SHORT, background="2h")
    guards[0].engine.flush(LONG)
    clock.advance(4000)
    assert guards[1].call("export", mailer.send).reason == "unsafe_repeat"
