"""An asyncio task, hung on real things."""

import asyncio
import contextlib
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import anyio
import httpx
import pytest

from tests.diagnosis.probing import in_thread, probed
from tests.support.waiting import eventually
from unhang.core.targets import TaskTarget
from unhang.diagnosis import awaits


@contextlib.contextmanager
def running(*coroutines, release=lambda: None):
    """A target for each coroutine, all on one loop in another thread."""
    tasks = []

    async def main():
        tasks.extend([asyncio.create_task(coroutine) for coroutine in coroutines])
        await asyncio.wait(tasks)

    def stop():
        release()
        for task in tasks:
            with contextlib.suppress(RuntimeError):
                task.get_loop().call_soon_threadsafe(task.cancel)

    with in_thread(lambda: asyncio.run(main()), stop) as thread:
        yield [TaskTarget(task, thread) for task in eventually(lambda: tasks)]


def diagnosed(coroutine, **options):
    with running(coroutine, **options) as (target,):
        return probed(target)


async def download(port):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    with contextlib.closing(writer):
        while await reader.read(100):
            pass


async def behind_wait_for(port):
    await asyncio.wait_for(download(port), 60)


async def behind_gather(port):
    await asyncio.gather(asyncio.sleep(60), download(port))


async def behind_task_group(port):
    async with asyncio.TaskGroup() as group:
        group.create_task(download(port))


async def behind_anyio_task_group(port):
    async with anyio.create_task_group() as group:
        group.start_soon(download, port)


async def behind_async_generator(port):
    async def pages():
        yield await download(port)

    async for _ in pages():
        pass


@pytest.mark.parametrize(
    "tool",
    [download, behind_wait_for, behind_gather, behind_task_group, behind_anyio_task_group, behind_async_generator],
)
def test_the_await_chain_is_followed_to_the_socket(tool, stage):
    line = download.__code__.co_firstlineno + 3
    expected = f"blocked on socket 127.0.0.1:{stage['silent']}, at test_tasks.py:{line} in download"
    assert diagnosed(tool(stage["silent"])).summary == expected


def test_the_socket_is_found_under_httpx():
    client = httpx.AsyncClient(trust_env=False, timeout=60)

    async def fetch(port):
        async with client:
            await client.get(f"http://127.0.0.1:{port}")

    with socket.create_server(("127.0.0.1", 0)) as server, running(fetch(port := server.getsockname()[1])) as targets:
        peer = server.accept()[0]
        with peer:
            peer.recv(4096)
            diagnosis = probed(targets[0])
    assert (diagnosis.verdict, diagnosis.waiting_on) == ("blocked", f"socket 127.0.0.1:{port}")
    assert diagnosis.where.endswith("in fetch")


def test_tasks_that_share_a_loop_each_get_their_own_verdict(stage):
    async def poll():
        while True:
            await asyncio.sleep(0.03)

    async def lock_twice():
        async with (lock := asyncio.Lock()):
            await lock.acquire()

    with running(download(stage["trickle"]), poll(), lock_twice(), asyncio.sleep(60), asyncio.Queue().get()) as targets:
        found = [(each.verdict, each.waiting_on) for each in ThreadPoolExecutor().map(probed, targets)]
    assert found == [
        ("transferring", f"socket 127.0.0.1:{stage['trickle']}"),
        ("polling", "sleep"),
        ("blocked", "lock"),
        ("blocked", "sleep"),
        ("blocked", "queue"),
    ]


def test_a_task_that_computes_between_awaits_is_computing_and_its_neighbour_is_not():
    async def crunch():
        while True:
            sum(range(20_000))
            await asyncio.sleep(0)

    with running(crunch(), asyncio.sleep(60)) as targets:
        cruncher, sleeper = map(probed, targets)
    assert (cruncher.verdict, sleeper.verdict) == ("computing", "blocked")
    assert cruncher.where.endswith("in crunch")


def test_a_blocked_loop_is_noticed_and_the_line_that_blocks_it_is_named():
    release = threading.Event()

    async def victim():
        await asyncio.sleep(60)

    async def culprit():
        release.wait()

    with running(victim(), culprit(), release=release.set) as targets:
        waiting, blocking = map(probed, targets)
    line = f"test_tasks.py:{culprit.__code__.co_firstlineno + 1} in culprit"
    assert blocking.summary == f"blocked on lock, blocking the event loop, at {line}"
    assert (waiting.verdict, waiting.waiting_on) == ("blocked", "event loop")
    assert line in waiting.summary
    assert waiting.where.endswith("in victim")


@pytest.mark.parametrize("to_thread", [asyncio.to_thread, anyio.to_thread.run_sync])
def test_work_handed_to_a_thread_is_followed_there(to_thread):
    stop = threading.Event()

    def poll():
        while not stop.is_set():
            time.sleep(0.03)

    diagnosis = diagnosed(to_thread(poll), release=stop.set)
    assert diagnosis.verdict == "polling"
    assert diagnosis.where.endswith("in poll")


@pytest.mark.parametrize("wait", ["wait", "communicate"])
def test_a_child_of_a_task_is_followed(wait):
    async def build():
        child = await asyncio.create_subprocess_shell("while :; do :; done", stdout=asyncio.subprocess.PIPE)
        try:
            await getattr(child, wait)()
        finally:
            child.kill()
            await child.wait()

    diagnosis = diagnosed(build())
    assert diagnosis.verdict == "computing"
    assert diagnosis.waiting_on.startswith("child ")


async def test_only_so_many_tasks_of_a_gather_are_followed():
    async def fan_out():
        await asyncio.gather(*(asyncio.sleep(60) for _ in range(100)))

    task = asyncio.create_task(fan_out())
    await asyncio.sleep(0)
    assert 1 < len(awaits.follow(task)) <= awaits.MAX_TASKS
    task.cancel()
