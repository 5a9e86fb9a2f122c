"""`unhang run`."""

import os
import pty
import signal
import subprocess

import pytest

from tests.runners.processes import alive, assert_all_end, kill, pids_in
from tests.support.cli import UNHANG, unhang
from tests.support.receiver import Receiver
from unhang.runners.shell.attached import HASHED_INPUT

PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def start(script, *options, **streams):
    return subprocess.Popen([*UNHANG, "run", *options, "--", "sh", "-c", script], **PIPES | streams)


def test_input_and_output_stream_untouched_and_the_code_is_passed_on():
    data = b"\xff\0\r\n\x1b[31mpassword=hunter2" * 100_000
    with start("head -n 1; cat; echo warned >&2; exit 7") as run:
        run.stdin.write(b"first\n")
        run.stdin.flush()
        assert run.stdout.readline() == b"first\n"
        assert run.communicate(data) == (data, b"warned\n")
    assert run.returncode == 7


def test_two_streams_bound_for_one_place_keep_their_order():
    with start("for i in $(seq 200); do echo out; echo err >&2; done", stderr=subprocess.STDOUT) as run:
        assert run.stdout.read() == b"out\nerr\n" * 200


def test_closed_streams_do_no_harm():
    assert subprocess.call(["sh", "-c", 'exec "$@" <&- >&-', "sh", *UNHANG, "run", "sh", "-c", "cat && echo"]) == 0


def test_a_terminal_is_not_passed_on():
    ours, theirs = pty.openpty()
    with open(ours), open(theirs):
        assert unhang("run", "cat", stdin=theirs).returncode == 0


def test_a_timeout_is_124_and_its_repeat_125_until_it_is_resolved():
    command = ["run", "--tool", "backup", "--budget", "1s", "--", "sh", "-c", "echo $$ >> pids; [ -e go ] || sleep 300"]
    first = unhang(*command)
    assert (first.returncode, first.stdout) == (124, "")
    assert first.stderr.count("backup gave no result") == 1
    assert not alive(*pids_in("pids"))
    repeat = unhang(*command)
    assert (repeat.returncode, len(pids_in("pids"))) == (125, 1)
    call_id = repeat.stderr.split("unhang resolve ")[1].split()[0]
    assert unhang("resolve", call_id, "--not-done").returncode == 0
    open("go", "w").close()
    assert unhang(*command).returncode == 0


def test_timeouts_of_separate_runs_add_up_to_an_alert():
    with Receiver() as receiver:
        command = ["run", "--tool", "poll", "--budget", "1", "--effect", "read", "sleep", "300"]
        assert [unhang(*command, env=os.environ | receiver.env).returncode for _ in range(3)] == [124] * 3
        (alert,) = receiver.received
    assert "poll" in alert.title


def test_another_file_on_stdin_is_another_call(tmp_path):
    codes = []
    for first, last in ("aa", "ab", "bb"):  # Past the limit, only the size counts.
        (tmp_path / "input").write_text(first * HASHED_INPUT + last)
        with open("input") as file:
            codes.append(unhang("run", "sh", "-c", "kill -KILL $$", stdin=file).returncode)
    assert codes == [124, 125, 124]


def test_a_retry_never_gets_only_the_rest_of_the_input(tmp_path):
    (tmp_path / "unhang.toml").write_text('[tools.run_shell]\neffect = "read"\nretries = 1\nbudget = 60')
    (tmp_path / "input").write_text("rows\n")
    command = "run", "sh", "-c", "cat; echo tried; exit 3"
    with open("input") as file:
        assert unhang(*command, stdin=file).stdout == "rows\ntried\n" * 2
    assert unhang(*command, input="rows\n").stdout == "rows\ntried\n"
    assert unhang(*command, input="").stdout == "tried\n" * 2


def test_a_command_that_finishes_within_its_grace_gives_its_own_code(tmp_path):
    (tmp_path / "unhang.toml").write_text("[tools.run_shell]\nbudget = 1\ngrace = 60")
    with start("read line; echo $line; exit 3") as run:
        assert b"gave no result" in run.stderr.readline()
        assert run.communicate(b"late\n")[0] == b"late\n"
    assert run.returncode == 3


@pytest.mark.parametrize("name", ["INT", "TERM", "HUP", "USR1"])
def test_signals_are_forwarded(name):
    script = f"trap 'echo got; exit 9' {name}; echo ready; while :; do sleep 0.05; done"
    number = getattr(signal, f"SIG{name}")  # The tests may run under nohup, or in the background, and so ignore it.
    with start(script, preexec_fn=lambda: signal.signal(number, signal.SIG_DFL)) as run:
        assert run.stdout.readline() == b"ready\n"
        run.send_signal(number)
        assert run.stdout.read() == b"got\n"
    assert run.returncode == 9


def test_a_command_that_a_forwarded_signal_killed_is_unknown():
    with start("echo $$ > pids; exec sleep 300") as run:
        pids_in("pids")
        run.terminate()
        assert b"may have been carried out" in run.stderr.read()
    assert run.returncode == 124


def test_the_command_dies_with_a_killed_unhang():
    with start("echo $$ > pids; exec sleep 300") as run:
        pids = pids_in("pids")
        run.kill()
    assert_all_end(pids)


def test_a_background_job_lives_on_and_does_not_hold_our_output():
    done = unhang("run", "sh", "-c", "sleep 300 & echo $!")
    job = int(done.stdout)
    assert (done.returncode, alive(job)) == (0, True)
    kill([job])


def test_a_reader_that_stalls_does_not_hold_the_deadline():
    with start("yes", "--budget", "1") as run:
        assert run.wait(60) == 124


def test_a_reader_that_leaves_ends_the_command():
    with start("exec yes", "--budget", "300") as run:
        run.stdout.close()
        assert b"SIGPIPE" in run.stderr.read()


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["--", "no-such-program"], 127, "The program no-such-program was not found"),
        (["--", "/etc/passwd"], 126, "executable"),
        (["--budget", "soon", "true"], 2, "--budget is not a duration"),
        ([""], 2, "is empty"),
        ([], 2, "Missing argument"),
    ],
)
def test_a_mistake_gets_a_clear_error(arguments, code, words):
    done = unhang("run", *arguments)
    assert (done.returncode, "Traceback" in done.stderr) == (code, False)
    assert words in done.stderr
