"""The journal's file is moved, replaced or deleted under programs that have it open, or its disk is small."""

import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest

import unhang
from tests.support import cli
from tests.support.tools import need
from tests.support.waiting import eventually
from unhang.journal import Query, open_journal

OTHER_PROGRAM = """
    import sys, unhang
    def send(to):
        raise TimeoutError
    guard = unhang.Guard(journal=sys.argv[1])
    for line in sys.stdin:
        print(guard.call("send", send, {"to": line.strip()}).reason, flush=True)
"""


def send(to):
    raise TimeoutError


def delete_all(path):
    shutil.rmtree(path.parent)


def replace(path):
    with closing(open_journal(str(path.with_name("backup.db")))) as backup:
        backup.salt()
    path.with_name("backup.db").replace(path)


CHANGES = {
    "deleted": lambda path: path.unlink(),
    "moved": lambda path: path.rename(path.with_name("old.db")),
    "deleted with its folder": delete_all,
    "replaced": replace,
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state" / "journal.db"


@pytest.fixture
def guard(path):
    guard = unhang.Guard(journal=path)
    yield guard
    guard.close(wait=0)


@pytest.fixture
def other_program(path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(cli.python(OTHER_PROGRAM, path), **pipes) as process:

        def ask(to):
            print(to, file=process.stdin, flush=True)
            return process.stdout.readline().strip()

        yield ask


def tools_in(path):
    with closing(sqlite3.connect(path)) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        return [tool for (tool,) in connection.execute("SELECT tool FROM calls")]


@pytest.mark.parametrize("change", CHANGES)
def test_two_running_programs_go_on_seeing_each_others_writes(guard, other_program, path, change, caplog):
    assert (guard.call("before", int).status, other_program("ann")) == ("ok", "tool_timeout")
    CHANGES[change](path)
    assert guard.call("send", send, {"to": "bob"}).reason == "tool_timeout"
    assert (other_program("bob"), other_program("cy")) == ("unsafe_repeat", "tool_timeout")
    assert guard.call("send", send, {"to": "cy"}).reason == "unsafe_repeat"
    assert "before" not in tools_in(path)
    eventually(lambda: "was moved or deleted" in caplog.text)


def test_the_very_next_write_sees_a_journal_that_a_new_program_has_begun(guard, path):
    guard.call("before", int)
    path.unlink()
    subprocess.run(cli.python(OTHER_PROGRAM, path), input=b"bob\n", check=True, capture_output=True)
    assert guard.call("send", send, {"to": "bob"}).reason == "unsafe_repeat"


def test_a_file_that_was_moved_without_its_log_loses_no_call(guard, path):
    guard.call("before", int)
    old = path.rename(path.with_name("old.db"))
    guard.call("after", int, effect="read")
    assert (tools_in(old), tools_in(path)) == (["before"], ["after"])


def test_a_reader_such_as_the_page_follows_the_path(guard, path):
    with closing(open_journal(str(path))) as journal:
        journal.salt()
        path.unlink()
        guard.call("after", int)
        with journal.reading() as store:
            assert [record.tool for record in store.calls(Query())] == ["after"]


ON_A_SMALL_DISK = """
    import os, sys, unhang
    disk = sys.argv[1]
    guard = unhang.Guard(journal=f"{disk}/journal.db")
    def statuses(count):
        return {str(guard.call("pay", lambda order: 1, {"order": order}).status) for order in range(count)}
    print(*statuses(1000))
    with open(f"{disk}/filler", "wb", buffering=0) as filler:
        filler.write(bytes(4_000_000))
    print(*sorted(statuses(300)))
    os.remove(filler.name)
    print(*statuses(100))
"""


def test_a_disk_of_3_mb_takes_a_thousand_calls_and_recovers_from_being_full(tmp_path):
    mount = [need("unshare"), "-rm", "sh", "-c", 'mount -t tmpfs -o size=3m none "$0" && exec "$@"', tmp_path]
    if subprocess.run([*mount, "true"], capture_output=True).returncode:
        pytest.skip("this system lets no user mount a small disk")
    ran = subprocess.run([*mount, *cli.python(ON_A_SMALL_DISK, tmp_path)], capture_output=True, text=True, check=True)
    before, full, after = ran.stdout.splitlines()
    assert (before, "refused" in full, after) == ("ok", True, "ok")
