"""One run: a ledger, a cluster of nodes on one journal, their clients and a nemesis."""

import asyncio
import itertools
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from benchmarks.crash.client import Client
from benchmarks.crash.history import BUDGET, GRACE
from benchmarks.crash.journals import Postgres, Sqlite
from benchmarks.crash.ledger import Ledger
from benchmarks.crash.nemesis import Nemesis
from benchmarks.crash.nodes import Cluster, Proxy, Worker, python
from benchmarks.crash.report import Report
from benchmarks.crash.spool import Spool

WAYS = {"library": Worker, "proxy": Proxy}
NODES = 3
PROGRESS_EVERY = 60.0
CONFIG = """
[tools."*"]
budget = {budget}
grace = {grace}
effect = "{effect}"
identity = ["operation"]
max_abandoned = 500

[tools.guard_keyed]
key_arg = "once"
retries = 1

[tools.client_keyed]
key_arg = "once"
"""


class World:
    """What the clients and the nemesis share."""

    def __init__(self, seed, way, journal, directory, sabotage):
        self.seed, self.journal, self._sabotage = seed, journal, sabotage
        self.directory, self.spool, self.calls = directory, Spool(directory, "clients"), 0
        self.report = Report()
        self.events = self.report.events
        self.numbers = itertools.count(1)
        self.config = directory / "unhang.toml"
        self.ledger_address = str(directory / "ledger")
        self.ledger = Ledger(self.ledger_address)
        self.cluster = Cluster(WAYS[way], self.ledger_address, self._environment_for)

    def note(self, attempts):
        self.calls += len(attempts)
        self.spool.part_for(attempts[0].call.operation).attempts.extend(attempts)

    def _environment_for(self, node_name):
        """None of the user's own, whose alert channels must not hear of this."""
        journal = self.journal.location_for(node_name)
        return {"UNHANG_CONFIG": str(self.config), "UNHANG_JOURNAL": journal, "CRASH_SABOTAGE": self._sabotage} | {
            name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ
        }


def run(way, *, calls, seed, postgres=None, clients, pace=0.5, repeat_rule=True, sabotage="", on_progress=None):
    """Makes at least `calls` calls, and returns the report. `postgres` is the URL of an empty database."""
    with tempfile.TemporaryDirectory(prefix="unhang-crash-") as directory:
        journal = Postgres(postgres) if postgres else Sqlite(f"{directory}/journal.db")
        with closing(journal):
            world = World(seed, way, journal, Path(directory), sabotage)
            # The guard has no switch for its rule. A tool that is said to be idempotent is simply run again.
            effect = "write" if repeat_rule else "idempotent"
            world.config.write_text(CONFIG.format(budget=BUDGET, grace=GRACE, effect=effect))
            asyncio.run(_run(world, calls, clients, pace, on_progress))
            for operation, call, status in journal.records():
                world.spool.part_for(operation).records.append((call, status))
        world.spool.flush()
        for part in world.spool.parts():
            world.report.add(part)
    world.report.complaints = [line.rstrip() for node in world.cluster.started for line in node.complaints]
    return world.report


async def _run(world, calls, clients, pace, on_progress):
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(2 * clients + 8))
    ledger = await python("benchmarks.crash.ledger", world.directory)
    try:
        await ledger.stdout.readline()
        await asyncio.gather(*(world.cluster.add() for _ in range(NODES)))
        await _work_under_fire(world, calls, clients, pace, on_progress)
    finally:
        await world.cluster.stop()
        await ledger.communicate(b"\n")
    assert ledger.returncode == 0


async def _work_under_fire(world, calls, clients, pace, on_progress):
    operations = itertools.count(1)

    async def work():
        while not nemesis.done():
            await Client(world, next(operations)).run()

    async with asyncio.TaskGroup() as tasks:
        nemesis = tasks.create_task(Nemesis(world, pace).run(lambda: world.calls >= calls))
        for _ in range(clients):
            tasks.create_task(work())
        while on_progress and not (await asyncio.wait([nemesis], timeout=PROGRESS_EVERY))[0]:
            on_progress(world.calls)
