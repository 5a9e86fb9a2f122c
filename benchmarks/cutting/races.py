"""Races cuts against healthy calls on one pooled client. Exits with 1 if a call is harmed or a write is sent twice.

Usage: python -m benchmarks.cutting.races [RACES] [urllib3|httpx]

A race is a write that is overdue, and whose answer is timed to arrive as it is cut: the delay is steered so that about
half of them are cut. Each write has a retry loop of its own. After each race its caller makes a healthy call, which has
none, and takes whichever worker thread, connection and descriptor have just come free.
"""

import itertools
import logging
import random
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress

import unhang
from benchmarks.cutting import server

PROCESSES, CALLERS = 2, 6  # Each process has a client and a server of its own.
BUDGET = CUT = 0.008
CONNECTIONS = 200


def with_urllib3(port):
    import urllib3

    pool = urllib3.HTTPConnectionPool("127.0.0.1", port, maxsize=CONNECTIONS, retries=False, timeout=60)
    return lambda path: pool.request("GET", path).data.decode()


def with_httpx(port):
    import httpx

    limits = httpx.Limits(max_connections=CONNECTIONS, max_keepalive_connections=CONNECTIONS, keepalive_expiry=None)
    client = httpx.Client(base_url=f"http://127.0.0.1:{port}", limits=limits, timeout=60, trust_env=False)
    return lambda path: client.get(path).text


class Races:
    def __init__(self, get, wanted):
        self._get, self._wanted = get, wanted
        policies = {
            "pay": {"budget": BUDGET, "grace": 0, "cut": CUT, "hold": 1},
            "echo": {"effect": "read", "budget": 60},
        }
        self.guard = unhang.Guard({"tools": policies, "alerts": {"threshold": 1000}}, "memory")
        self._numbers, self._lock = itertools.count(), threading.Lock()
        self._delay = BUDGET + CUT
        self.counts, self.harmed = Counter(), []

    def run(self, seed):
        chance = random.Random(seed)
        while self.counts["cut"] + self.counts["answered"] < self._wanted:
            number = next(self._numbers)
            self._race(number, self._delay * chance.uniform(0.85, 1.15))
            healthy = self.guard.call("echo", self._get, {"path": f"/echo/{number}"})
            if healthy.value != str(number):
                self.harmed.append(healthy)

    def _race(self, number, delay):
        ended, answers = threading.Event(), []

        def pay(number):
            try:
                for _ in range(3):
                    with suppress(Exception):
                        return answers.append(self._get(f"/pay/{number}/{delay:.5f}"))
            finally:
                ended.set()

        outcome = self.guard.call("pay", pay, {"number": number})
        if outcome.status == "refused":
            return
        if not ended.wait(60):
            self.counts["stuck"] += 1
            return
        if answers not in ([], [str(number)]):
            self.harmed.append(f"payment {number} got the answer {answers}")
        with self._lock:
            self.counts["in time" if outcome.status == "ok" else "answered" if answers else "cut"] += 1
            self._delay *= 1.01 if answers else 0.99


def run_share(races, client):
    logging.disable()
    with server.running() as port, ThreadPoolExecutor(CALLERS) as callers:
        race = Races(globals()[f"with_{client}"](port), races)
        list(callers.map(race.run, range(CALLERS)))
        for harm in race.harmed[:5]:
            print(harm, file=sys.stderr)
        return race.counts + Counter(harmed=len(race.harmed), twice=server.ask(port, "/counts")["twice"])


def main(races="100000", client="urllib3"):
    began = time.monotonic()
    with ProcessPoolExecutor(PROCESSES) as pool:
        counts = sum(pool.map(run_share, [int(races) // PROCESSES] * PROCESSES, [client] * PROCESSES), Counter())
    cut, answered = counts["cut"], counts["answered"]
    print(f"{cut + answered:,} races on {client} in {time.monotonic() - began:.0f} s:", end=" ")
    print(f"{cut:,} were cut, and {answered:,} got their answer first")
    print(f"healthy calls harmed: {counts['harmed']}\nwrites sent twice: {counts['twice']}")
    print(f"writes that never ended: {counts['stuck']}")
    return int(bool(counts["harmed"] or counts["twice"] or counts["stuck"] or not cut))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
