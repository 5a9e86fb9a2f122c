"""What the process and shell benchmarks share: timing beside a peer, and counting what timeouts leave behind."""

import gc
import logging
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil

from unhang.system.workers import IDLE_SECONDS

BURST = 20  # Calls in a row by one contender, so that each is timed warm and all meet the same noise.
WARM_UP = 7  # Timeouts before the first count: enough to start the threads for deadlines, samples and held-back alerts.


def add(a, b):
    """A tool in a module that a worker can import."""
    return a + b


def race(contenders, rounds):
    """Prints each contender's time for a call, and its ratio to the first one's."""
    times = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, call in contenders.items():
            for _ in range(BURST):
                start = time.perf_counter()
                call()
                times[name].append(time.perf_counter() - start)
    medians = {name: statistics.median(each[BURST:]) for name, each in times.items()}
    peer = next(iter(medians.values()))
    print("| call | median | 95th percentile | ratio of medians |\n|---|---|---|---|")
    for name, each in times.items():
        slow = statistics.quantiles(each[BURST:], n=20)[-1]
        print(f"| {name} | {medians[name] * 1e6:.0f} µs | {slow * 1e6:.0f} µs | {medians[name] / peer:.2f} |")


def leftovers(call, count, at_once, strays):
    """Prints what this process holds before and after `count` timeouts of `call`. `strays()` counts escapees."""
    logging.getLogger("unhang").disabled = True
    refused = []

    def time_out(number):
        # On a busy machine a short budget can end before the tool starts, which is not what is being counted.
        while (outcome := call(number)).status == "refused" and outcome.safe_to_retry:
            refused.append(number)
        assert outcome.reason == "deadline", outcome

    for number in range(-WARM_UP, 0):
        time_out(number)
    before = _census(strays)
    with ThreadPoolExecutor(at_once) as callers:
        list(callers.map(time_out, range(count)))
    after = _census(strays)
    print(f"\n| left over | before | after {count:,} timeouts and {len(refused)} refusals |\n|---|---|---|")
    for name in before:
        print(f"| {name} | {before[name]} | {after[name]} |")


def _census(strays):
    time.sleep(IDLE_SECONDS + 2)  # Idle threads are kept for reuse this long.
    gc.collect()
    me = psutil.Process()
    children = [child.status() for child in me.children(recursive=True)]
    return {
        "child processes": len(children),
        "zombies": children.count(psutil.STATUS_ZOMBIE),
        "orphans": strays(),
        "descriptors": me.num_fds(),
        "threads": ", ".join(sorted(thread.name for thread in threading.enumerate())),
    }


def count_running(argv):
    return sum(each.info["cmdline"] == argv for each in psutil.process_iter(["cmdline"]))
