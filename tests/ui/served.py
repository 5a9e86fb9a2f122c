"""Runs `unhang ui` as a user would, and puts calls in its journal."""

import subprocess
import time
from contextlib import contextmanager
from urllib.parse import parse_qs, urlsplit

import httpx

from tests.support.cli import UNHANG, python
from tests.support.hanging import LONG
from unhang.core.record import Record
from unhang.core.status import Status
from unhang.system.owner import this_process

HOSTILE = "<img src=x onerror=alert(1)>"
EARLIER = round(time.time()) - 3 * 86400.0  # Within `keep`, or a guard's first call would race to prune such records.


class Served:
    def __init__(self, process):
        self.process = process
        self.link = process.stdout.readline().split()[-1]
        parts = urlsplit(self.link)
        self.address, [self.token] = parts.netloc, parse_qs(parts.query)["token"]
        headers = {"Authorization": f"Bearer {self.token}"}
        self.http = httpx.Client(base_url=f"http://{self.address}", headers=headers, trust_env=False, timeout=LONG)

    def stop(self):
        self.process.terminate()
        return self.process.wait(LONG)


@contextmanager
def serving(*command, env=None):
    with subprocess.Popen([*UNHANG, *map(str, command)], stdout=subprocess.PIPE, text=True, env=env) as process:
        try:
            served = Served(process)
            with served.http:
                yield served
        finally:
            process.kill()


def time_out(**_):
    raise TimeoutError("no answer")


def lose_a_write(guard, tool="send_mail", **arguments):
    """A write that has ended, and that may or may not have happened."""
    return guard.call(tool, time_out, arguments)


def crash_in_a_write(location):
    source = "import os, sys, unhang; unhang.Guard(journal=sys.argv[1]).call('charge', lambda: os._exit(9))"
    assert subprocess.run(python(source, location), timeout=LONG).returncode == 9


def finished(number, tool="read", started=EARLIER, **fields):
    """A record for tests that need many calls, or old ones."""
    fields = {"status": Status.OK, "elapsed": 0.2, "owner": this_process()} | fields
    return Record(id=f"{number:016x}", tool=tool, started=started, **fields)
