"""A program can fail at start when its journal cannot be written."""

import sqlite3
from contextlib import closing

import pytest

import unhang
from tests.support.postgres import execute, shared_server


@pytest.mark.parametrize("name", ["memory", "journal.db"])
def test_a_journal_that_works_passes_and_gets_no_call(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    with unhang.Guard(journal=name) as guard:
        guard.check(60)
        assert guard.calls() == []


def test_a_path_that_cannot_be_made_names_the_remedy(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(unhang.UnhangError, match=r"cannot be created.*Set UNHANG_JOURNAL"):
        unhang.Guard(journal=tmp_path / "file" / "journal.db").check()


def test_a_journal_that_can_only_be_read_fails_until_it_can_be_written(tmp_path):
    with unhang.Guard(journal=tmp_path / "journal.db") as guard:
        guard.check(60)
        with closing(sqlite3.connect(tmp_path / "journal.db", timeout=60)) as other:
            other.execute("BEGIN IMMEDIATE")
            with pytest.raises(unhang.UnhangError, match="is locked"):
                guard.check("50ms")
        guard.check(60)


def test_a_database_that_takes_no_writes_fails():
    url = shared_server().new_database()
    with unhang.Guard(journal=url) as guard:
        guard.check(60)
    execute(url, f'ALTER DATABASE "{url.rpartition("/")[2]}" SET default_transaction_read_only = on')
    with unhang.Guard(journal=url) as guard, pytest.raises(unhang.UnhangError, match=r"read-only|primary"):
        guard.check(60)
