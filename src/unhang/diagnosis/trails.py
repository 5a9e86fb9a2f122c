"""The verdict on one thread or task, as a pure function of its samples."""

from collections.abc import Sequence
from typing import NamedTuple

from unhang.core.diagnosis import ThreadSample, Verdict, Wait

BUSY_SHARE = 0.2  # of the time in which it could have had a CPU
MIN_CPU = 0.002  # seconds; less than this is what waking up costs
MIN_WAKEUPS = 3  # fewer may be one step of ordinary work, not a loop
GLIMPSE = 0.2  # seconds; samples this close can fall between two rounds of a loop
WORK_PER_WAKEUP = 0.00015  # seconds; a thread that only asks for the GIL uses a tenth of this
GIL_ASKS = 100  # wakeups a second, at least, of a thread that never gets the GIL
STARVED = 0.5  # seconds without the GIL, past which it was not just a matter of taking turns

_CARRY_DATA = ("socket", "pipe", "file", "terminal", "disk")


class Point(NamedTuple):
    at: float
    thread: ThreadSample


class Finding(NamedTuple):
    thread: ThreadSample  # as last seen
    verdict: Verdict
    wait: Wait | None = None
    missing: str = ""  # why it is inconclusive
    wakeups: int = 0
    cpu: float = 0.0
    starved: bool = False  # it was never seen waiting for anything but the GIL


def examine(trail: Sequence[Point]) -> Finding:
    trail = _since_it_settled(trail)
    first, last = trail[0].thread, trail[-1].thread
    wait = _usual_wait(trail)
    if last.wait and last.wait.kind == "stopped":
        return Finding(last, Verdict.BLOCKED, last.wait)
    if first.cpu is None or last.cpu is None:
        return Finding(last, Verdict.INCONCLUSIVE, wait, "this platform gives no counters for a thread")
    if len(trail) < 2:
        return Finding(last, Verdict.INCONCLUSIVE, wait, "it was seen in only one sample")
    cpu, wakeups = last.cpu - first.cpu, (last.wakeups or 0) - (first.wakeups or 0)
    ruling = _rule(trail, wait, cpu, wakeups)
    if ruling is Verdict.COMPUTING:
        return Finding(last, Verdict.COMPUTING, None, "", wakeups, cpu)
    starved = wait is not None and wait.kind == "GIL"
    if isinstance(ruling, Verdict):
        return Finding(last, ruling, wait, "", wakeups, cpu, starved)
    return Finding(last, Verdict.INCONCLUSIVE, last.wait or wait, ruling, wakeups, cpu, starved)


def _rule(trail: Sequence[Point], wait: Wait | None, cpu: float, wakeups: int) -> Verdict | str:
    """The verdict, or else what was missing."""
    first, last = trail[0].thread, trail[-1].thread
    window = trail[-1].at - trail[0].at
    # Time spent queued behind other programs says nothing about this one, so a busy machine changes no verdict.
    busy = cpu >= MIN_CPU and cpu >= BUSY_SHARE * (window - (last.queued - first.queued))
    moves = _moves_data(trail, wait, wakeups)
    if moves and (not busy or all(point.thread.wait for point in trail)):
        return Verdict.TRANSFERRING
    if busy:
        return Verdict.COMPUTING
    if last.wakeups is None:
        return "it uses no CPU, and this platform does not say whether it wakes"
    if all(point.thread.running for point in trail) and not wakeups:
        return Verdict.COMPUTING if cpu >= MIN_CPU else "it was ready to run but got no CPU"
    if wait and wait.kind == "GIL":
        if cpu >= 2 * MIN_CPU and cpu >= WORK_PER_WAKEUP * wakeups:  # one of many that take turns
            return Verdict.COMPUTING
        return Verdict.BLOCKED if window >= STARVED else "other threads had the GIL"
    if not wakeups:
        return "it had only just woken" if last.running else _too_brief(last.wait, window) or Verdict.BLOCKED
    if moves is None:
        return "it wakes, but the bytes on this kind of socket are not counted"
    return Verdict.POLLING if _goes_round(trail, wait, wakeups) else "it moved on between the samples"


def _since_it_settled(trail: Sequence[Point]) -> Sequence[Point]:
    """Work that was over before the last two samples is not why it hangs."""
    if len(trail) < 3:
        return trail
    first, before, last = trail[0].thread, trail[-2].thread, trail[-1].thread
    if first.wakeups is None or before.wakeups is None or last.wakeups is None:
        return trail
    moved_on = not _same_place(first, last)
    if before.wakeups == last.wakeups and not (before.running or last.running):
        # It takes a timer to poll. One wake-up on a lock that has none was the step before this one.
        untimed = last.wait is not None and last.wait.kind == "lock" and last.wait.timeout is None
        settled = moved_on or (untimed and last.wakeups - first.wakeups < MIN_WAKEUPS)
    else:
        asks = last.wakeups - before.wakeups >= GIL_ASKS * max(trail[-1].at - trail[-2].at, GLIMPSE)
        settled = moved_on and asks and all(each.wait == Wait("GIL") for each in (before, last))
    return trail[-2:] if settled else trail


def _same_place(one: ThreadSample, other: ThreadSample) -> bool:
    if one.stack and other.stack and one.stack != other.stack:
        return False
    return (one.wait and (one.wait.kind, one.wait.detail)) == (other.wait and (other.wait.kind, other.wait.detail))


def _usual_wait(trail: Sequence[Point]) -> Wait | None:
    """The kind of wait seen most often; the latest of equals. Any Python thread waits for the GIL now and then."""
    waits = [point.thread.wait for point in reversed(trail) if point.thread.wait]
    kinds = [wait.kind for wait in waits]
    return max(waits, key=lambda wait: (wait.kind != "GIL", kinds.count(wait.kind)), default=None)


def _moves_data(trail: Sequence[Point], wait: Wait | None, wakeups: int) -> bool | None:
    """None if there is no telling."""
    if wait is None or wait.kind not in _CARRY_DATA:
        return False
    waits = [point.thread.wait for point in trail if point.thread.wait and point.thread.wait.kind == wait.kind]
    counts = [each.moved for each in waits if each.moved is not None]
    if len(counts) > 1:
        return len(set(counts)) > 1
    if len(waits) < 2 and wakeups < MIN_WAKEUPS:
        return False
    if trail[-1].thread.moved > trail[0].thread.moved:
        return True
    if not wakeups or (wait.kind != "socket" and trail[-1].thread.tid):
        return False
    # Only data can have ended a wait whose time has not run out.
    return True if wait.timeout is None or wait.timeout > trail[-1].at - trail[0].at else None


def _too_brief(wait: Wait | None, window: float) -> str:
    if wait is None or window >= GLIMPSE:
        return ""
    if wait.timeout is not None and wait.timeout < GLIMPSE:
        return "it was about to wake, and the samples were too close together to tell whether it polls"
    if wait.silent_for is not None and wait.silent_for < GLIMPSE:
        return "data had just arrived, and the samples were too close together to tell whether more follows"
    return ""


def _goes_round(trail: Sequence[Point], wait: Wait | None, wakeups: int) -> bool:
    first, last = trail[0].thread, trail[-1].thread
    if _same_place(first, last):
        return True
    earlier = {point.thread.wait.kind for point in trail[:-1] if point.thread.wait}
    settling = last.wait is not None and last.wait.kind not in (*earlier, "GIL", "sleep")
    return not settling and (wakeups >= MIN_WAKEUPS or (wait is not None and wait.kind == "sleep" and last.running))
