"""A warm process call beside pebble's `ProcessPool`; what 1,000 timeouts leave behind.

Each timeout kills a worker, so the second part starts 1,000 interpreters and takes two minutes or so. Give a smaller
count as the argument for a quick look.
"""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial

import pebble
from racing import add, count_running, leftovers, race

import unhang

NAP = ["sleep", f"300.{os.getpid()}"]


def add_in_main(a, b):
    return a + b


def hang(number):
    subprocess.Popen(NAP, start_new_session=True)
    time.sleep(300)


def time_out(guard, number):
    guard.call(
        "add", add_in_main, {"a": 1, "b": 2}, isolation="process"
    )  # So that the next call is cut off in the tool.
    return guard.call("hang", hang, {"number": number}, isolation="process", budget=0.03, grace=0)


def main(count):
    with tempfile.TemporaryDirectory() as directory:
        with pebble.ProcessPool(1) as pool:
            pool.schedule(add, (1, 2)).result()  # It forks, so it goes before the guard has threads.
            guard = unhang.Guard(journal=f"{directory}/calls.db")
            isolated = guard.tool(isolation="process")
            by_name, by_value, threaded = isolated(add), isolated(add_in_main), guard.tool(add)
            race(
                {
                    "pebble `ProcessPool`, with a timeout": lambda: pool.schedule(add, (1, 2), timeout=15).result(),
                    "a write in a process, SQLite journal": lambda: by_name(1, 2),
                    "the same, defined in `__main__`": lambda: by_value(1, 2),
                    "the same on a thread: the guard's share": lambda: threaded(1, 2),
                },
                rounds=200,
            )
        leftovers(partial(time_out, guard), count, at_once=1, strays=partial(count_running, NAP))
        guard.close()


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1000)
