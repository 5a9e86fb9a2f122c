"""Small real programs that never finish, each with the verdict that it deserves. verdicts.py runs them.

python hangs.py NAME STAGE                    hangs
python hangs.py NAME STAGE BUDGET ISOLATION   hangs inside the guard, and prints the diagnosis
"""

import contextlib
import hashlib
import json
import logging
import os
import re
import socket
import sqlite3
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from typing import NamedTuple


class Hang(NamedTuple):
    run: Callable
    verdict: str
    waiting_on: str  # a part of it
    isolation: str


HANGS = {}


def hang(verdict, waiting_on="", isolation="thread"):
    def register(run):
        HANGS[run.__name__] = Hang(run, verdict, waiting_on, isolation)
        return run

    return register


@hang("blocked", "socket 127.0.0.1:")
def silent_socket(stage):
    socket.create_connection(("127.0.0.1", stage["silent"])).recv(1)


@hang("blocked", "lock")
def held_lock(stage):
    lock = threading.Lock()
    threading.Thread(target=lock.acquire).start()
    while not lock.locked():
        time.sleep(0.001)
    lock.acquire()


@hang("blocked", "lock")
def deadlock(stage):
    first, second, both_hold_one = threading.Lock(), threading.Lock(), threading.Barrier(2)

    def take(one, other):
        with one:
            both_hold_one.wait()
            other.acquire()

    threading.Thread(target=take, args=(second, first), daemon=True).start()
    take(first, second)


@hang("blocked", "pipe")
def full_pipe(stage):
    _unread, write_end = os.pipe()
    os.write(write_end, bytes(1 << 20))


@hang("blocked", "sleep")
def long_sleep(stage):
    time.sleep(3600)


@hang("polling", "sleep")  # SQLite does not sleep on the lock: it tries again every 100 ms
def sqlite_lock_wait(stage):
    sqlite3.connect(stage["database"], timeout=3600).execute("BEGIN EXCLUSIVE")


@hang("computing")
def python_spin(stage):
    while True:
        pass


@hang("computing")
def native_hash(stage):
    hashlib.pbkdf2_hmac("sha256", b"text", b"salt", 2_000_000_000)


@hang("computing", isolation="process")  # it holds the GIL
def backtracking_regex(stage):
    re.match(r"(a+)+$", "a" * 64 + "b")


@hang("computing", "child")
def busy_child(stage):
    subprocess.run(["sh", "-c", "while :; do :; done"])


@hang("blocked", "sleep 3600")
def sleeping_child(stage):
    subprocess.run(["sleep", "3600"])


@hang("transferring", "socket 127.0.0.1:")
def trickling_download(stage):
    connection = socket.create_connection(("127.0.0.1", stage["trickle"]), timeout=60)
    while connection.recv(4096):
        pass


@hang("polling", "sleep")
def sleep_and_poll_loop(stage):
    while not os.path.exists(stage["database"] + ".ready"):
        time.sleep(0.05)


@contextlib.contextmanager
def set_stage(directory):
    """The other side of each hang: a server that says nothing, one that trickles, and a locked database."""
    path = os.path.join(directory, "locked.db")
    stop = threading.Event()
    with (
        socket.create_server(("127.0.0.1", 0), backlog=4096) as silent,
        socket.create_server(("127.0.0.1", 0)) as trickle,
        contextlib.closing(sqlite3.connect(path)) as database,
    ):
        database.execute("BEGIN EXCLUSIVE")
        server = threading.Thread(target=serve_slowly, args=(trickle, stop), daemon=True)
        server.start()
        try:
            yield {"silent": silent.getsockname()[1], "trickle": trickle.getsockname()[1], "database": path}
        finally:
            stop.set()
            server.join()


def serve_slowly(listener, stop):
    listener.setblocking(False)
    clients = []
    while not stop.wait(0.02):
        with contextlib.suppress(BlockingIOError):
            clients.append(listener.accept()[0])
        for client in list(clients):
            try:
                client.send(b"x", socket.MSG_DONTWAIT)
            except OSError:
                clients.remove(client)
                client.close()
    for client in clients:
        client.close()


def hang_inside_guard(run, stage, budget, isolation):
    import msgspec

    import unhang

    logging.disable()
    guard = unhang.Guard(journal="memory")
    guard.call("warm_up", lambda: None, {}, isolation=isolation)  # or a worker's start would be what is diagnosed
    outcome = guard.call(run.__name__, run, {"stage": stage}, budget=budget, effect="read", isolation=isolation)
    print(msgspec.json.encode(outcome.diagnosis).decode(), flush=True)


if __name__ == "__main__":
    name, stage, *guarded = sys.argv[1:]
    if guarded:
        hang_inside_guard(HANGS[name].run, json.loads(stage), float(guarded[0]), guarded[1])
    else:
        print("started", flush=True)
        HANGS[name].run(json.loads(stage))
