import threading

import pytest

import unhang
from tests.support.receiver import Receiver
from tests.support.waiting import eventually
from unhang.guard import shutdown
from unhang.testing import MovableClock


class Bench:
    """Makes guards that share a journal and an alert server."""

    def __init__(self, receiver, journal):
        self.receiver, self.journal = receiver, journal
        self.clock = MovableClock()
        self.release = threading.Event()
        self.guards = []

    def guard(self, **config):
        alerts = {"channels": [{"type": "notifly", "url": self.receiver.url, "token": self.receiver.token}]}
        self.guards.append(unhang.Guard(config={"alerts": alerts, **config}, journal=self.journal, clock=self.clock))
        return self.guards[-1]

    def titles(self):
        """Of all the alerts raised so far."""
        eventually(lambda: not any(guard.engine.errands for guard in self.guards))  # A flush has less patience.
        for guard in self.guards:
            shutdown.flush(guard.engine, 20)
        return [request.title for request in self.receiver.received]


@pytest.fixture
def bench(tmp_path):
    with Receiver() as receiver:
        bench = Bench(receiver, str(tmp_path / "journal.db"))
        yield bench
        bench.release.set()
        for guard in bench.guards:
            guard.close()
