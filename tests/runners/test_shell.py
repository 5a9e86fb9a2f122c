import os
import pty
import select
import subprocess
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

import unhang
from tests.runners.processes import (
    ESCAPIST_COUNT,
    ESCAPISTS,
    alive,
    assert_all_end,
    cancel_when,
    kill,
    output_of,
    pids_in,
    script,
)
from tests.support.cli import python
from tests.support.waiting import eventually
from unhang.core.commands import ShellResult
from unhang.runners.shell import capture
from unhang.runners.shell.capture import KEPT_AT_EACH_END, Capture


def test_a_command_gives_its_code_and_both_streams(guard):
    outcome = guard.shell("echo out; echo err >&2")
    assert (outcome.tool, outcome.status) == ("run_shell", "ok")
    assert outcome.value == ShellResult(0, "out\n", "err\n", truncated=False)


async def test_a_list_is_run_as_it_is(guard, tmp_path):
    outcome = await guard.ashell(["echo", "$HOME; *", tmp_path], tool="say")
    assert (outcome.tool, outcome.value.stdout) == ("say", f"$HOME; * {tmp_path}\n")


def test_cwd_env_and_input_reach_the_command(guard, tmp_path, monkeypatch):
    monkeypatch.setenv("OURS", "secret")
    (tmp_path / "sub").mkdir()
    outcome = guard.shell('pwd; echo "$GIVEN,$OURS"; cat', cwd="sub", env={"GIVEN": "é"}, input="naïve")
    assert outcome.value.stdout == f"{tmp_path}/sub\né,\nnaïve"


@pytest.mark.parametrize(
    ("command", "stdin"),
    [
        ("echo swordfish | cat", None),
        ("echo 'a swordfish' | grep -v secret", None),
        ('echo "swordfish\\$1" | cat', None),
        (["sh", "-c", "printf swordfish | cat"], None),
        (["cat"], "swordfish\n"),
        ("cat", b"swordfish\n"),
        (["grep", "-v", "secret"], "a swordfish"),
        ("cat", "swordfish" * 100_000),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_secret_that_is_fed_to_a_command_reaches_the_command_and_not_the_journal(guard, command, stdin):
    assert "swordfish" in guard.shell(command, input=stdin).value.stdout
    assert "swordfish" not in str(guard.calls())


def test_other_input_is_recorded_as_it_is(guard):
    guard.shell("echo starting; cat", input="drop table t")
    (record,) = guard.calls()
    assert (record.args["command"], record.args["input"]) == ("echo starting; cat", "drop table t")


@pytest.mark.parametrize("lacking", [None, (os, "pidfd_open"), (select, "poll")], ids=["linux", "macos", "windows"])
def test_large_input_and_output_do_not_block_each_other(guard, monkeypatch, lacking):
    if lacking:
        monkeypatch.delattr(*lacking, raising=False)  # Some builds of Python have no pidfd_open.
    text = "0123456789" * 50_000
    assert guard.shell("tee /dev/stderr", input=text).value == ShellResult(0, text, text)
    assert guard.shell("true", input=text).status == "ok"


def test_a_non_zero_exit_is_failed_and_keeps_its_value(guard):
    outcome = guard.shell("echo no such target >&2; exit 3")
    assert (outcome.status, outcome.safe_to_retry, outcome.value.returncode) == ("failed", True, 3)
    assert "code 3" in outcome.for_model()
    assert "no such target" in outcome.for_model()


@pytest.mark.parametrize("death", ["kill -KILL $$", "sh -c 'kill -KILL $$'; exit $?"])
def test_death_by_a_signal_is_unknown_and_takes_the_tree_along(guard, death):
    outcome = guard.shell(f"sleep 300 & echo $! > pids; {death}")
    assert (outcome.status, outcome.reason, outcome.safe_to_retry) == ("unknown", "crashed", False)
    assert "SIGKILL" in outcome.for_model()
    assert_all_end(pids_in("pids"))


def test_a_background_job_does_not_hold_the_call_and_outlives_the_program(tmp_path):
    job = "until [ -e go ]; do sleep 0.02; done; head -c 3000000 /dev/zero | tee /dev/stderr && touch wrote"
    source = f"""
        import unhang
        outcome = unhang.Guard().shell("({job}) & echo $! > pids; echo started")
        print(outcome.status, outcome.value.stdout)
    """
    assert output_of(tmp_path, source).split() == ["ok", "started"]
    (pid,) = pids_in(tmp_path / "pids")
    assert alive(pid)
    (tmp_path / "go").touch()
    eventually((tmp_path / "wrote").exists)


def test_a_background_job_that_floods_the_pipe_does_not_hold_the_call(guard):
    outcome = guard.shell("yes & echo $! > pids")
    kill(pids_in("pids"))
    assert outcome.status == "ok"


def test_at_the_deadline_the_command_goes_and_the_output_so_far_is_kept(guard):
    outcome = guard.shell("echo so far; echo warned >&2; sleep 300 & echo $! > pids; wait", budget=1)
    assert (outcome.status, outcome.reason) == ("unknown", "deadline")
    assert outcome.partial == ShellResult(None, "so far\n", "warned\n")
    assert_all_end(pids_in("pids"))


async def test_a_cancel_stops_the_whole_tree(guard):
    running = guard.ashell(f"{ESCAPISTS} wait", budget=300)
    assert_all_end(await cancel_when(partial(pids_in, "pids", ESCAPIST_COUNT), running))


async def test_a_clean_exit_that_our_kill_provoked_is_no_late_success(guard):
    command = "trap 'exit 0' TERM; echo $$ >> pids; sleep 300 & wait"
    assert_all_end(await cancel_when(partial(pids_in, "pids"), guard.ashell(command, budget=300)))
    repeat = guard.shell(command, budget=1)
    assert (repeat.status, repeat.reason) == ("refused", "unsafe_repeat")


def test_another_cwd_env_or_input_is_another_call(guard, tmp_path):
    assert guard.shell("kill -KILL $$").status == "unknown"
    assert guard.shell("kill -KILL $$", cwd=tmp_path / ".").status == "refused"
    for other in ({"cwd": "/"}, {"env": {"A": "1"}}, {"input": "x"}):
        assert guard.shell("kill -KILL $$", **other).status == "unknown"


def test_the_config_names_commands_that_are_safe_to_repeat(tmp_path):
    (tmp_path / "unhang.toml").write_text('[tools.run_shell]\nbudget = 0.4\nsafe_commands = ["sleep *"]')
    guard = unhang.Guard(config=tmp_path / "unhang.toml", journal="memory")
    assert [guard.shell("sleep 300").safe_to_retry for _ in range(2)] == [True, True]
    assert [guard.shell("sleep 300; echo sent").reason for _ in range(2)] == ["deadline", "unsafe_repeat"]


def test_output_counts_as_progress_only_with_max_budget(guard):
    chatty = "for i in $(seq 24); do echo $i; sleep 0.05; done"
    assert guard.shell(chatty, budget=1, max_budget=60).status == "ok"
    assert guard.shell(chatty, budget=0.3).reason == "deadline"


def test_nothing_waits_for_a_person_even_when_we_have_a_terminal(tmp_path):
    source = """
        import fcntl, sys, termios, unhang
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        guard = unhang.Guard()
        git = "git -c user.name=a -c user.email=a@example.com -c core.editor='sleep 300;'"
        for command in [
            "cat",
            f"git init -q && {git} commit --allow-empty -m one && git --paginate log",
            [sys.executable, "-c", "import getpass; getpass.getpass()"],
            "read answer < /dev/tty",
            f"{git} commit --allow-empty",
            "$EDITOR notes",
        ]:
            print(guard.shell(command).status)
    """
    ours, theirs = pty.openpty()
    env = os.environ | dict.fromkeys(("PAGER", "GIT_PAGER", "EDITOR", "GIT_EDITOR"), "sleep 300")
    with open(ours), open(theirs):
        statuses = output_of(tmp_path, source, stdin=theirs, env=env, start_new_session=True)
    assert statuses.split() == ["ok", "ok", "failed", "failed", "failed", "failed"]


def test_an_editor_that_the_caller_chose_stays(guard, monkeypatch):
    monkeypatch.setenv("EDITOR", "vi")
    outcome = guard.shell("echo $EDITOR $GIT_EDITOR", env={**os.environ, "GIT_EDITOR": "true"})
    assert outcome.value.stdout == "false true\n"


def test_what_a_python_program_printed_is_not_lost_in_its_buffer(guard, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    assert guard.shell(python("import os; print('kept'); os._exit(0)")).value.stdout == "kept\n"


def test_endless_output_is_bounded(guard):
    outcome = guard.shell("yes", budget=1)
    assert (outcome.reason, outcome.partial.truncated) == ("deadline", True)
    assert len(outcome.partial.stdout) < 2.2 * KEPT_AT_EACH_END


def test_a_full_stderr_beside_an_empty_stdout_keeps_its_head_and_tail(guard):
    result = guard.shell("seq 1000000 >&2").value
    assert (result.stdout, result.truncated) == ("", True)
    assert result.stderr.startswith("1\n2\n")
    assert result.stderr.endswith("999999\n1000000\n")
    assert f"{6_888_896 - 2 * KEPT_AT_EACH_END:,} bytes left out" in result.stderr


def test_bytes_that_are_not_utf8_become_text(guard):
    assert guard.shell(r"printf 'a\377b\0\r\n'").value.stdout == "a\ufffdb\0\r\n"


@given(st.lists(st.text("aé€", max_size=12).map(str.encode)))
def test_how_output_is_split_into_chunks_does_not_matter(chunks):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(capture, "KEPT_AT_EACH_END", 8)
        kept, whole = Capture(), b"".join(chunks)
        for chunk in chunks:
            kept.add(chunk)
    if len(whole) > 16:
        whole = whole[:8] + f"\n[… {len(whole) - 16} bytes left out …]\n".encode() + whole[-8:]
    assert kept.text() == whole.decode(errors="replace")


def test_memory_stays_small_while_a_command_prints_300_megabytes(tmp_path):
    source = """
        import unhang
        assert unhang.Guard().shell("head -c 300000000 /dev/zero", budget=100).value.truncated
        print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
    """
    assert int(output_of(tmp_path, source)) < 100_000


@pytest.mark.parametrize(
    ("command", "cwd", "kind", "words"),
    [
        (["no-such-program"], None, FileNotFoundError, "The program no-such-program was not found"),
        (["ls -l"], None, FileNotFoundError, "give each word by itself"),
        (["/etc/passwd"], None, PermissionError, "executable"),
        ("true", "nowhere", FileNotFoundError, "nowhere cannot be used"),
        ("true", "/etc/passwd", NotADirectoryError, "correct cwd"),
        ("echo \0", None, ValueError, "null byte"),
    ],
)
def test_a_command_that_cannot_start_says_why(guard, command, cwd, kind, words):
    outcome = guard.shell(command, cwd=cwd)
    assert (outcome.status, type(outcome.error)) == ("failed", kind)
    assert words in outcome.for_model()


@pytest.mark.parametrize(
    ("command", "options", "words"),
    [
        ([], {}, "is empty"),
        (["sleep", 1], {}, "list of strings"),
        (None, {}, "must be a string"),
        ("true", {"env": {"PORT": 80}}, "PORT"),
        ("true", {"input": 1}, "str or bytes"),
    ],
)
def test_a_mistake_in_the_call_is_raised(guard, command, options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        guard.shell(command, **options)


@pytest.mark.parametrize("ending", ["exit", "kill"])
def test_a_running_command_does_not_outlive_the_program(tmp_path, ending):
    source = """
        import sys, threading, unhang
        command = "echo $$ > pids; exec sleep 300"
        threading.Thread(target=lambda: unhang.Guard().shell(command, budget=300), daemon=True).start()
        sys.stdin.read()
    """
    with subprocess.Popen(script(tmp_path, source), cwd=tmp_path, stdin=subprocess.PIPE) as program:
        pids = pids_in(tmp_path / "pids")
        if ending == "kill":
            program.kill()
    assert_all_end(pids)


def test_a_key_that_no_command_takes_licenses_no_repeat():
    with unhang.Guard({"defaults": {"key_arg": "idempotency_key"}}, "memory") as guard:
        first, second = (guard.shell("kill -KILL $$") for _ in range(2))
    assert (first.reason, first.safe_to_retry, second.reason) == ("crashed", False, "unsafe_repeat")


def test_a_misspelt_argument_of_a_command_is_named(guard):
    with pytest.warns(UserWarning, match='Did you mean "command"'):
        guard.shell("true", identity=["comand"])
    with pytest.warns(UserWarning, match='Did you mean "input"'):
        guard.shell("true", secret_args=["inputs"])


@pytest.mark.filterwarnings("ignore:.*not one of its arguments")
def test_an_identity_that_is_shared_with_functions_still_narrows_a_command(guard):
    first, second = (guard.shell("kill -KILL $$", input=text, identity=["command", "to"]) for text in "ab")
    assert (first.reason, second.reason) == ("crashed", "unsafe_repeat")


def test_input_with_half_a_character_fails_as_such_a_command_does(guard):
    outcome = guard.shell("cat", input="cut \ud83d")
    assert (outcome.status, "was not started" in outcome.detail) == ("failed", True)
