"""The tools here are local functions, which go by value, so that no worker has to import pytest."""

import asyncio
import ctypes
import dataclasses
import importlib
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
import traceback
import urllib.request
from functools import partial
from pathlib import Path

import pytest

import unhang
from tests.runners.processes import ESCAPIST_COUNT, ESCAPISTS, alive, assert_all_end, cancel_when, pids_in
from tests.support.waiting import eventually
from unhang.runners.process import channel, conversation, pool
from unhang.runners.process.results import MAX_FRAMES

SHORT = 1.5  # A budget that a warm worker starts well within, on a busy machine too.


@pytest.fixture
def call(guard):
    def call(fn, args=None, **policy):
        return guard.call("tool", fn, args or {}, **{"isolation": "process", "budget": 60, "grace": 0, **policy})

    return call


@pytest.fixture
def acall(guard):
    return partial(guard.acall, "tool", isolation="process", budget=60, grace=0)


@pytest.fixture
def worker(call):
    """The pid of the warm worker that the next call will get."""
    return call(lambda: os.getpid()).value


def test_calls_run_in_another_process_that_is_reused(call, worker):
    assert worker != os.getpid()
    assert call(lambda: os.getpid()).value == worker


def test_closures_methods_partials_and_callable_objects_work(call):
    step = 2

    class Counter:
        def add(self, n):
            return n + step

        __call__ = add

    for fn in (lambda n: n + step, Counter().add, Counter(), partial(lambda a, n: a + n, 2)):
        assert call(fn, {"n": 1}).value == 3


async def test_an_async_tool_works_for_an_async_caller(guard):
    @guard.tool(isolation="process", budget=60)
    async def whoami(greeting):
        await asyncio.sleep(0)
        return greeting, os.getpid(), unhang.current().id

    greeting, pid, call_id = await whoami("hi")
    assert (greeting, pid != os.getpid(), bool(call_id)) == ("hi", True, True)


def test_a_warm_worker_follows_the_callers_directory_environment_and_path(call, worker, tmp_path, monkeypatch):
    def look_and_meddle():
        seen = os.getpid(), os.getcwd(), os.environ.get("COLOUR"), sys.path[0]
        os.chdir("/")
        os.environ["COLOUR"] = "meddled"
        return seen

    (tmp_path / "sub").mkdir()
    monkeypatch.chdir("sub")
    monkeypatch.setenv("COLOUR", "red")
    monkeypatch.syspath_prepend(tmp_path)
    for _ in range(2):
        assert call(look_and_meddle).value == (worker, str(tmp_path / "sub"), "red", str(tmp_path))
    monkeypatch.delenv("COLOUR")
    assert call(look_and_meddle).value[2] is None


def test_a_regex_that_holds_the_gil_is_reported_by_its_line_and_killed(call, worker):
    def backtrack():
        return re.match(r"(a+)+$", "a" * 64 + "b")

    outcome = call(backtrack, budget=SHORT)
    assert (outcome.status, outcome.reason) == ("unknown", "deadline")
    assert outcome.diagnosis.where.endswith(f"test_process.py:{backtrack.__code__.co_firstlineno + 1} in backtrack")
    assert_all_end([worker])
    assert call(lambda text: text, {"text": "next"}).value == "next"


async def test_the_whole_tree_goes_though_the_worker_ignores_sigterm(acall, worker):
    def stubborn(script):
        child = subprocess.Popen(script, shell=True)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        with open("pids", "a") as file:
            print(os.getpid(), file=file)
        child.wait()

    running = acall(stubborn, {"script": ESCAPISTS + "wait"})
    pids = await cancel_when(partial(pids_in, "pids", ESCAPIST_COUNT + 1), running)
    assert worker in pids
    assert_all_end(pids)


def test_a_write_may_finish_within_its_grace_and_the_repeat_gets_the_result(call, worker):
    def slow():
        while not os.path.exists("go"):
            time.sleep(0.01)
        with open("effects", "a") as file:
            return file.write("x")

    assert call(slow, budget=SHORT, grace=60).reason == "deadline"
    Path("go").touch()
    assert call(slow, grace=60).value == 1
    assert Path("effects").read_text() == "x"


@pytest.mark.parametrize(
    ("die", "words"),
    [
        (partial(ctypes.string_at, 0), "SIGSEGV"),
        (partial(signal.raise_signal, signal.SIGKILL), "SIGKILL"),
        (partial(os._exit, 3), "exited with code 3"),
    ],
)
def test_a_crash_is_unknown_even_if_a_forked_child_lives_on(call, die, words):
    def crash():
        if (child := os.fork()) == 0:
            time.sleep(300)
        Path("pids").write_text(str(child))
        die()

    outcome = call(crash)
    assert (outcome.status, outcome.reason, outcome.safe_to_retry) == ("unknown", "crashed", False)
    assert words in outcome.for_model()
    assert_all_end(pids_in("pids"))


def test_a_worker_that_died_while_idle_is_replaced(call, worker):
    os.kill(worker, signal.SIGKILL)
    os.waitid(os.P_PID, worker, os.WEXITED | os.WNOWAIT)
    assert call(lambda: "fine").value == "fine"


@pytest.mark.parametrize(("executable", "words"), [("/bin/false", "as it started"), ("/none", "could be started")])
def test_a_worker_that_cannot_start_has_run_nothing(call, monkeypatch, executable, words):
    pool.pool.close()
    monkeypatch.setattr(sys, "executable", executable)
    outcome = call(lambda: None)
    assert outcome.status == "failed"
    assert words in outcome.for_model()


def test_a_call_whose_worker_is_still_starting_never_runs_and_a_few_workers_are_kept(call, tmp_path, monkeypatch):
    pool.pool.close()
    gated = tmp_path / "python"
    gated.write_text(f'#!/bin/sh\necho $$ >> pids; until [ -e go ]; do sleep 0.01; done; exec {sys.executable} "$@"')
    gated.chmod(0o700)
    monkeypatch.setattr(sys, "executable", str(gated))
    outcome = call(lambda: Path("effect").touch(), budget=1)
    assert (outcome.status, outcome.reason, outcome.safe_to_retry) == ("refused", "no_time_left", True)
    for _ in range(pool.MAX_UNCLAIMED + 2):
        assert call(lambda: Path("effect").touch(), budget=0.2).status == "refused"
    eventually(lambda: sum(map(alive, pids_in("pids"))) == pool.MAX_UNCLAIMED)
    kept = list(filter(alive, pids_in("pids")))
    Path("go").touch()
    eventually(lambda: len(pool.pool._idle) == len(kept))
    assert call(lambda: os.getpid()).value in kept
    assert not Path("effect").exists()


def test_a_call_whose_budget_ends_while_it_is_pickled_never_runs(call, worker):
    go = threading.Event()

    class Slow:
        def __reduce__(self):
            go.wait(60)
            return int, ()

    outcome = call(lambda slow: Path("effect").touch(), {"slow": Slow()}, budget=0.5, grace=60)
    assert (outcome.status, outcome.reason) == ("refused", "no_time_left")
    idle_since = pool.pool._idle[-1].idle_since
    go.set()
    eventually(lambda: any(each.idle_since > idle_since for each in list(pool.pool._idle)))
    assert not Path("effect").exists()


def test_a_budget_shorter_than_the_tools_import_does_not_fail_for_ever(call, worker, tmp_path, monkeypatch):
    source = "import os, time\nwhile not os.path.exists('go'): time.sleep(0.01)\ndef pid(): return os.getpid()"
    (tmp_path / "heavy.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    Path("go").touch()
    heavy = importlib.import_module("heavy")
    Path("go").unlink()
    idle = len(pool.pool._idle)
    assert call(heavy.pid, budget=0.5).status == "refused"
    Path("go").touch()
    eventually(lambda: len(pool.pool._idle) == idle)
    assert call(heavy.pid).value == worker


def test_a_worker_that_hangs_as_it_starts_is_given_up(call, tmp_path, monkeypatch):
    pool.pool.close()
    (tmp_path / "sitecustomize.py").write_text("import time; time.sleep(300)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr(pool, "START_PATIENCE", 0.1)
    assert "as it started" in call(lambda: None).for_model()


def test_an_exception_keeps_its_type_attributes_cause_and_traceback(guard):
    class Declined(Exception):
        def __init__(self, *, code):
            super().__init__(f"declined with {code}")
            self.code, self.lock = code, threading.Lock()

    @guard.tool(isolation="process", budget=60)
    def charge():
        try:
            open("no-such-card")  # noqa: SIM115
        except OSError as error:
            raise Declined(code=51) from error

    with pytest.raises(Declined, match=r"^declined with 51$") as caught:
        charge()
    assert (caught.value.code, caught.value.__cause__.filename) == (51, "no-such-card")
    assert "in charge\n    raise Declined(code=51) from error" in "".join(traceback.format_exception(caught.value))


def test_a_frozen_exception_comes_back(call):
    @dataclasses.dataclass(frozen=True)
    class Frozen(Exception):
        code: int

    def fail():
        raise Frozen(3)

    assert call(fail).error == Frozen(3)


def test_a_very_deep_traceback_keeps_its_innermost_frames(call):
    def descend():
        descend()

    error = call(descend).error
    assert type(error) is RecursionError
    assert [frame.name for frame in traceback.extract_tb(error.__traceback__)].count("descend") == MAX_FRAMES


def test_system_exit_and_exception_groups_come_back(guard):
    def group():
        raise ExceptionGroup("both", [KeyError(1), UnicodeDecodeError("utf-8", b"\xff", 0, 1, "bad")])

    with pytest.raises(SystemExit) as caught:
        guard.tool(isolation="process", budget=60)(lambda: sys.exit(4))()
    assert caught.value.code == 4
    error = guard.call("group", group, {}, isolation="process", budget=60).error
    assert (error.message, error.exceptions[1].reason) == ("both", "bad")


def test_a_timeout_inside_the_worker_is_unknown(call):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        outcome = call(lambda: urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=0.5))
    assert (outcome.reason, type(outcome.error)) == ("tool_timeout", TimeoutError)


def test_an_exception_that_cannot_come_back_keeps_its_meaning(call):
    def time_out():
        raise type("Stuck", (TimeoutError,), {"lock": threading.Lock()})("too slow")

    outcome = call(time_out)
    assert outcome.reason == "tool_timeout"
    assert "Stuck: too slow" in str(outcome.error)


def test_a_class_comes_back_as_the_callers_own_and_unchanged(call):
    class Point:
        def norm(self):
            return 0

    method = Point.norm
    assert type(call(lambda: Point()).value) is Point
    assert Point.norm is method


def test_what_cannot_be_pickled_fails_and_is_named(call, monkeypatch):
    lock = threading.Lock()
    outcome = call(lambda size, session: None, {"size": 1, "session": lock})
    assert (outcome.status, outcome.safe_to_retry) == ("failed", True)
    assert 'The argument "session" cannot be pickled' in outcome.for_model()
    assert "something that it refers to" in call(lambda: lock.locked()).for_model()
    monkeypatch.setattr(channel, "MAX_PICKLE", 10_000)
    assert "larger than 10,000 bytes" in call(lambda text: None, {"text": "x" * 10_000}).for_model()


def test_an_argument_that_the_worker_cannot_load_fails(call):
    class Mine:
        def __reduce__(self):
            return int, ("no number",)

    outcome = call(lambda thing: None, {"thing": Mine()})
    assert outcome.status == "failed"
    assert "did not run" in outcome.for_model()


@pytest.mark.parametrize("breaks", ["in the worker", "in the caller"])
def test_a_result_that_cannot_come_back_does_not_invite_a_retry(call, breaks):
    def send():
        class Receipt:
            def __reduce__(self):
                return int, ("no number",)

        with open("effects", "a") as file:
            file.write("x")
        return threading.Lock() if breaks == "in the worker" else Receipt()

    outcome = call(send, retries=2)
    assert (outcome.status, outcome.safe_to_retry) == ("unknown", False)
    assert "The tool finished, but its result could not be sent back" in outcome.for_model()
    assert call(send).reason == "unsafe_repeat"
    assert Path("effects").read_text() == "x"


def test_megabytes_go_both_ways(call):
    data = os.urandom(5_000_000)
    assert call(lambda data: data[::-1], {"data": data}).value == data[::-1]


def test_current_gives_the_id_key_and_time_left(call):
    def look(token=None):
        now = unhang.current()
        return now.id, now.key == token is not None, now.cancelled, 0 < now.remaining() <= 60

    outcome = call(look, key_arg="token")
    assert outcome.value == (outcome.id, True, False, True)


def test_progress_restarts_the_budget_and_leaves_a_partial_result(call, worker):
    def count():
        for done in range(1, 26):
            time.sleep(0.05)
            unhang.current().progress("counting", partial=[done])
        time.sleep(300)

    outcome = call(count, budget=1, max_budget=60)
    assert (outcome.reason, outcome.partial) == ("deadline", [25])


def test_the_clock_stops_in_a_pause_and_a_late_approval_does_nothing(call, worker):
    def ask():
        with unhang.current().paused("1m"):
            time.sleep(SHORT)
        return "approved"

    def ask_too_long():
        try:
            with unhang.current().paused(0.1):
                while not unhang.current().cancelled:
                    time.sleep(0.01)
        except unhang.OutcomeUnknown:
            Path("given up").touch()

    assert call(ask, budget=1).value == "approved"
    assert call(ask_too_long, budget=1, grace=60).status == "unknown"
    eventually(Path("given up").exists)


async def test_a_tool_that_watches_for_a_cancel_hears_it_before_the_kill(acall, monkeypatch):
    def wait():
        unhang.current().on_cancel(lambda: (Path("heard").touch(), os._exit(0)))
        Path("pids").write_text(str(os.getpid()))
        time.sleep(300)

    monkeypatch.setattr(conversation, "CANCEL_PATIENCE", 60)
    assert_all_end(await cancel_when(partial(pids_in, "pids"), acall(wait, {})))
    assert Path("heard").exists()


async def test_a_tool_that_hears_a_cancel_and_goes_on_is_killed(acall, monkeypatch):
    def go_on():
        unhang.current().on_cancel(int)
        Path("pids").write_text(str(os.getpid()))
        time.sleep(300)

    monkeypatch.setattr(conversation, "CANCEL_PATIENCE", 0.01)
    assert_all_end(await cancel_when(partial(pids_in, "pids"), acall(go_on, {})))


def test_an_async_tool_is_found_at_its_await_and_cancelled(call):
    async def inner():
        await asyncio.Event().wait()

    async def wait():
        try:
            await inner()
        finally:
            Path("cleaned up").touch()

    async def warm_up():
        return os.getpid()

    worker = call(warm_up).value
    assert call(wait, budget=SHORT).diagnosis.where.endswith("in inner")
    assert_all_end([worker])
    assert Path("cleaned up").exists()


def test_no_call_waits_for_a_worker_and_idle_ones_are_let_go(call, monkeypatch):
    def meet(me):
        Path(f"here-{me}").touch()
        while len(list(Path().glob("here-*"))) < 3:
            time.sleep(0.01)
        return os.getpid()

    monkeypatch.setattr(pool, "MAX_IDLE", 1)
    pids = []
    threads = [threading.Thread(target=lambda me=me: pids.append(call(meet, {"me": me}).value)) for me in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(set(pids)) == 3
    eventually(lambda: sum(map(alive, pids)) == 1)
    monkeypatch.setattr(pool, "IDLE_SECONDS", 0.05)
    call(lambda: None)
    assert_all_end(pids)
