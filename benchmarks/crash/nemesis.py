"""Does the damage: one stream of faults for the processes and one for the journal, side by side."""

import asyncio
import itertools
import random
from contextlib import suppress

import psutil

from benchmarks.crash.history import BUDGET, GRACE
from benchmarks.crash.nodes import Proxy

LONG = 4.0  # More than the checker allows a caller, so that a guard which sat out a fault would be caught.
TRIES_TO_AIM = 200


class Nemesis:
    def __init__(self, world, pace):
        """`pace` is the mean number of seconds between the faults of a stream, or None for no faults."""
        self._cluster, self._journal, self._events = world.cluster, world.journal, world.events
        self._seed, self._pace = world.seed, pace

    async def run(self, is_enough):
        """Goes on until `is_enough()`, but not before each kind of fault has been tried. It leaves all healed."""
        if self._pace is None:
            while not is_enough():
                await asyncio.sleep(0.1)
            return
        on_processes = [self._kill, self._kill, self._pause, self._pause_in_transaction]
        if self._cluster.kind is Proxy:
            on_processes += [self._kill_server, self._pause_server]
        on_journal = [self._lock, self._fill, *([self._disconnect] if self._journal.is_remote else [])]
        await asyncio.gather(
            self._stream("processes", on_processes, self._pace, is_enough),
            self._stream("journal", on_journal, 4 * self._pace, is_enough),
        )

    async def _stream(self, name, faults, pace, is_enough):
        dice = random.Random(f"{self._seed}/{name}")
        for lap in itertools.count(1):
            for fault in dice.sample(faults, len(faults)):
                if lap > 1 and is_enough():
                    return
                await asyncio.sleep(dice.uniform(0, 2 * pace))
                seconds = LONG if lap % 8 == 0 else dice.choice([0.05, BUDGET, BUDGET + GRACE]) * dice.uniform(0.8, 1.3)
                if happened := await fault(dice.choice(self._cluster.live), seconds):
                    self._events[happened] += 1

    async def _kill(self, node, _):
        await self._cluster.replace(node)
        return "a process was killed"

    async def _pause(self, node, seconds):
        node.pause()
        await asyncio.sleep(seconds)
        node.resume()
        return "a process was paused"

    async def _pause_in_transaction(self, node, seconds):
        for _ in range(TRIES_TO_AIM):
            node.pause()
            caught = await self._journal.is_held_by(node)
            await asyncio.sleep(seconds if caught else 0)
            node.resume()
            if caught:
                return "a process was paused inside a transaction"
            await asyncio.sleep(0.002)
        return None

    async def _kill_server(self, node, _):
        for server in node.servers():
            with suppress(psutil.NoSuchProcess):
                server.kill()
                return "a server was killed"
        return None

    async def _pause_server(self, node, seconds):
        for server in node.servers():
            with suppress(psutil.NoSuchProcess):
                server.suspend()
                try:
                    await asyncio.sleep(seconds)
                finally:
                    server.resume()
                return "a server was paused"
        return None

    async def _lock(self, _, seconds):
        await asyncio.to_thread(self._journal.lock, seconds)
        return "the journal was locked"

    async def _fill(self, _, seconds):
        await asyncio.to_thread(self._journal.fill, list(self._cluster.live), seconds)
        return "the journal's disk was full"

    async def _disconnect(self, node, _):
        await asyncio.to_thread(self._journal.disconnect, node)
        return "a process lost its connections to the journal"
