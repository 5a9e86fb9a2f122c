"""`guard.shell` beside `subprocess.run`; memory under 1 GB of output; what 1,000 timeouts leave behind."""

import os
import subprocess
import tempfile
from functools import partial

from racing import count_running, leftovers, race

import unhang

GIGABYTE = 10**9
NAP = ["sleep", f"300.{os.getpid()}"]


def peak_megabytes():
    with open("/proc/self/status") as status:
        return int(status.read().split("VmHWM:")[1].split()[0]) / 1000


def main():
    with tempfile.TemporaryDirectory() as directory:
        guard = unhang.Guard(journal=f"{directory}/calls.db")
        plain = partial(subprocess.run, "true", shell=True, check=True)
        race(
            {
                "`subprocess.run`, capturing output": partial(plain, capture_output=True, text=True),
                "`subprocess.run`, capturing output, with a timeout": partial(plain, capture_output=True, timeout=15),
                "`subprocess.run`, not capturing": plain,
                '`guard.shell("true")`, SQLite journal': lambda: guard.shell("true").unwrap(),
            },
            rounds=50,
        )

        before = peak_megabytes()
        outcome = guard.shell(f"yes | head -c {GIGABYTE}", budget=120)
        print("\n| a command prints 1 GB | peak memory before | peak memory after |\n|---|---|---|")
        print(f"| {outcome.status} in {outcome.elapsed:.1f} s | {before:.0f} MB | {peak_megabytes():.0f} MB |")

        nap = " ".join(NAP)
        leftovers(
            lambda n: guard.shell(f"(setsid {nap} &); echo {n}; {nap}", budget=0.2),
            count=1000,
            at_once=10,
            strays=partial(count_running, NAP),
        )
        guard.close()


if __name__ == "__main__":
    main()
