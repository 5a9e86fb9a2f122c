"""`unhang hook` as a host runs it. Exit code 2, or anything on stdout, could stop the tool."""

import json
import os
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psutil
import pytest

from tests.support.cli import UNHANG, json_lines, python
from tests.support.journals import SHARED, new_location
from tests.support.waiting import eventually
from unhang.hooks.hosts import FIRED
from unhang.journal import open_journal
from unhang.system.owner import is_alive, local_pid, owner_of

PUSH = {"hook_event_name": "PreToolUse", "tool_name": "Bash", "tool_input": {"command": "git push"}, "tool_use_id": "1"}


@pytest.fixture
def hook(tmp_path, monkeypatch):
    monkeypatch.setenv("UNHANG_JOURNAL", str(tmp_path / "journal.db"))

    def hook(event, *words, command=UNHANG, encoding="utf-8"):
        data = event if isinstance(event, bytes) else json.dumps({"session_id": "s"} | event).encode(encoding)
        done = subprocess.run([*command, "hook", *(words or ["codex"])], input=data, capture_output=True, cwd=tmp_path)
        assert b"Traceback" not in done.stderr
        return done.returncode, done.stdout.decode(), done.stderr.decode()

    yield hook
    monkeypatch.setenv("UNHANG_JOURNAL", str(tmp_path / "journal.db"))
    for watcher in watchers():
        watcher.kill()


def watchers():
    """Those that this test's hooks have started."""
    with closing(open_journal(os.environ["UNHANG_JOURNAL"])) as journal, journal.reading() as store:
        owners = [json.loads(session.body).get("watcher") for session in store.documents("hook.session")]
    return [psutil.Process(local_pid(owner)) for owner in owners if owner and is_alive(owner)]


def test_a_repeat_is_denied_by_another_process_however_its_event_is_encoded(hook, tmp_path):
    assert hook(PUSH) == (0, "", "")
    code, answer, _ = hook(PUSH | {"tool_use_id": "2", "more": "\ud83d"}, encoding="utf-8-sig")
    assert (code, json.loads(answer)["hookSpecificOutput"]["permissionDecision"]) == (0, "deny")
    assert [call["status"] for call in json_lines("calls")] == ["unknown", "refused"]
    with closing(open_journal(os.environ["UNHANG_JOURNAL"])) as journal, journal.reading() as store:
        assert store.get(FIRED, "codex")


@pytest.mark.parametrize(
    "data", [b"", b"\xff{", b"[]", b'{"session_id": 1}', b"[" * 100_000, b" " * (33 << 20)], ids=range(6)
)
def test_bad_input_lets_the_tool_run(hook, data):
    code, answer, problem = hook(data)
    assert (code, answer) == (0, "")
    assert "This call is not guarded" in problem


@pytest.mark.parametrize("words", [["cursor"], ["codex", "--verbose"], ["codex", "extra"]])
def test_a_slip_in_the_hosts_config_denies_nothing(hook, words):
    code, answer, problem = hook(PUSH, *words)
    assert (code, answer, bool(problem)) == (1, "", True)


def test_a_locked_journal_lets_even_a_repeat_run(hook):
    hook(PUSH)
    with closing(sqlite3.connect(os.environ["UNHANG_JOURNAL"], timeout=20)) as other:
        other.execute("BEGIN IMMEDIATE")
        code, answer, problem = hook(PUSH | {"tool_use_id": "2"})
    assert (code, answer) == (0, "")
    assert "is locked" in problem


@pytest.mark.parametrize("fault", ["1 / 0", "time.sleep(600)"])
def test_a_crash_or_a_hang_of_ours_lets_the_tool_run(hook, fault):
    source = f"""
        import time, unhang.__main__, unhang.hooks.main as hook
        hook.GIVE_UP, hook.answer_to = 1, lambda *_: {fault}
        unhang.__main__.main()
    """
    code, answer, problem = hook(PUSH, command=python(source))
    assert (code, answer) == (0, "")
    assert "This call is not guarded" in problem


def test_the_config_of_the_repository_that_it_runs_in_is_not_read(hook, tmp_path):
    (tmp_path / "unhang.toml").write_text("this is no TOML")
    assert hook(PUSH) == (0, "", "")
    assert "not valid TOML" in hook(PUSH, "codex", "--config", "unhang.toml")[2]


def test_it_imports_nothing_heavy(hook):
    _, _, imports = hook(PUSH, command=[sys.executable, "-X", "importtime", "-m", "unhang"])
    names = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "unhang.hooks.handler" in names
    assert not names & {"click", "httpx", "psutil", "asyncio", "logging", "inspect", "unhang.guard", "unhang.alerts"}


def test_a_stall_is_reported_with_no_watcher_started_by_hand_and_that_one_ends_with_the_session(
    hook, receiver, tmp_path
):
    (tmp_path / "hooks.toml").write_text('[hooks]\nstall = "1s"\n[alerts]\nunresolved = "off"')
    assert hook(PUSH, "codex", "--config", "hooks.toml") == (0, "", "")
    [watcher] = [owner_of(process.pid) for process in watchers()]
    [alert] = receiver.wait(1, 60)
    assert (alert.title, "`git push`" in alert.message) == ("Agent codex has stalled in tool Bash", True)
    hook({"hook_event_name": "SessionEnd"})
    eventually(lambda: not is_alive(watcher), 60)


@pytest.mark.parametrize("kind", SHARED)
def test_hooks_that_run_at_once_lose_no_call_and_let_one_copy_through(hook, request, kind, monkeypatch):
    monkeypatch.setenv("UNHANG_JOURNAL", new_location(request, kind))
    patient = python(
        "import unhang.__main__, unhang.hooks.main as hook; hook.LOCK_WAIT = hook.GIVE_UP = 90; unhang.__main__.main()"
    )
    try:
        with ThreadPoolExecutor(4) as pool:
            replies = list(pool.map(lambda n: hook(PUSH | {"tool_use_id": str(n)}, command=patient), range(4)))
        assert sorted((problem, "deny" in answer) for _, answer, problem in replies) == [("", False)] + [("", True)] * 3
        assert len(json_lines("calls")) == 4
    finally:
        for watcher in watchers():
            watcher.kill()
