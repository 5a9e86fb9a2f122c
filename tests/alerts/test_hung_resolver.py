"""A name look-up that never ends. The resolver is a stand-in: the system's own cannot be made to hang from here."""

import socket
import subprocess
import threading
import time

import pytest

from tests.alerts.samples import note
from tests.support.cli import python
from tests.support.tools import ROOT
from unhang.alerts import State
from unhang.alerts.channel import Channel
from unhang.alerts.outbox import new_entry
from unhang.config import ChannelSettings

SCRIPT = """
import socket, sys, threading, time
from tests.alerts.samples import *
from unhang.config import AlertSettings
from unhang.system.futures import start_job

real = socket.getaddrinfo
socket.getaddrinfo = lambda host, *more: time.sleep(60) if host == "localhost" else real(host, *more)

def refuse(thread):
    raise RuntimeError("can't create new thread at interpreter shutdown")

channels = tuple(ChannelSettings("webhook", url) for url in sys.argv[1:])
alerts = Alerter(open_journal("memory"), AlertSettings(channels=channels), Clock())
import unhang.alerts.posting  # Slow on a busy machine.
together = threading.Barrier(2)
[job.result() for job in [start_job(together.wait) for _ in range(2)]]  # As a guard's calls leave idle threads.
threading.Thread.start = refuse
alerts.send(note())
alerts.flush(2)
"""


def test_a_try_ends_at_its_limit_and_sends_nothing_once_the_name_is_found(monkeypatch):
    real, answer = socket.getaddrinfo, threading.Event()
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(30)
        monkeypatch.setattr(socket, "getaddrinfo", lambda *asked: (answer.wait(20), real(*asked))[1])
        channel = Channel(ChannelSettings("webhook", f"http://127.0.0.1:{server.getsockname()[1]}"))
        began = time.monotonic()
        attempt = channel.deliver(new_entry(note(), time.time(), [channel]), 0.2)
        assert (attempt.state, time.monotonic() - began < 15) == (State.WAITING, True)
        answer.set()
        with server.accept()[0] as connection:
            assert connection.recv(100) == b""


@pytest.mark.parametrize("hung", ["localhost", "127.0.0.1"], ids=["resolver", "server"])
def test_without_new_threads_a_hung_channel_holds_up_neither_the_exit_nor_the_next_channel(receiver, hung):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        script = python(SCRIPT, f"http://{hung}:{silent.getsockname()[1]}", receiver.url)
        subprocess.run(script, cwd=ROOT, check=True, timeout=25)
    assert len(receiver.received) == 1
