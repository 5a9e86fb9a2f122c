"""The tools that misbehave. They are in a module of their own so that any library can send them to a process."""

import asyncio
import re
import socket
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path

FOR_EVER = 60  # Longer than any case, and still short enough that a stray process ends by itself.
CONNECTIONS = 3

_pool = threading.Semaphore(CONNECTIONS)


def healthy():
    return "fine"


async def healthy_async():
    return "fine"


def sleep():
    time.sleep(FOR_EVER)


def read_silent_socket():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.recv(1)


def hang_on_a_pooled_connection():
    with _pool, socket.create_server(("127.0.0.1", 0)) as silent, socket.create_connection(silent.getsockname()) as end:
        end.recv(1)


def take_a_pooled_connection():
    with _pool:
        return "fine"


def spin():
    """Its count, in the file `laps`, shows whether it still runs."""
    for lap in range(FOR_EVER * 100):
        Path("laps").write_text(str(lap))
        until = time.monotonic() + 0.01
        while time.monotonic() < until:
            pass


def backtrack():
    re.fullmatch("(a+)+", "a" * 40 + "b")


async def swallow_cancel():
    until = time.monotonic() + FOR_EVER
    while time.monotonic() < until:
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(0.1)


def swallow_cancel_in_own_loop():
    """For a way that takes only plain functions."""
    asyncio.run(swallow_cancel())


def start_grandchild():
    subprocess.run(["sh", "-c", f"sleep {FOR_EVER} & echo $! > grandchild; wait"], check=False)


def time_out_by_itself():
    raise TimeoutError("the tool's own")


def pay_and_hang():
    with open("payments", "a") as payments:
        payments.write("paid\n")
    time.sleep(FOR_EVER)
