"""Hung reads through one pooled client, and then the end of the outage.

Exits with 1 if unhang leaks, stays down, or does not get through the reads.

Usage: python -m benchmarks.cutting.soak [READS] [CONTENDER...]
The peers come from: uv pip install --requirement requirements/comparison.txt

Each contender has a process and a server of its own, and is stopped early if the reads take it too long or it
has a thousand threads.

A cell has the peak in each fifth of the reads. A leak climbs evenly.
"""

import functools
import json
import logging
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import psutil

from benchmarks.cutting import server

CALLERS, CONNECTIONS = 24, 80
BUDGET, CUT = 0.2, 0.2
LONGEST, RECOVERY = 400.0, 3.0
MOST_THREADS = 1000  # func_timeout's keep polling, and a few thousand would leave no turn for the one that measures.
GROWTH = {"threads": 40, "descriptors": 40, "MB": 15}  # allowed between the second fifth of the reads and the last


@functools.cache
def client():
    """Under pebble, one for each worker: processes cannot share it."""
    return httpx.Client(limits=httpx.Limits(max_connections=CONNECTIONS), timeout=None, trust_env=False, verify=False)


def read(url):
    return client().get(url).text


def with_unhang():
    import unhang

    guard = unhang.Guard(
        {"defaults": {"budget": BUDGET, "cut": CUT, "effect": "read", "max_abandoned": CONNECTIONS}}, "soak.db"
    )
    return lambda url: guard.call("read", read, {"url": url}).unwrap()


def with_thread_pool():
    pool = ThreadPoolExecutor(2 * CONNECTIONS)

    def call(url):
        future = pool.submit(read, url)
        try:
            return future.result(BUDGET)
        finally:
            future.cancel()

    return call


def with_func_timeout():
    from func_timeout import func_timeout

    return lambda url: func_timeout(BUDGET, read, (url,))


def with_pebble():
    from pebble import ProcessPool

    pool = ProcessPool(CALLERS)
    return lambda url: pool.schedule(read, (url,), timeout=BUDGET).result()


CONTENDERS = {
    "unhang": with_unhang,
    "thread pool": with_thread_pool,
    "func_timeout": with_func_timeout,
    "pebble": with_pebble,
}


def usage():
    """Of this process and its children, with shared memory counted once."""
    totals = dict.fromkeys(GROWTH, 0)
    for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
        with suppress(psutil.Error):
            found = process.num_threads(), process.num_fds(), process.memory_full_info().pss / 1e6
            totals = {name: totals[name] + each for name, each in zip(GROWTH, found, strict=True)}
    return totals


def trial(contender, reads, port):
    logging.disable()
    client()
    call, url, hung = CONTENDERS[contender](), f"http://127.0.0.1:{port}/echo/fine", []

    def attempt():
        try:
            return call(url)
        except BaseException as error:
            if type(error).__name__ != "CallRefused":
                hung.append(1)
            else:
                time.sleep(BUDGET)

    def keep_reading():
        while len(hung) < reads and time.monotonic() < give_up and threading.active_count() < MOST_THREADS:
            attempt()

    while attempt() != "fine":
        hung.clear()
    server.ask(port, "/outage/on")
    give_up, samples = time.monotonic() + LONGEST, []
    callers = [threading.Thread(target=keep_reading, daemon=True) for _ in range(CALLERS)]
    for caller in callers:
        caller.start()
    while any(caller.is_alive() for caller in callers) and time.monotonic() < give_up + RECOVERY:
        samples.append((len(hung), usage()))
        time.sleep(0.2)
    made, back_after = len(hung), None
    server.ask(port, "/outage/off")
    ended = time.monotonic()
    while back_after is None and time.monotonic() < ended + RECOVERY:
        back_after = time.monotonic() - ended if attempt() == "fine" else None

    def peak(name, fifth):
        near = [each for count, each in samples if fifth * made <= 5 * count <= (fifth + 1) * made] or [samples[-1][1]]
        return round(max(each[name] for each in near))

    peaks = {name: [peak(name, fifth) for fifth in range(5)] for name in GROWTH}
    print(json.dumps({"reads": made, "peaks": peaks, "back": back_after}), flush=True)
    os.killpg(0, signal.SIGKILL)  # Its own group: the peers cannot end what they have left hanging.


def measure(contender, reads):
    with server.running() as port, tempfile.TemporaryDirectory() as directory:
        source = f"from benchmarks.cutting.soak import trial; trial({contender!r}, {reads}, {port})"
        environment = {"PATH": os.environ["PATH"], "PYTHONPATH": os.getcwd()}
        options = {"cwd": directory, "env": environment, "stdout": subprocess.PIPE, "start_new_session": True}
        found = json.loads(subprocess.run([sys.executable, "-c", source], **options).stdout)
        return found | {"sent": server.ask(port, "/counts")["unanswered"]}


def main(reads="10000", *contenders):
    print("| | hung reads | reached the server | threads | descriptors | MB | healthy again after |")
    print("|---|---|---|---|---|---|---|")
    failed = False
    for contender in contenders or CONTENDERS:
        found = measure(contender, int(reads))
        peaks, back = found["peaks"], found["back"]
        courses = (" → ".join(f"{peak:,}" for peak in peaks[name]) for name in GROWTH)
        cells = [f"{found['reads']:,}", f"{found['sent']:,}", *courses]
        print(
            f"| {contender} | {' | '.join(cells)} | {'never' if back is None else f'{back * 1000:.0f} ms'} |",
            flush=True,
        )
        if contender == "unhang":
            grew = any(peaks[name][-1] - peaks[name][1] > most for name, most in GROWTH.items())
            failed = grew or back is None or back > CUT or found["reads"] < int(reads)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
