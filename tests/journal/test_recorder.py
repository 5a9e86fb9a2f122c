import pytest

from tests.support.waiting import eventually
from unhang.core.record import Record
from unhang.core.status import Status
from unhang.journal import open_journal, recorder


@pytest.mark.parametrize(("status", "left", "waits"), [(Status.OK, None, False), (Status.UNKNOWN, 1.0, True)])
def test_only_missed_deadlines_are_held_back_for_the_callers_behind_them(tmp_path, monkeypatch, status, left, waits):
    """An `ok` that is held back leaves its write open, and each equal call must then read all of those."""
    pauses, journal = [], open_journal(str(tmp_path / "calls.db"))
    monkeypatch.setattr(recorder, "let_burst_pass", lambda *_: pauses.append(1))
    writer = recorder.Recorder(journal, keep=3600)
    writer.save_later(Record("a" * 12, "pay", status, journal.now(), "owner", left=left))
    eventually(lambda: not writer.unsaved()[0])
    writer.close()
    assert bool(pauses) == waits
