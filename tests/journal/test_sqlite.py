import re
import sqlite3
import stat
import subprocess
from contextlib import closing
from functools import partial

import pytest

import unhang
from tests.support import cli
from tests.support.waiting import eventually
from unhang.journal import Document, Query, open_journal
from unhang.testing import MovableClock


def execute(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        return connection.execute(statement).fetchall()


def test_the_default_journal_is_private_and_in_the_state_directory(private_home):
    unhang.Guard().call("tool", lambda: 1)
    files = list((private_home / "state" / "unhang").glob("journal.db*"))
    assert {stat.S_IMODE(file.stat().st_mode) for file in files} == {0o600}
    assert execute(private_home / "state" / "unhang" / "journal.db", "PRAGMA journal_mode") == [("wal",)]
    assert [call["tool"] for call in cli.json_lines("calls")] == ["tool"]


@pytest.mark.parametrize(("durable", "level"), [(False, 1), (True, 2)])
def test_a_setting_makes_each_commit_reach_the_disk(tmp_path, durable, level):
    guard = unhang.Guard({"journal": {"durable": durable}}, tmp_path / "calls.db")
    with guard.engine.journal.reading() as store:
        assert store.execute("PRAGMA synchronous") == [(level,)]


def newer(path):
    with closing(open_journal(str(path))) as journal:
        journal.salt()
    execute(path, "PRAGMA user_version = 99")


def truncated(path):
    with unhang.Guard(journal=path) as guard:
        guard.call("tool", lambda: 1)
    path.write_bytes(path.read_bytes()[:5000])


@pytest.mark.parametrize(
    ("spoil", "problem"),
    [
        (newer, "newer version"),
        (truncated, "damaged"),
        (lambda path: path.write_text("my notes\n" * 50), "damaged"),
        (lambda path: execute(path, "CREATE TABLE calls (mine)"), "not a journal"),
    ],
)
def test_a_journal_that_cannot_be_read_is_named_and_never_overwritten(tmp_path, spoil, problem):
    path = tmp_path / "calls.db"
    spoil(path)
    before = path.read_bytes()
    done = cli.unhang("calls", "--journal", path)
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
    assert str(path) in done.stderr
    assert problem in done.stderr
    assert path.read_bytes() == before


def test_many_processes_can_create_a_journal_at_once(tmp_path):
    program = "import sys, unhang; G = unhang.Guard; input(); print(G(journal=sys.argv[1]).call('w', dict).status)"
    command = cli.python(program, tmp_path / "new" / "calls.db")
    children = [subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) for _ in range(6)]
    for child in children:
        child.stdin.write(b"\n")
    assert [child.communicate(timeout=60)[0] for child in children] == [b"ok\n"] * 6


def test_a_transaction_that_raises_changes_nothing(tmp_path):
    journal = open_journal(str(tmp_path / "calls.db"))
    with pytest.raises(KeyError), journal.transaction("x") as store:
        store.put(Document("a", "b", "{}", 0.0, 0.0))
        raise KeyError
    with journal.reading() as store:
        assert store.get("a", "b") is None


def test_a_guard_prunes_what_is_older_than_keep(tmp_path):
    clock = MovableClock()
    guard = unhang.Guard({"journal": {"keep": "1d"}}, tmp_path / "calls.db", clock=clock)
    guard.call("old", lambda: 1)
    clock.advance(2 * 86400)
    guard.call("new", lambda: 1)

    def tools():
        with guard.engine.journal.reading() as store:
            return [call.tool for call in store.calls(Query())]

    eventually(lambda: tools() == ["new"])


def test_no_statement_numbers_its_placeholders(tmp_path, monkeypatch):
    """Python 3.12.0 to 3.12.3 warn of `?1`, and where warnings are errors that fails every call."""
    statements = []

    class Listening(sqlite3.Connection):
        def execute(self, statement, values=()):
            statements.append(statement)
            return super().execute(statement, values)

    monkeypatch.setattr(sqlite3, "connect", partial(sqlite3.connect, factory=Listening))
    with unhang.Guard({}, tmp_path / "calls.db") as guard:
        assert guard.call("count", int).status == "ok"
    assert any("INTO calls" in statement for statement in statements)
    assert [statement for statement in statements if re.search(r"\?\d", statement)] == []
