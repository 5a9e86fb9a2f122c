"""A warm process call beside pebble's `ProcessPool`; what 1,000 timeouts leave behind.

Each timeout kills a worker, so the second part starts 1,000 interpreters and takes two minutes or so. Give a smaller count
as the argument for a quick look.
"""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial

import pebble
from racing import count_running, leftovers, race

import unhang

NAP = ["sleep", f"300.{os.getpid()}"]


def add(a, b):
    return a + b


def hang(number):
    subprocess.Popen(NAP, start_new_session=True)
    time.sleep(300)


def time_out(guard, number):
    guard.call("add", add, {"a": 1, "b": 2}, isolation="process")  # So that the next call is cut off in the tool.
    return guard.call("hang", hang, {"number": number}, isolation="process", budget=0.03, grace=0)


def main(count):
    with tempfile.TemporaryDirectory() as directory:
        with pebble.ProcessPool(1) as pool:
            pool.schedule(add, (1, 2)).result()  # It forks, so it goes before the guard has threads.
            guard = unhang.Guard(journal=f"{directory}/calls.db")
            guarded = guard.tool(isolation="process")(add)
            race(
                {
                    "pebble `ProcessPool`, with a timeout": lambda: pool.schedule(add, (1, 2), timeout=15).result(),
                    '`isolation="process"`, a write, SQLite journal': lambda: guarded(1, 2),
                },
                rounds=200,
            )
        leftovers(partial(time_out, guard), count, at_once=1, strays=partial(count_running, NAP))
        guard.close()


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1000)
