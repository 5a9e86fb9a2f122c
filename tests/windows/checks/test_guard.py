import asyncio
import json
import os
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from programs import FAMILY, HOSTILE, PERCENTS, PYTHON, alive, assert_all_end, eventually, processes_in_file

import unhang
from unhang.system import owner

BUDGET = 2


@pytest.fixture
def silent():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server


async def cancel_when(ready, call):
    task = asyncio.ensure_future(call)
    result = await asyncio.to_thread(ready)
    task.cancel()
    await asyncio.wait([task])
    return result


def test_a_hung_thread_is_explained_and_its_repeat_gets_the_late_result(guard, silent):
    def ask():
        with socket.create_connection(silent.getsockname()) as connection:
            return connection.recv(100)

    with guard.agent("bot"):
        outcome = guard.call("ask", ask, budget=BUDGET, grace=300)
        with silent.accept()[0] as connection:
            connection.send(b"done")
            assert guard.call("ask", ask, grace=300).value == b"done"
    assert (outcome.status, outcome.reason, outcome.diagnosis.verdict) == ("unknown", "deadline", "blocked")
    assert outcome.diagnosis.waiting_on == f"socket 127.0.0.1:{silent.getsockname()[1]}"
    assert outcome.diagnosis.where.endswith("in ask")


def test_a_hung_task_is_explained_and_not_repeated(guard, silent):
    async def ask():
        reader, writer = await asyncio.open_connection(*silent.getsockname())
        try:
            return await reader.read()
        finally:
            writer.close()

    async def twice():
        return [await guard.acall("ask", ask, budget=BUDGET, grace=0) for _ in range(2)]

    first, repeat = asyncio.run(twice())
    assert (first.reason, repeat.reason) == ("deadline", "unsafe_repeat")
    assert first.diagnosis.summary.startswith(f"blocked on socket 127.0.0.1:{silent.getsockname()[1]}")


def test_async_code_that_blocks_comes_back_from_a_thread(guard):
    release = threading.Event()

    async def block():
        release.wait()

    outcome = asyncio.run(guard.acall("block", block, isolation="thread", budget=BUDGET))
    release.set()
    assert outcome.diagnosis.summary.startswith("blocked on lock")


def test_a_worker_process_answers_is_explained_is_killed_and_may_crash(guard):
    def hang():
        time.sleep(600)

    def call(fn, **policy):
        return guard.call(fn.__name__, fn, isolation="process", grace=0, **policy)

    Path("pids").write_text(str(call(os.getpid).unwrap()))
    worker = processes_in_file(1)
    assert call(lambda: (sys.prefix, sys.executable)).unwrap() == (sys.prefix, sys.executable)
    assert isinstance(call(lambda: 1 / 0).error, ZeroDivisionError)
    outcome = call(hang, budget=2 * BUDGET)
    assert (outcome.reason, outcome.diagnosis.verdict) == ("deadline", "blocked")
    assert outcome.diagnosis.where == f"test_guard.py:{hang.__code__.co_firstlineno + 1} in hang"
    assert_all_end(worker)
    assert call(lambda: os._exit(3)).reason == "crashed"


def test_a_command_gets_its_arguments_and_input_and_gives_its_text_and_code(guard, npx):
    Path("echo.py").write_text(
        "import json, sys; print(json.dumps(sys.argv[1:]), 'café €', sys.stdin.read(), sep='\\n')", "utf-8"
    )
    for start, words in ((["npx"], HOSTILE), ([npx], ["a&b"]), ([sys.executable], HOSTILE + PERCENTS)):
        arguments, text, given = (
            guard.shell([*start, "echo.py", *words], input="é" * 99_999).unwrap().stdout.splitlines()
        )
        assert (json.loads(arguments), text, given) == (words, "café €", "é" * 99_999)
    assert not Path("injected").exists()
    failed = guard.shell("echo no&& exit 3")
    assert (failed.status, failed.value.returncode, failed.value.stdout.strip()) == ("failed", 3, "no")
    assert "no-such-program was not found" in guard.shell(["no-such-program"]).for_model()


def test_a_stopped_command_takes_its_orphans_along(guard):
    running = guard.ashell([*PYTHON, FAMILY])
    assert_all_end(asyncio.run(cancel_when(lambda: processes_in_file(2), running)))
    assert guard.shell([*PYTHON, FAMILY]).reason == "unsafe_repeat"


def test_a_hung_process_is_explained_from_outside(silent):
    source = f"import socket; socket.create_connection({silent.getsockname()}).recv(1)"
    with subprocess.Popen([*PYTHON, source]) as child, silent.accept()[0]:
        diagnosis = eventually(lambda: (found := unhang.diagnose(child.pid, 0.3)).verdict == "blocked" and found, 60)
    assert f"socket 127.0.0.1:{silent.getsockname()[1]}" in diagnosis.summary


def test_a_background_job_neither_holds_its_command_nor_ends_with_it(guard):
    nap = "import os, time; print(os.getpid(), file=open('pids', 'w'), flush=True); time.sleep(600)"
    # Not through a venv's launcher, whose child ends with it.
    start = f"import subprocess, sys; subprocess.Popen([sys._base_executable, '-S', '-c', {nap!r}]); print('started')"
    assert guard.shell([*PYTHON, start]).unwrap().stdout.strip() == "started"
    (job,) = processes_in_file(1)
    assert alive(job)
    job.kill()


def test_the_owner_of_a_call_is_seen_to_live_and_to_die():
    source = "from unhang.system.owner import this_process; print(this_process(), flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", source], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        other = child.stdout.readline().decode().strip()
        assert (owner.is_alive(other), owner.is_alive(other + "1")) == (True, False)
        child.communicate(b"\n")
    eventually(lambda: owner.is_alive(other) is False)
