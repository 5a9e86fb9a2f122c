"""An overdue call carries its diagnosis to the caller, the model and the journal, whatever it runs in."""

import asyncio
import json
import socket
import subprocess
import sys
import time
import weakref

import msgspec
import pytest

import unhang
from benchmarks import hangs
from tests.diagnosis.probing import conclusive
from tests.support import cli
from tests.support.waiting import eventually
from unhang.core.diagnosis import Diagnosis
from unhang.diagnosis import prepare

BUDGET = 1


@pytest.fixture
def guard(tmp_path):
    guard = unhang.Guard(journal=str(tmp_path / "calls.db"))
    yield guard
    guard.close(wait=0)


@pytest.mark.parametrize("name", hangs.HANGS)
def test_each_real_hang_gets_its_verdict_and_its_line(name, stage, start):
    hang = hangs.HANGS[name]

    def diagnose():
        program = start(sys.executable, hangs.__file__, name, json.dumps(stage), str(BUDGET), hang.isolation)
        return msgspec.json.decode(program.first_line, type=Diagnosis)

    diagnosis = conclusive(diagnose)
    assert diagnosis.verdict == hang.verdict, diagnosis
    assert hang.waiting_on in (diagnosis.waiting_on or "")
    assert diagnosis.where.startswith("hangs.py:")


def test_the_model_and_unhang_show_are_told(guard, tmp_path):
    def send():
        with socket.create_connection(server.getsockname()) as connection:
            connection.recv(1)

    with socket.create_server(("127.0.0.1", 0)) as server:
        outcome = guard.call("send_mail", send, {}, budget=2 * BUDGET)
        port, line = server.getsockname()[1], send.__code__.co_firstlineno + 2
        evidence = (f"socket 127.0.0.1:{port}", f"test_guarded.py:{line} in send")
        assert outcome.diagnosis.summary == "blocked on {}, at {}".format(*evidence)
        assert outcome.diagnosis.summary in outcome.for_model()

        def shown():
            return cli.unhang("show", outcome.id, "--journal", tmp_path / "calls.db").stdout

        eventually(lambda: all(part in " ".join(shown().split()) for part in evidence))


@pytest.mark.parametrize("isolation", ["task", "thread", "process"])
async def test_an_async_tool_is_followed_to_its_socket(isolation, guard, stage):
    async def fetch(port):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        try:
            await reader.read()
        finally:
            writer.close()

    options = {"effect": "read", "isolation": isolation}
    await guard.acall("warm_up", asyncio.sleep, {"delay": 0}, **options)
    outcome = await guard.acall("fetch", fetch, {"port": stage["silent"]}, budget=2 * BUDGET, **options)
    diagnosis = outcome.diagnosis
    assert (diagnosis.verdict, diagnosis.waiting_on) == ("blocked", f"socket 127.0.0.1:{stage['silent']}")
    assert diagnosis.where.endswith("in fetch")


async def test_a_tool_that_blocks_the_loop_is_recorded_with_its_line(guard, tmp_path):
    async def careless():
        time.sleep(2.5 * BUDGET)

    outcome = await guard.acall("careless", careless, {}, budget=2 * BUDGET)
    line = f"test_guarded.py:{careless.__code__.co_firstlineno + 1} in careless"
    shown = cli.unhang("show", outcome.id, "--journal", tmp_path / "calls.db").stdout
    assert f"blocked on sleep, blocking the event loop, at {line}" in " ".join(shown.split())


@pytest.mark.parametrize(
    ("command", "verdict", "waiting_on"),
    [("sleep 3600; :", "blocked", "(sleep 3600)"), ("while :; do :; done", "computing", "")],
)
def test_a_command_is_diagnosed(command, verdict, waiting_on, guard):
    diagnosis = conclusive(lambda: guard.shell(command, budget=BUDGET, effect="read").diagnosis)
    assert diagnosis.verdict == verdict
    assert waiting_on in (diagnosis.waiting_on or "")


def test_a_fast_call_loads_and_starts_nothing_for_diagnosis():
    source = """
        import sys, unhang
        unhang.Guard(journal="memory").call("quick", lambda: None, {})
        print([name for name in sys.modules if name.startswith("unhang.diagnosis")])
    """
    assert subprocess.run(cli.python(source), capture_output=True, text=True).stdout == "[]\n"


def test_a_secret_argument_is_hidden_even_where_the_cut_of_a_command_line_splits_it(guard):
    def tool(card):
        subprocess.run([sys.executable, "-Sc", "import time; time.sleep(4)", "x" * 50, card])

    card = "4111'1111-" * 10
    outcome = guard.call("pay", tool, {"card": card}, secret_args=["card"], budget=2 * BUDGET, effect="read")
    assert "xxxx" in outcome.diagnosis.summary
    assert "4111" not in repr(outcome.diagnosis)


async def test_in_a_crowd_only_some_calls_are_sampled_and_the_rest_say_so(guard, monkeypatch):
    async def hang():
        await asyncio.Event().wait()

    async def summaries(count):
        outcomes = await asyncio.gather(*(guard.acall("hang", hang, budget=2, effect="read") for _ in range(count)))
        assert {outcome.reason for outcome in outcomes} == {"deadline"}
        return ["too many calls" in outcome.diagnosis.summary for outcome in outcomes]

    monkeypatch.setattr("unhang.guard.sampling._at_work", weakref.WeakSet())
    monkeypatch.setattr("unhang.guard.sampling.MOST_AT_ONCE", 3)
    await asyncio.to_thread(prepare)
    assert (await summaries(5)).count(True) == 2
    assert (await summaries(3)).count(True) == 0
