"""What a guarded call costs on PostgreSQL, and how many a second one database takes.

Usage: python benchmarks/postgres.py [calls] [throughput]
It starts a server of its own, with default settings, from what .ci/setup/postgres.sh unpacks.
"""

import itertools
import multiprocessing
import os
import statistics
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import psycopg

import unhang

sys.path.append(str(Path(__file__).parents[1]))
from tests.support.postgres import PgBouncer, Postgres, execute

ROUNDS, CALLS = 30, 50
PROCESSES, TURNS, TURN = (1, 4, 16), 3, 1.5


@contextmanager
def guarded(url, effect="write", **journal):
    numbers = itertools.count(os.getpid() * 10**9)
    with unhang.Guard({"journal": journal}, url) as guard:
        yield lambda: guard.call("noop", lambda n: None, {"n": next(numbers)}, effect=effect).unwrap()


@contextmanager
def bare(url, **options):
    with psycopg.connect(url, autocommit=True, **options) as connection:

        def two_commits():
            for _ in range(2):
                connection.execute("INSERT INTO bare (note) VALUES (%s)", ["noop"])

        yield two_commits


def new_database(server):
    url = server.new_database()
    execute(url, "CREATE TABLE bare (id bigserial PRIMARY KEY, note text)")
    return url


def seconds_for(call):
    started = time.perf_counter()
    for _ in range(CALLS):
        call()
    return (time.perf_counter() - started) / CALLS


def compare(ours, peer):
    """Rounds are interleaved; the ratio is the median of theirs."""
    rounds = [(seconds_for(ours), seconds_for(peer)) for _ in range(ROUNDS + 1)][1:]
    mine, theirs = (statistics.median(column) * 1e6 for column in zip(*rounds, strict=True))
    return f"{mine:.0f} µs | {theirs:.0f} µs | {statistics.median(a / b for a, b in rounds):.2f}×"


def calls(server):
    print("| no-op call | unhang | two bare single-row commits | ratio |\n|---|---|---|---|")
    url = new_database(server)
    with PgBouncer(server) as pooler:
        pooled = pooler.before(url)
        for name, ours, peer in (
            ("write", guarded(url), bare(url)),
            ("write, `durable = true`", guarded(url, durable=True), bare(url)),
            ("read", guarded(url, "read"), bare(url)),
            ("write, through PgBouncer", guarded(pooled), bare(pooled, prepare_threshold=None)),
        ):
            with ours as our_call, peer as their_call:
                print(f"| {name} | {compare(our_call, their_call)} |")


def take_turns(url, together, counts):
    with guarded(url) as ours, bare(url) as peer:
        ours()
        for turn, call in enumerate([ours, peer] * TURNS):
            together.wait()
            count, end = 0, time.monotonic() + TURN
            while time.monotonic() < end:
                call()
                count += 1
            with counts.get_lock():
                counts[turn % 2] += count


def throughput(server):
    print("| processes | guarded writes a second | pairs of bare commits a second | share |\n|---|---|---|---|")
    context = multiprocessing.get_context("spawn")
    for number in PROCESSES:
        counts = context.Array("i", 2)
        arguments = new_database(server), context.Barrier(number, timeout=120), counts
        processes = [context.Process(target=take_turns, args=arguments) for _ in range(number)]
        for process in processes:
            process.start()
        for process in processes:
            process.join()
            assert process.exitcode == 0
        ours, theirs = (count / (TURNS * TURN) for count in counts)
        print(f"| {number} | {ours:,.0f} | {theirs:,.0f} | {ours / theirs:.0%} |")


PARTS = {"calls": calls, "throughput": throughput}

if __name__ == "__main__":
    with Postgres() as postgres:
        for part in sys.argv[1:] or PARTS:
            PARTS[part](postgres)
            print()
