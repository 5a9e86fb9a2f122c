"""Diagnosis without /proc, as on macOS and Windows. tests/windows runs it on Windows' own Python."""

import hashlib
import queue
import socket
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing
from time import sleep

import pytest

import unhang
from tests.diagnosis.probing import conclusive, in_thread, probed
from tests.support.cli import python
from unhang.core.targets import ProcessTarget
from unhang.diagnosis import procfs


@pytest.fixture(autouse=True)
def no_proc(monkeypatch):
    monkeypatch.setattr(procfs, "AVAILABLE", False)
    monkeypatch.setattr(procfs, "own", procfs.Proc)
    monkeypatch.setattr("unhang.diagnosis.trails.BUSY_SHARE", 0.02)  # Time queued for a CPU is not known there.


@pytest.fixture
def server():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server


@pytest.mark.parametrize("read", [lambda near: near.recv(1), lambda near: near.makefile().readline()])
def test_a_silent_socket_is_named(server, read):
    near, far = socket.create_connection(server.getsockname()), server.accept()[0]
    with near, in_thread(lambda: read(near), far.close) as target:
        summary = probed(target).summary
    assert summary.startswith(f"blocked on socket 127.0.0.1:{server.getsockname()[1]}, at test_portable.py")


def test_a_trickle_is_transferring(server):
    def drip(far):
        with far:
            while not stop.wait(0.01):
                far.send(b".")

    def read():
        while near.recv(1):
            pass

    stop = threading.Event()
    with socket.create_connection(server.getsockname()) as near:
        threading.Thread(target=drip, args=[server.accept()[0]]).start()
        with in_thread(read, stop.set) as target:
            assert probed(target).verdict == "transferring"


def test_a_lock_and_a_queue_are_locks():
    def enter():
        with lock:
            pass

    lock, empty = threading.Lock(), queue.Queue()
    lock.acquire()
    for wait, release in ((enter, lock.release), (empty.get, lambda: empty.put(1))):
        with in_thread(wait, release) as target:
            assert probed(target).summary.startswith("blocked on lock")


def test_a_call_into_c_is_named_if_it_waits_and_is_computing_if_it_works():
    def query():
        with closing(sqlite3.connect(":memory:")) as database:
            database.create_function("hold", 0, lock.acquire)
            database.execute("select hold()")

    def digest():
        while lock.locked():
            hashlib.pbkdf2_hmac("sha256", b"", b"", 100_000)

    for work, summary in ((query, "blocked on a call of execute"), (digest, "computing")):
        lock = threading.Lock()
        lock.acquire()
        with in_thread(work, lock.release) as target:
            assert probed(target).summary.startswith(summary)


@pytest.mark.parametrize(
    ("step", "verdict"), [(lambda: time.sleep(0.02), "polling"), (lambda: sleep(0.02), "polling"), (list, "computing")]
)
def test_a_loop(step, verdict):
    def loop():
        while not stop:
            step()

    stop = []
    with in_thread(loop, lambda: stop.append(True)) as target:
        assert probed(target).verdict == verdict


def test_a_busy_child_and_an_idle_one(start):
    assert probed(ProcessTarget(start("sh", "-c", "echo started; while :; do :; done").pid)).verdict == "computing"
    idle = start(
        "sh", "-c", f"{sys.executable} -c 'import time; print(\"started\", flush=True); time.sleep(300)'; true"
    )
    assert probed(ProcessTarget(idle.pid)).summary.startswith("blocked in child")


def test_from_outside_a_connection_is_named(server):
    source = f"import socket; socket.create_connection({server.getsockname()}).recv(1)"
    with subprocess.Popen(python(source)) as child, server.accept()[0]:
        diagnosis = conclusive(lambda: unhang.diagnose(child.pid, 0.15))
    assert diagnosis.waiting_on == f"socket 127.0.0.1:{server.getsockname()[1]}"
