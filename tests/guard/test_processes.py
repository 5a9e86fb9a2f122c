"""The repeat rule holds between processes, and without the journal nothing is done blind."""

import signal
import sqlite3
import subprocess
import threading
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from msgspec.structs import replace

from tests.support.cli import json_lines, python, unhang
from tests.support.hanging import LONG, SHORT, SOON
from tests.support.waiting import eventually
from unhang import Guard, Status
from unhang.journal import review

# Sends a mail for each line on its stdin, and prints what came of it.
SENDER = """
    import sys, time, unhang
    journal, ledger, budget, seconds, verify = sys.argv[1:]
    def send(to):
        with open(ledger, "a") as file:
            file.write("sent\\n")
        time.sleep(float(seconds))
        return "receipt 7"
    guard = unhang.Guard(journal=journal)
    guard.engine.journal.salt()
    print("ready", flush=True)
    for _ in sys.stdin:
        outcome = guard.call("mail", send, {"to": "a"}, budget=budget, verify=eval(verify))
        print(outcome.reason or outcome.status, outcome.for_model().replace("\\n", " "), flush=True)
    guard.close(wait=30)
"""


class Senders:
    def __init__(self, location, ledger):
        self.location, self.ledger, self.children = location, ledger, []
        ledger.touch()

    def start(self, budget=LONG, seconds=0, verify="None"):
        command = python(SENDER, self.location, self.ledger, budget, seconds, verify)
        child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1)
        self.children.append(child)
        assert child.stdout.readline() == "ready\n"
        return child

    def ask(self, *children):
        for child in children:
            child.stdin.write("\n")
        return [child.stdout.readline() for child in children]

    def kill_one_mid_write(self):
        child = self.start(seconds=600)
        child.stdin.write("\n")
        eventually(lambda: self.effects)
        child.kill()  # It is left a zombie, which is as dead.
        return eventually(lambda: json_lines("calls", "--status", "unknown", "--journal", self.location))[0]

    @property
    def effects(self):
        return len(self.ledger.read_text().splitlines())


@pytest.fixture
def senders(shared_location, tmp_path):
    senders = Senders(shared_location, tmp_path / "ledger")
    yield senders
    for child in senders.children:
        child.kill()
        child.communicate()


def test_after_a_kill_mid_write_repeats_are_refused_until_a_person_resolves_it(senders):
    crashed = senders.kill_one_mid_write()
    assert crashed["reason"] == "crashed"
    restarted = [senders.start() for _ in range(2)]
    for answer in senders.ask(*restarted):
        assert answer.startswith("unsafe_repeat")
        assert f"unhang resolve {crashed['id']}" in answer
    assert unhang("resolve", crashed["id"][:6], "--not-done", "--journal", senders.location).returncode == 0
    assert senders.ask(restarted[0])[0].startswith("ok")
    assert senders.effects == 2


def test_of_two_processes_that_act_on_a_not_done_only_one_runs(senders):
    senders.kill_one_mid_write()
    racers = [senders.start(budget=3, seconds=600, verify="lambda args: False") for _ in range(2)]
    assert sorted(answer.split()[0] for answer in senders.ask(*racers)) == ["deadline", "unsafe_repeat"]
    assert senders.effects == 2


def test_not_done_is_not_believed_while_the_first_call_runs_elsewhere(senders):
    first, second = senders.start(budget=1, seconds=600), senders.start(verify="lambda args: False")
    assert senders.ask(first)[0].startswith("deadline")
    assert senders.ask(second)[0].startswith("unsafe_repeat")
    first.send_signal(signal.SIGSTOP)
    assert senders.ask(second)[0].startswith("unsafe_repeat")
    assert senders.effects == 1


def test_a_late_result_in_another_process_gives_already_done_with_its_text(senders):
    first, second = senders.start(budget=1, seconds=2), senders.start()
    senders.ask(first)
    first.stdin.close()
    first.stdin = None
    first.wait(SOON)
    [answer] = senders.ask(second)
    assert answer.startswith("already_done")
    assert "receipt 7" in answer
    assert senders.ask(second)[0].startswith("ok")


def test_equal_writes_whose_callers_both_wait_in_two_processes_are_two_calls(senders):
    answers = senders.ask(senders.start(seconds=2), senders.start(seconds=2))
    assert ([answer.split()[0] for answer in answers], senders.effects) == (["ok", "ok"], 2)


@pytest.mark.parametrize(("field", "reason"), [(2, "no_time_left"), (1, "unsafe_repeat")], ids=["container", "reboot"])
def test_a_write_whose_owner_cannot_be_seen_is_not_repeated_before_its_deadline(
    make_guard, shared_location, mailer, field, reason
):
    """The owner is made up, since a test can neither reboot nor count on a pid namespace."""
    guard = make_guard(shared_location)
    mailer.let_go.set()
    done = review.find_call(guard.engine.journal, guard.call("mail", mailer.send, budget=600).id)
    owner = done.owner.split("|")
    owner[field] += "0"
    guard.engine.journal.save([replace(done, id="cut", status=Status.RUNNING, open=True, owner="|".join(owner))])
    has_machine_id = not owner[1].startswith(":")
    assert guard.call("mail", mailer.send, budget=2).reason == (reason if has_machine_id else "no_time_left")
    assert len(mailer.sent) == 1


@contextmanager
def locked(path):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        yield


def test_with_the_journal_locked_reads_run_and_writes_do_not(make_guard, tmp_path, caplog):
    path, ran = str(tmp_path / "calls.db"), []
    guard = make_guard(path)
    with locked(path):
        reads = [guard.call("read", lambda: 1, effect="read", budget=LONG) for _ in range(3)]
        write = guard.call("write", lambda: ran.append(1), budget=SHORT)
        assert unhang("calls", "--journal", path).returncode == 0
    assert [read.value for read in reads] == [1, 1, 1]
    assert (write.status, write.reason, write.safe_to_retry) == ("refused", "journal_down", True)
    assert write.elapsed < SOON
    assert guard.call("write", lambda: 2).value == 2
    guard.close()
    assert [call["status"] for call in json_lines("calls", "--journal", path)] == ["ok"] * 3 + ["refused", "ok"]
    assert ran == []
    assert sum("Until it is back" in message for message in caplog.messages) == 1


def test_a_setting_lets_writes_run_without_the_journal_and_repeats_are_still_caught(make_guard, tmp_path, mailer):
    path = str(tmp_path / "calls.db")
    guard = make_guard(path, journal={"when_down": "run"})
    with locked(path):
        assert guard.call("mail", mailer.send, budget=2, grace=0).reason == "deadline"
        assert guard.call("mail", mailer.send).reason == "unsafe_repeat"
    assert len(mailer.sent) == 1


def test_a_journal_that_locks_mid_call_withholds_no_result(make_guard, tmp_path):
    path = str(tmp_path / "calls.db")
    guard = make_guard(path)
    with closing(sqlite3.connect(path, isolation_level=None, check_same_thread=False)) as connection:
        outcome = guard.call("write", lambda: connection.execute("BEGIN IMMEDIATE") and "done", budget=60)
    assert outcome.value == "done"
    assert outcome.elapsed < SOON
    eventually(lambda: json_lines("calls", "--status", "ok", "--journal", path))


def test_a_journal_that_never_answers_delays_no_deadline(make_guard, tmp_path, monkeypatch):
    guard, disk, ran = make_guard(str(tmp_path / "calls.db")), threading.Event(), []
    # A disk that hangs cannot be had in a test.
    monkeypatch.setattr(guard.engine.journal, "start", lambda *_: disk.wait(60))
    outcome = guard.call("write", lambda: ran.append(1), budget=SHORT)
    assert (outcome.reason, outcome.elapsed < SOON) == ("journal_down", True)
    disk.set()
    guard.close()
    assert ran == []


def test_with_a_full_journal_writes_are_refused_and_reads_run(tmp_path):
    program = """
        import resource, signal, sys, unhang
        guard = unhang.Guard(journal=sys.argv[1])
        guard.call("write", lambda: 1)
        sys.dont_write_bytecode = True
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1, 1))
        print(guard.call("write", lambda: 1).reason, guard.call("read", lambda: 1, effect="read").status)
    """
    # The limit binds every file, so the warning must not go to one.
    output = subprocess.check_output(python(program, tmp_path / "calls.db"), text=True, stderr=subprocess.DEVNULL)
    assert output == "journal_down ok\n"


def test_a_damaged_journal_is_named_and_left_as_it_is(tmp_path):
    path = Path(tmp_path / "calls.db")
    path.write_bytes(b"not a database " * 100)
    with Guard(journal=path) as guard:
        assert guard.call("read", lambda: 1, effect="read").status == "ok"
        assert f"{path} is damaged" in guard.call("write", lambda: 1).for_model()
    assert path.read_bytes() == b"not a database " * 100
