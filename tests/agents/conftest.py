import threading
import time
from types import SimpleNamespace

import pytest

import unhang
from tests.support.receiver import Receiver
from tests.support.waiting import eventually
from unhang.agents import calls, state
from unhang.testing import MovableClock


class Bench:
    """Makes guards that share a journal and an alert server."""

    def __init__(self, receiver, journal):
        self.receiver, self.journal = receiver, journal
        self.clock = MovableClock()
        self.release = threading.Event()
        self.guards = []
        self.skipped = 0.0

    def guard(self, **config):
        alerts = {"channels": [{"type": "notifly", "url": self.receiver.url, "token": self.receiver.token}]}
        self.guards.append(unhang.Guard(config={"alerts": alerts, **config}, journal=self.journal, clock=self.clock))
        return self.guards[-1]

    def pass_time(self, seconds):
        """For the timers of runs, with no wait. It fires them as the watchdog would."""
        for _ in range(2 * seconds):
            self.skipped += 0.5
            for run in [run for guard in self.guards for run in list(guard.engine.runs.watched)]:
                if run.due <= state.time.monotonic():
                    run.on_due()

    def titles(self):
        """Of all the alerts raised so far."""
        eventually(
            lambda: not any(guard.engine.driver.jobs.unfinished for guard in self.guards)
        )  # A flush has less patience.
        for guard in self.guards:
            guard.engine.flush(20)
        return [request.title for request in self.receiver.received]


@pytest.fixture
def bench(tmp_path, monkeypatch):
    with Receiver() as receiver:
        bench = Bench(receiver, str(tmp_path / "journal.db"))
        monkeypatch.setattr(state, "time", SimpleNamespace(monotonic=lambda: time.monotonic() + bench.skipped))
        monkeypatch.setattr(calls, "SAMPLE_EVERY", 0.1)
        yield bench
        bench.release.set()
        for guard in bench.guards:
            guard.close()
