"""Eight processes race the same repeat on PostgreSQL, and some are killed. Exits with 1 if a promise is broken.

Usage: python benchmarks/postgres_races.py [RACES [COOLDOWN [URL]]]
Without the URL of an empty database, it starts a server of its own from what .ci/setup/postgres.sh unpacks.

Each race begins with a write that times out. In a third of them it took effect, so no repeat may run. In the others it
did not, as a person or a `verify` function says, so exactly one may. That one times out too, or dies in mid-write.
"""

import itertools
import logging
import multiprocessing
import operator
import os
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import unhang
from unhang.alerts import list_alerts
from unhang.journal import open_journal, review
from unhang.system import owner

sys.path.append(str(Path(__file__).parents[1]))
from tests.support.postgres import Postgres
from tests.support.receiver import Receiver
from tests.support.waiting import eventually

RACERS, KILL_SHARE = 8, 0.1
KINDS = ("took effect", "resolved as not done", "verified as not done")

processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload(["__main__", "unhang.guard", "unhang.journal.postgres", "httpx"])


def serve(pipe, url, config, environment, ledger):
    os.environ.update(environment)
    logging.getLogger("unhang").addHandler(logging.NullHandler())
    owner._place = lambda: f"host-{os.getpid()}||"  # As on separate hosts, none can see whether another lives.
    guard = unhang.Guard(config, url)

    def send(race):
        if acts:
            with open(ledger / str(race), "ab") as file:
                file.write(b".")
        if dies:
            os.kill(os.getpid(), signal.SIGKILL)
        raise TimeoutError

    def verify(arguments):
        # Never True: that would tell one caller and lift the block, and an equal call after that is a new call.
        return None if effects(ledger, arguments["race"]) else False

    pipe.send("ready")
    for race, acts, dies, verifies in iter(pipe.recv, None):  # noqa: B007 - `send` reads them.
        outcome = guard.call("send", send, {"race": race}, budget=60, verify=verify if verifies else None)
        pipe.send((outcome.id, str(outcome.reason)))
    guard.close()


def effects(ledger, race):
    return path.stat().st_size if (path := ledger / str(race)).exists() else 0


class Racer:
    def __init__(self, *arguments):
        self._arguments = arguments
        self.start()

    def start(self):
        self._pipe, theirs = processes.Pipe()
        self.process = processes.Process(target=serve, args=(theirs, *self._arguments), daemon=True)
        self.process.start()
        theirs.close()
        assert self.answer()[1] != "killed"

    def ask(self, race, *, acts=True, dies=False, verifies=False):
        self._pipe.send((race, acts, dies, verifies))

    def answer(self):
        assert self._pipe.poll(120), "a racer hangs"
        with suppress(EOFError, ConnectionError):
            return self._pipe.recv()
        return None, "killed"

    def stop(self):
        self._pipe.send(None)
        self.process.join(60)


def run_race(race, kind, racers, journal, chance, may_kill):
    """Returns what each racer was told."""

    def is_on_record():
        return review.find_call(journal, first).unresolved

    starter = chance.choice(racers)
    starter.ask(race, acts=kind == "took effect")
    first, reason = starter.answer()
    assert reason == "tool_timeout", reason
    eventually(is_on_record)
    if kind == "resolved as not done":
        review.resolve(journal, first, done=False)
    winner_dies, victim = (may_kill and chance.random() < KILL_SHARE for _ in range(2))
    for racer in chance.sample(racers, RACERS):
        racer.ask(race, dies=winner_dies, verifies=kind == "verified as not done")
    if victim := victim and chance.choice(racers):
        time.sleep(chance.uniform(0, 0.005))
        victim.process.kill()
    told = [racer.answer()[1] for racer in racers]
    told = ["killed" if racer is victim else reason for racer, reason in zip(racers, told, strict=True)]
    for racer, reason in zip(racers, told, strict=True):
        if reason == "killed":
            racer.process.join()
            racer.start()
    return told


def report_alerts(journal, receiver, began, cooldown):
    """True if none came before all the cooldowns of those before it had passed. Each is twice the last."""
    moments = sorted(entry.created - began for entry in list_alerts(journal))
    earliest = [cooldown * (2**number - 1) for number in range(len(moments))]
    print(f"\n{len(moments)} alerts, {len(receiver.received)} deliveries.\n")
    print("| alert | allowed after | came after |\n|---|---|---|")
    for number, (allowed, moment) in enumerate(zip(earliest, moments, strict=True), 1):
        print(f"| {number} | {allowed:g} s | {moment:.1f} s |")
    return bool(moments) and all(map(operator.ge, moments, earliest))


def main(races=1000, cooldown=2, url=None):
    races, cooldown, chance = int(races), float(cooldown), random.Random(7)
    tally = {kind: Counter() for kind in KINDS}
    with ExitStack() as stack:
        url = url or stack.enter_context(Postgres()).new_database()
        receiver, ledger = stack.enter_context(Receiver()), Path(stack.enter_context(tempfile.TemporaryDirectory()))
        journal = stack.enter_context(closing(open_journal(url)))
        racers = [Racer(url, {"alerts": {"cooldown": cooldown}}, receiver.env, ledger) for _ in range(RACERS)]
        journal.salt(60)
        began = journal.now()
        for race, kind in zip(range(races), itertools.cycle(KINDS)):
            if race == len(KINDS):  # An alert whose sender is killed is sent again, which would blur the count.
                receiver.wait()
            told = run_race(race, kind, racers, journal, chance, may_kill=race >= len(KINDS))
            count = effects(ledger, race)
            tally[kind].update([*told, "races"])
            tally[kind].update({"second effects": max(count - 1, 0), "nobody ran": not count and "killed" not in told})
        for racer in racers:
            racer.stop()
        columns = ("races", "tool_timeout", "unsafe_repeat", "killed", "second effects", "nobody ran")
        print("| the first call | races | repeats that ran | refused | killed | second effects | none ran, none died |")
        print("|---" * 7 + "|")
        for kind, counts in tally.items():
            print(f"| {kind} | {' | '.join(f'{counts[column]:,}' for column in columns)} |")
        broken = +Counter({name: n for name, n in sum(tally.values(), Counter()).items() if name not in columns[:4]})
        if not report_alerts(journal, receiver, began, cooldown) or broken:
            sys.exit(f"Broken: {dict(broken) or 'alerts'}")


if __name__ == "__main__":
    main(*sys.argv[1:])
