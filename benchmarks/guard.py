"""What a guarded call costs, how punctual deadlines are, and whether memory stays flat.

Usage: python benchmarks/guard.py [calls] [burst] [deadlines] [crowd] [memory] [import]
"""

import asyncio
import gc
import logging
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import psutil

import unhang

ROUNDS, CALLS = 40, 500
HANGING, BUDGET = 1000, 3.0
BURST = 10_000


def noop():
    return None


def mail(to):
    return None


async def anoop():
    return None


def wait_for_noop():
    return asyncio.wait_for(anoop(), 15)


def compare(peer, ours):
    """Each takes a count of calls and returns seconds. Rounds are interleaved; the ratio is the median of theirs."""
    rounds = [[timed(CALLS) / CALLS * 1e6 for timed in (peer, ours)] for _ in range(ROUNDS + 1)][1:]
    theirs, mine = (statistics.median(column) for column in zip(*rounds, strict=True))
    return f"{mine:.0f} µs | {theirs:.0f} µs | {statistics.median(b / a for a, b in rounds):.2f}×"


def timer(call):
    def timed(count):
        started = time.perf_counter()
        for _ in range(count):
            call()
        return time.perf_counter() - started

    return timed


def async_timer(runner, call):
    async def timed(count):
        started = time.perf_counter()
        for _ in range(count):
            await call()
        return time.perf_counter() - started

    return lambda count: runner.run(timed(count))


@contextmanager
def bare_commits(path):
    """The least that any journal in SQLite could do for a call: note its start, and then its end."""
    with closing(sqlite3.connect(path, isolation_level=None, check_same_thread=False)) as database:
        database.executescript(
            "PRAGMA page_size = 1024; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
            "PRAGMA wal_autocheckpoint = 8192; CREATE TABLE bare (ended)"
        )

        def commits():
            row = database.execute("INSERT INTO bare VALUES (0)").lastrowid
            database.execute("UPDATE bare SET ended = 1 WHERE rowid = ?", [row])

        yield commits


def calls(directory):
    print("| no-op write | unhang | peer | ratio | peer is |\n|---|---|---|---|---|")
    with ThreadPoolExecutor() as pool, asyncio.Runner() as runner:
        pooled, waited = timer(lambda: pool.submit(noop).result(15)), async_timer(runner, wait_for_noop)
        for name, location in (("memory", "memory"), ("SQLite", directory / "calls.db")):
            with unhang.Guard({}, location) as guard:
                for kind, call in {
                    "plain": lambda: guard.call("noop", noop),
                    "with an argument and a budget": lambda: guard.call("mail", mail, {"to": "ada"}, budget=5),
                }.items():
                    print(f"| {kind}, {name} journal | {compare(pooled, timer(call))} | `ThreadPoolExecutor` |")
                row = compare(waited, async_timer(runner, lambda: guard.acall("noop", anoop)))
                print(f"| async, {name} journal | {row} | `asyncio.wait_for` |")
        with bare_commits(directory / "bare.db") as commits:
            row = compare(pooled, timer(lambda: pool.submit(commits).result(15)))
            print(f"| no guard: the thread pool making two bare SQLite commits | {row} | the thread pool alone |")


def burst(directory):
    async def write(n):
        nonlocal threads
        threads = max(threads, threading.active_count())

    async def main():
        return await asyncio.gather(*(guard.acall("write", write, {"n": number}) for number in range(BURST)))

    with unhang.Guard({}, directory / "calls.db") as guard:
        threads, started = 0, time.perf_counter()
        done = sum(outcome.status == "ok" for outcome in asyncio.run(main()))
        print(f"| {BURST:,} async writes at once, SQLite | ran | in | threads at most |\n|---|---|---|---|")
        print(f"| | {done:,} | {time.perf_counter() - started:.1f} s | {threads} |")


def hang_in_threads(guard):
    release, lateness = threading.Event(), []

    def caller(number):
        started = time.monotonic()
        outcome = guard.call("hangs", lambda n: release.wait(), {"n": number}, budget=BUDGET, max_abandoned=HANGING)
        lateness.append((time.monotonic() - started - BUDGET, outcome.reason))

    threads = [threading.Thread(target=caller, args=(number,)) for number in range(HANGING)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    release.set()
    return lateness


def hang_in_tasks(guard):
    async def hangs(n):
        await asyncio.Event().wait()

    async def caller(number):
        started = time.monotonic()
        outcome = await guard.acall("hangs", hangs, {"n": number}, budget=BUDGET, max_abandoned=HANGING)
        return time.monotonic() - started - BUDGET, outcome.reason

    async def main():
        return await asyncio.gather(*map(caller, range(HANGING)))

    return asyncio.run(main())


def deadlines(directory):
    print(f"| {HANGING:,} calls hanging at once | median late | 99% within | worst |\n|---|---|---|---|")
    for kind, hang in (("threads", hang_in_threads), ("tasks", hang_in_tasks)):
        for name, location in (("memory", "memory"), ("SQLite", directory / f"{kind}.db")):
            with unhang.Guard({}, location) as guard:
                results = hang(guard)
            assert {reason for _, reason in results} == {"deadline"}
            late = sorted(seconds * 1000 for seconds, _ in results)
            figures = " | ".join(f"{late[int(share * (HANGING - 1))]:.0f} ms" for share in (0.5, 0.99, 1))
            print(f"| {kind}, {name} journal | {figures} |")


def crowd(directory):
    async def hangs(n):
        await asyncio.Event().wait()

    async def with_wait_for(number):
        with suppress(TimeoutError):
            await asyncio.wait_for(hangs(number), BUDGET)

    async def with_guard(number):
        outcome = await guard.acall("hangs", hangs, {"n": number}, budget=BUDGET, max_abandoned=BURST)
        assert outcome.reason == "deadline"

    async def lateness(call):
        async def timed(number):
            started = time.monotonic()
            await call(number)
            return time.monotonic() - started - BUDGET

        gc.collect()  # Neither pays for the other's garbage.
        return sorted(await asyncio.gather(*map(timed, range(BURST))))[int(0.99 * BURST)] * 1000

    print(f"| {BURST:,} async calls hanging at once: 99% back within | unhang | `asyncio.wait_for` | ratio |")
    print("|---|---|---|---|")
    rounds = []
    for _ in range(9):
        with unhang.Guard({}, "memory") as guard:
            rounds.append([asyncio.run(lateness(call)) for call in (with_wait_for, with_guard)])
    theirs, ours = (statistics.median(column) for column in zip(*rounds, strict=True))
    ratios = [b / a for a, b in rounds]
    spread = f"{statistics.median(ratios):.2f}× ({min(ratios):.2f} to {max(ratios):.2f})"
    print(f"| memory journal | {ours:.0f} ms | {theirs:.0f} ms | {spread} |")


def memory(directory):
    print("| resident memory, memory journal | after 100,000 calls | after 1,000,000 |\n|---|---|---|")
    guard, sizes = unhang.Guard({}, "memory"), []
    for number in range(1, 1_000_001):
        guard.call("noop", lambda n: n, {"n": number})
        if number in (100_000, 1_000_000):
            sizes.append(f"{psutil.Process().memory_info().rss / 2**20:.1f} MiB")
    print(f"| each call with other arguments | {' | '.join(sizes)} |")


def imports(directory):
    def seconds(statement):
        program = f"import time; t = time.perf_counter(); {statement}; print(time.perf_counter() - t)"
        return float(subprocess.check_output([sys.executable, "-X", f"pycache_prefix={directory}", "-c", program]))

    statements = ["import asyncio", "import unhang", "from unhang import Guard"]
    rounds = [[seconds(statement) for statement in statements] for _ in range(21)][1:]
    medians = [statistics.median(column) for column in zip(*rounds, strict=True)]
    print("| import | time | ratio |\n|---|---|---|")
    for statement, median in zip(statements, medians, strict=True):
        print(f"| `{statement}` | {median * 1000:.0f} ms | {median / medians[0]:.2f}× |")


PARTS = {"calls": calls, "burst": burst, "deadlines": deadlines, "crowd": crowd, "memory": memory, "import": imports}

if __name__ == "__main__":
    logging.getLogger("unhang").addHandler(logging.NullHandler())  # Records are still made; they are just not printed.
    for part in sys.argv[1:] or PARTS:
        with tempfile.TemporaryDirectory() as directory:
            PARTS[part](Path(directory))
        print()
