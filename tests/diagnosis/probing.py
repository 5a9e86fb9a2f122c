"""Takes a probe's samples the way the watchdog does, but waits for each one."""

import contextlib
import threading
import time

from tests.support.waiting import eventually
from unhang.core.targets import ThreadTarget
from unhang.diagnosis import Probe

GAP = 0.15
TRIES = 4


def sample(probe):
    before = probe.diagnosis()
    probe.sample()
    eventually(lambda: probe.diagnosis() is not before)


def probe_once(target, gap=GAP):
    probe = Probe(target)
    for _ in range(3):
        time.sleep(gap)
        sample(probe)
    return probe.diagnosis()


def conclusive(diagnose):
    """A starved machine may leave the evidence missing, and gets another try. A verdict on full evidence stands."""
    for _ in range(TRIES):
        diagnosis = diagnose()
        # It woke, so it waits on something, but each sample found it queued for a CPU.
        wait_was_missed = any(part.verdict == "polling" and part.waiting_on is None for part in diagnosis.parts)
        if diagnosis.verdict != "inconclusive" and not wait_was_missed:
            break
    return diagnosis


def probed(target):
    return conclusive(lambda: probe_once(target))


@contextlib.contextmanager
def in_thread(function, release):
    thread = threading.Thread(target=function, daemon=True)
    thread.start()
    try:
        yield ThreadTarget(thread.ident, thread.native_id)
    finally:
        release()
        thread.join(20)
