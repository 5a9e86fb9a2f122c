import pytest

from tests.support.receiver import Receiver
from unhang.alerts import Alerter, state
from unhang.config import AlertSettings
from unhang.journal import open_journal
from unhang.testing.clock import MovableClock


@pytest.fixture(autouse=True)
def patient_with_the_journal(monkeypatch):
    """A busy machine is no outage. The test of an outage sets its own wait."""
    monkeypatch.setattr(state, "JOURNAL_WAIT", 60)


@pytest.fixture
def receiver():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture
def clock():
    return MovableClock()


@pytest.fixture
def journal(tmp_path, clock):
    journal = open_journal(str(tmp_path / "journal.db"), clock=clock)
    yield journal
    journal.close()


@pytest.fixture
def alerter_for(journal, clock):
    made = []

    def make(*channels, journal=journal, on_alert=None, **settings):
        made.append(Alerter(journal, AlertSettings(channels=channels, **settings), clock, on_alert))
        return made[-1]

    yield make
    for alerter in made:
        alerter.close()
