"""One suite for every journal."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.structs import replace

from tests.support import journals
from unhang.core.diagnosis import Diagnosis, Verdict
from unhang.core.problems import ResolveError
from unhang.core.record import Record
from unhang.core.status import Reason, Status
from unhang.journal import Document, Query, open_journal, review
from unhang.system.owner import this_process


@pytest.fixture(params=journals.ALL)
def journal(request):
    journal = open_journal(journals.new_location(request, request.param))
    yield journal
    journal.close()


def record(call_id, status=Status.RUNNING, **fields):
    defaults = {"tool": "mail", "started": 100.0, "owner": this_process(), "open": status is Status.RUNNING}
    return Record(id=call_id, status=status, **defaults | fields)


def ids(journal, **query):
    with journal.reading() as store:
        return [call.id for call in store.calls(Query(**query))]


def stored(journal, call_id):
    with journal.reading() as store:
        return store.call(call_id)


def test_a_record_comes_back_as_it_went_in(journal):
    full = record(
        "a", tool="'; DROP TABLE calls; -- %s ?", args={"é": [1.5, None]}, diagnosis=Diagnosis(Verdict.BLOCKED)
    )
    journal.save([full])
    assert stored(journal, "a") == full
    assert stored(journal, "b") is None


def test_a_start_is_declined_only_while_an_equal_call_is_open(journal):
    assert journal.start(record("a", identity="x"))
    assert not journal.start(record("b", identity="x"))
    assert all(journal.start(each) for each in (record("c", identity="y"), record("read1"), record("read2")))
    journal.save([record("a", Status.OK, identity="x", revision=1)])
    assert journal.start(record("b", identity="x"))
    with journal.reading() as store:
        assert [call.id for call in store.open_calls("x")] == ["b"]


def test_a_stale_write_loses(journal):
    journal.save([record("a", Status.OK, revision=2)])
    journal.save([record("a", Status.UNKNOWN, revision=1)])
    journal.start(record("a"))
    assert stored(journal, "a").status is Status.OK


def test_the_owner_cannot_undo_a_resolution_or_a_lift(journal):
    journal.start(record("a", identity="x"))
    with journal.transaction("x") as store:
        store.set_resolution("a", "done")
        store.lift("a")
    journal.save([record("a", Status.UNKNOWN, identity="x", open=True, revision=5)])
    found = stored(journal, "a")
    assert (found.status, found.resolution, found.open) == (Status.UNKNOWN, "done", False)
    assert journal.start(record("b", identity="x"))


def test_calls_are_found_newest_first(journal):
    journal.save([record("a1", Status.OK, run="r"), record("a2", Status.FAILED, tool="db"), record("b1", run="r")])
    assert ids(journal) == ["b1", "a2", "a1"]
    assert ids(journal, limit=1) == ids(journal, only_open=True) == ids(journal, status=Status.RUNNING) == ["b1"]
    assert ids(journal, status=Status.FAILED) == ids(journal, tool="db") == ["a2"]
    assert ids(journal, run="r") == ["b1", "a1"]
    assert ids(journal, id_prefix="a") == ["a2", "a1"]
    assert ids(journal, id_prefix="%") == []


def test_documents_are_kept_by_kind_and_key(journal):
    early, late = Document("outbox", "a", "{}", 1.0, 50.0, due=9.0), Document("outbox", "b", "[]", 2.0, 50.0, due=5.0)
    with journal.transaction("outbox") as store:
        for document in (replace(early, body="old"), early, late, Document("run", "a", "{}", 3.0, 50.0)):
            store.put(document)
        assert store.get("outbox", "a") == early
        assert store.documents("outbox") == store.documents("outbox", due_by=9) == [late, early]
        assert store.documents("outbox", due_by=6) == [late]
        assert (store.any_due(4), store.any_due(5)) == (False, True)
        store.delete("outbox", "a")
        assert (store.get("outbox", "a"), store.get("run", "a").updated) == (None, 3.0)


def test_transactions_with_one_lock_take_turns(journal):
    together = threading.Barrier(4)

    def count(_):
        together.wait(20)
        for _ in range(25):
            with journal.transaction("count", 30) as store:
                old = store.get("count", "n")
                store.put(Document("count", "n", str(int(old.body) + 1 if old else 1), 0.0, 0.0))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(count, range(4)))
    with journal.reading() as store:
        assert store.get("count", "n").body == "100"


def test_old_rows_are_pruned_and_unresolved_writes_never(journal):
    unknown = {"status": Status.UNKNOWN, "identity": "x", "open": True}
    old = [record("ok", Status.OK), record("running"), record("unresolved", **unknown), record("resolved", **unknown)]
    journal.save([*old, record("new", Status.OK, started=900.0)])
    with journal.transaction("prune") as store:
        store.set_resolution("resolved", "done")
        store.put(Document("run", "expired", "{}", 1.0, 999.0))
        store.put(Document("run", "fresh", "{}", 1.0, 1001.0))
        assert store.prune(now=1000, started_before=500, limit=100) == 3
        assert [document.key for document in store.documents("run")] == ["fresh"]
    assert ids(journal) == ["new", "unresolved", "running"]


def test_a_call_is_crashed_if_its_pid_is_now_another_process(journal):
    reused = this_process().rpartition("|")[0] + "|1"
    journal.save([record("dead", owner=reused, identity="x"), record("alive")])
    [crashed] = review.read_calls(journal, Query(status=Status.UNKNOWN))
    assert (crashed.id, crashed.reason, crashed.unresolved) == ("dead", Reason.CRASHED, True)
    assert [call.id for call in review.read_calls(journal, Query(status=Status.RUNNING))] == ["alive"]


def test_an_owner_that_cannot_be_seen_is_judged_by_its_deadline_and_grace(journal):
    elsewhere, now = "other-host|boot|1|1|1", journal.now()
    journal.save([record("over", owner=elsewhere, stops_by=now - 60), record("in", owner=elsewhere, stops_by=now + 60)])
    assert [call.id for call in review.read_calls(journal, Query(status=Status.UNKNOWN))] == ["over"]


@pytest.mark.parametrize(
    ("call_id", "done", "problem"),
    [("a", True, "More than one call"), ("c", True, "No call"), ("", True, "No call"), ("a1", False, "nothing to")],
)
def test_what_cannot_be_resolved_is_explained(journal, call_id, done, problem):
    journal.save([record("a1", Status.OK), record("a2", Status.OK)])
    with pytest.raises(ResolveError, match=problem):
        review.resolve(journal, call_id, done=done)
