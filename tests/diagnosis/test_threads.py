"""A thread of this process, hung on real things."""

import asyncio
import contextlib
import fcntl
import gc
import os
import select
import selectors
import socket
import subprocess
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import httpx
import msgspec
import pytest

from tests.diagnosis.probing import conclusive, in_thread, probe_once, probed
from tests.support.waiting import eventually
from unhang.core.diagnosis import Diagnosis
from unhang.diagnosis import stacks, waits


@pytest.mark.parametrize("wait", ["recv", "timeout", "select", "epoll"])
@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
def test_the_peer_is_named_however_the_socket_is_waited_on(wait, host):
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with socket.create_server((host, 0), family=family) as server, select.epoll() as epoll:
        port = server.getsockname()[1]
        client = socket.create_connection((host, port), timeout=60 if wait == "timeout" else None)
        epoll.register(client, select.EPOLLIN)
        ways = {"select": lambda: select.select([client], [], []), "epoll": epoll.poll}
        with client, in_thread(ways.get(wait, lambda: client.recv(1)), lambda: client.shutdown(2)) as target:
            diagnosis = probed(target)
    assert diagnosis.verdict == "blocked"
    assert diagnosis.waiting_on == (f"socket [::1]:{port}" if ":" in host else f"socket {host}:{port}")


def test_a_unix_socket_is_named_by_its_servers_path():
    name = f"unhang-test-{os.getpid()}"
    with socket.socket(socket.AF_UNIX) as server, socket.socket(socket.AF_UNIX) as client:
        server.bind(f"\0{name}")
        server.listen()
        client.connect(f"\0{name}")
        with server.accept()[0], in_thread(lambda: client.recv(1), lambda: client.shutdown(2)) as target:
            assert probed(target).waiting_on == f"socket @{name}"


def test_a_trickle_on_a_socket_with_no_byte_count_is_still_a_transfer():
    ours, theirs = socket.socketpair()

    def receive():
        while ours.recv(1):
            pass

    writer = subprocess.Popen(["sh", "-c", "while printf x; do sleep 0.02; done"], stdout=theirs)
    theirs.close()
    with ours, writer, in_thread(receive, writer.kill) as target:
        assert probed(target).verdict == "transferring"


def test_waking_on_a_silent_socket_is_polling_not_transferring(stage):
    stop = threading.Event()

    def poll():
        with socket.create_connection(("127.0.0.1", stage["silent"]), timeout=0.03) as client:
            while not stop.is_set():
                with contextlib.suppress(TimeoutError):
                    client.recv(1)

    with in_thread(poll, stop.set) as target:
        assert probed(target).verdict == "polling"


def test_a_file_lock_is_named_by_its_path(tmp_path):
    path = tmp_path / "job.lock"
    with path.open("w") as holder, path.open("w") as waiter:
        fcntl.flock(holder, fcntl.LOCK_EX)
        with in_thread(lambda: fcntl.flock(waiter, fcntl.LOCK_EX), holder.close) as target:
            assert probed(target).waiting_on == f"file lock {path}"


def test_the_users_line_is_found_under_a_deep_library_and_no_variable_is_kept():
    with socket.create_server(("127.0.0.1", 0)) as server, httpx.Client(trust_env=False, timeout=60) as client:

        def fetch():
            local = "value-of-a-local"
            with contextlib.suppress(httpx.HTTPError):
                client.get(f"http://127.0.0.1:{server.getsockname()[1]}/{local}")

        with in_thread(fetch, lambda: peer.close()) as target:
            peer = server.accept()[0]
            peer.recv(4096)
            diagnosis = probed(target)
    assert diagnosis.where == f"test_threads.py:{fetch.__code__.co_firstlineno + 3} in fetch"
    assert diagnosis.summary == f"blocked on {diagnosis.waiting_on}, at {diagnosis.where}"
    assert len(diagnosis.samples[-1].threads[0].stack) == stacks.MAX_FRAMES
    stored = msgspec.json.encode(diagnosis)
    assert b"value-of-a-local" not in stored
    assert msgspec.json.decode(stored, type=Diagnosis) == diagnosis


def test_sampling_keeps_no_variable_alive():
    class Big:
        pass

    release, references = threading.Event(), []

    def hold():
        big = Big()
        references.append(weakref.ref(big))
        release.wait()

    gc.disable()
    try:
        with in_thread(hold, release.set) as target:
            probed(target)
        eventually(lambda: references[0]() is None)
    finally:
        gc.enable()


@pytest.mark.parametrize("wait", ["wait", "wait with a timeout", "communicate", "read"])
def test_a_child_is_followed_however_it_is_waited_for(wait):
    with subprocess.Popen(["sleep", "3600"], stdout=subprocess.PIPE) as child:
        ways = {"wait with a timeout": lambda: child.wait(60), "read": child.stdout.read}
        with in_thread(ways.get(wait) or getattr(child, wait), child.kill) as target:
            diagnosis = probed(target)
    assert (diagnosis.verdict, diagnosis.waiting_on) == ("blocked", f"sleep in child {child.pid} (sleep 3600)")


def test_a_busy_child_that_the_thread_does_not_wait_for_is_not_blamed():
    release = threading.Event()

    def leave_a_child():
        with subprocess.Popen(["sh", "-c", "while :; do :; done"]) as child:
            release.wait()
            child.kill()

    with in_thread(leave_a_child, release.set) as target:
        diagnosis = probed(target)
    assert (diagnosis.verdict, diagnosis.waiting_on) == ("blocked", "lock")


def test_waiting_for_a_pool_thread_that_computes_is_computing():
    stop = threading.Event()

    def spin():
        while not stop.is_set():
            pass

    with ThreadPoolExecutor() as pool, in_thread(lambda: pool.submit(spin).result(), stop.set) as target:
        diagnosis = probed(target)
    assert diagnosis.verdict == "computing"
    assert diagnosis.where.endswith("in spin")


def test_a_neighbour_that_computes_does_not_change_the_verdict():
    stop = threading.Event()

    def spin():
        while not stop.is_set():
            pass

    def poll():
        while not stop.is_set():
            time.sleep(0.03)

    with in_thread(spin, stop.set), in_thread(poll, stop.set) as poller, in_thread(stop.wait, stop.set) as waiter:
        assert [probed(poller).verdict, probed(waiter).verdict] == ["polling", "blocked"]


def test_a_private_event_loop_is_followed_into_its_coroutine():
    async def greet():
        reader, writer = await asyncio.open_connection(*server.getsockname())
        await reader.read()
        writer.close()

    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        with in_thread(lambda: asyncio.run(greet()), lambda: server.accept()[0].close()) as target:
            diagnosis = probed(target)
    line = greet.__code__.co_firstlineno + 2
    assert diagnosis.summary == f"blocked on socket 127.0.0.1:{port}, at test_threads.py:{line} in greet"


def test_a_poll_that_is_slower_than_the_samples_is_never_called_blocked():
    stop = threading.Event()

    def poll():
        while not stop.is_set():
            time.sleep(0.16)

    with in_thread(poll, stop.set) as target:
        assert {probe_once(target, gap=0.025).verdict for _ in range(8)} <= {"polling", "inconclusive"}
        assert conclusive(lambda: probe_once(target)).verdict == "polling"


def test_a_thread_that_shares_the_gil_with_many_is_not_said_to_poll_or_wait_on_a_lock():
    stop = threading.Event()

    def spin():
        while not stop.is_set():
            pass

    with contextlib.ExitStack() as stack:
        targets = [stack.enter_context(in_thread(spin, stop.set)) for _ in range(6)]
        diagnosis = probed(targets[0])
    # The GIL is not fair: a thread may get no turn at all between the samples.
    assert (diagnosis.verdict, diagnosis.waiting_on) in [("computing", None), ("blocked", "the GIL")]


@pytest.mark.parametrize("selector", [selectors.SelectSelector, selectors.PollSelector, selectors.EpollSelector])
def test_only_so_many_descriptors_of_one_poll_are_looked_at(selector):
    with contextlib.ExitStack() as stack:
        servers = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(70)]
        clients = [stack.enter_context(socket.create_connection(each.getsockname())) for each in servers]
        waiting = stack.enter_context(selector())
        for client in clients:
            waiting.register(client, selectors.EVENT_READ)
        with in_thread(waiting.select, lambda: clients[0].shutdown(2)) as target:
            assert probed(target).waiting_on.endswith(f" and {waits.MAX_DESCRIPTORS - 1} more")
