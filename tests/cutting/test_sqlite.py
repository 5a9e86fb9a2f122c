"""A tool that is inside SQLite."""

import hashlib
import sqlite3
import threading
from contextlib import closing, suppress

import pytest
import sqlalchemy

from tests.cutting.rig import Running
from tests.support.waiting import eventually
from unhang.cutting import Cut

ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT i FROM n WHERE i IN (1, 2) OR i < 0"
COUNT = f"SELECT count(*) FROM ({ENDLESS})"


class Store:
    __slots__ = ("db",)

    def count(self, db):
        self.db = db
        return self.db.execute(COUNT).fetchone()


def with_a_cursor(db):
    cursor = db.cursor()
    cursor.execute(
        COUNT,
        (),
    )


def in_a_loop(db):
    for _ in db.execute(ENDLESS):
        pass


def under_sqlalchemy(db):
    with sqlalchemy.create_engine("sqlite://", creator=lambda: db).connect() as connection:
        connection.exec_driver_sql(COUNT)


WAYS = [
    lambda db: db.execute(ENDLESS).fetchall(),
    lambda db: list(db.execute(ENDLESS)),
    Store().count,
    with_a_cursor,
    in_a_loop,
    under_sqlalchemy,
]


@pytest.fixture
def db():
    with closing(sqlite3.connect(":memory:", check_same_thread=False)) as db:
        try:
            yield db
        finally:
            db.interrupt()


@pytest.mark.parametrize("way", WAYS)
def test_an_endless_query_is_interrupted_and_the_connection_works_on(way, db):
    tool = Running(lambda: way(db), then=lambda: db.execute("SELECT 1").fetchone()).stop().ended()
    assert (tool.cuts, tool.next_result) == (["interrupted its SQLite query"], (1,))
    assert "interrupted" in str(tool.ending)


def test_a_retry_runs_no_statement(db):
    def tool():
        while True:
            with suppress(sqlite3.OperationalError):
                db.execute(COUNT)

    assert type(Running(tool).stop().ended().ending) is Cut


def test_a_write_that_waits_for_a_lock_does_not_land_once_it_gets_it(tmp_path):
    holder, db = (
        sqlite3.connect(tmp_path / "db", timeout=60, isolation_level=None, check_same_thread=False) for _ in range(2)
    )
    with closing(holder), closing(db):
        db.execute("CREATE TABLE paid (amount)")
        holder.execute("BEGIN IMMEDIATE")
        tool = Running(lambda: db.execute("INSERT INTO paid VALUES (5)")).stop()
        eventually(lambda: tool.cuts)
        holder.execute("COMMIT")
        assert "interrupted" in str(tool.ended().ending)
        assert holder.execute("SELECT * FROM paid").fetchall() == []


def test_a_connection_that_is_only_at_hand_is_left_alone(db):
    release = threading.Event()

    def tool(db=db):
        while not release.is_set():
            hashlib.pbkdf2_hmac("sha256", bytes(db.total_changes), b"salt", 500_000)

    assert Running(tool).stop().is_spared("no socket, child process or query")
    release.set()
