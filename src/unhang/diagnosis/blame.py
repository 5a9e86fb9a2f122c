"""Picks the thread or child that explains a hang. Pure."""

import os
from collections.abc import Sequence

from msgspec.structs import replace

from unhang.core.diagnosis import Sample, ThreadSample, Verdict, Wait
from unhang.diagnosis.stacks import where
from unhang.diagnosis.trails import BUSY_SHARE, MIN_WAKEUPS, Finding

MIN_CHURN_CPU = 0.03  # seconds; the CPU time of an ended child is counted in steps of 10 ms

_HELD_UP = ("socket", "file", "file lock", "pipe", "disk", "terminal", "sleep", "stopped")
_VAGUE = ("lock", "event loop", "signal")  # waits that say no more than "for someone else"


def blame(findings: list[Finding], samples: Sequence[Sample], serves_stdin: bool) -> tuple[Finding, str]:
    """The finding that stands for the whole target, and a remark to go with it."""
    if findings[0].thread.tid == 0:
        return _explain_task(findings, samples)
    lead = _explain(findings, samples)
    if serves_stdin and _awaits_requests(lead.wait):
        return _explain_server(lead, findings)
    return _with_gil_holder(lead, findings)


def _awaits_requests(wait: Wait | None) -> bool:
    return wait is not None and (wait.kind == "event loop" or (wait.kind, wait.detail) == ("pipe", "stdin"))


def _explain_server(reader: Finding, findings: list[Finding]) -> tuple[Finding, str]:
    """Its reader is idle, as it should be: is any other thread held up?"""
    held = [each for each in findings if _kind(each.wait) in _HELD_UP and not _awaits_requests(each.wait)]
    if held := [each for each in held if _kind(each.wait) != "socket" or _is_telling(each.wait)]:
        return max(held, key=lambda each: (not each.missing, _kind(each.wait) != "sleep", _interest(each))), ""
    if reader.missing:
        return reader._replace(wait=None), ""
    verdict = Verdict.POLLING if reader.verdict is Verdict.POLLING else Verdict.BLOCKED
    return Finding(findings[0].thread, verdict), ", though no thread of the server is busy or waiting on I/O"


def _explain(findings: list[Finding], samples: Sequence[Sample]) -> Finding:
    """Work anywhere is progress. Failing that, follow the waits from the first thread."""
    if busy := [each for each in findings if each.verdict is Verdict.COMPUTING]:
        return max(busy, key=lambda each: each.cpu)
    if _short_lived_children_compute(samples):
        youngest = max(findings, key=lambda each: (each.thread.running, each.thread.pid))
        return Finding(youngest.thread, Verdict.COMPUTING)
    if moving := [each for each in findings if each.verdict is Verdict.TRANSFERRING]:
        return max(moving, key=lambda each: each.wait is not None and each.wait.kind == "socket")
    return _follow(findings[0], findings[1:], _ended(samples))


def _short_lived_children_compute(samples: Sequence[Sample]) -> bool:
    """As in a build: no child lasts from one sample to the next, but their CPU time adds up."""
    if len(samples) < 2:
        return False
    before, last = samples[-2:]
    own = last.threads[0].pid

    def total(sample: Sample) -> float:
        return sum(each.reaped_cpu + (each.cpu or 0) * (each.pid != own) for each in sample.threads)

    if {each.pid for each in before.threads} == {each.pid for each in last.threads}:
        return False
    always_running = all(any(each.running for each in sample.threads) for sample in samples)
    share = BUSY_SHARE / 4 if always_running else BUSY_SHARE
    return total(last) - total(before) >= max(MIN_CHURN_CPU, share * (last.at - before.at))


def _follow(waiter: Finding, others: list[Finding], ended: list[ThreadSample]) -> Finding:
    awaited = _awaited(waiter, others)
    if not awaited:
        return waiter
    # A child that has taken the place of its like, as in a shell's `while …; do sleep 1; done`.
    earlier = {each.name for each in ended if each.parent == waiter.thread.pid}
    again = [each.thread.name in earlier or (each.missing and waiter.wakeups >= MIN_WAKEUPS) for each in awaited]
    if earlier and all(again):
        return waiter._replace(verdict=Verdict.POLLING, missing="")
    rest = [each for each in others if not any(each is one for one in awaited)]
    return max((_follow(each, rest, ended) for each in awaited), key=_interest)


def _awaited(waiter: Finding, others: list[Finding]) -> list[Finding]:
    """The threads or children that `waiter` waits for, as far as can be told."""
    thread, wait = waiter.thread, waiter.wait
    if wait is None:
        return []
    children = [each for each in others if each.thread.parent == thread.pid and each.thread.tid == each.thread.pid]
    siblings = [each for each in others if each.thread.pid == thread.pid]
    if wait.child:
        return [each for each in children if each.thread.pid == wait.child]
    if wait.kind == "child" or _waits_in(thread, "subprocess.py"):
        return children
    if wait.kind == "thread":
        return [each for each in siblings if each.thread.name == wait.detail]
    if _waits_in(thread, "threading.py", ("join", "_wait_for_tstate_lock", "_shutdown")):
        return siblings
    if wait.kind in _VAGUE and waiter.verdict is not Verdict.POLLING:
        # In Go or Java the main thread parks on a lock while another one does its I/O. In Python a lock is a lock.
        if wait.kind == "lock" and thread.stack:
            return []
        telling = [each for each in siblings if _is_telling(each.wait)]
        return telling or (children if wait.kind != "lock" else [])
    return []


def _waits_in(thread: ThreadSample, file: str, functions: Sequence[str] = ()) -> bool:
    top = thread.stack[-1] if thread.stack else None
    return top is not None and os.path.basename(top.file) == file and (not functions or top.function in functions)


def _ended(samples: Sequence[Sample]) -> list[ThreadSample]:
    """The threads of processes that were there earlier and are gone now."""
    alive = {each.pid for each in samples[-1].threads}
    return [each for sample in samples[:-1] for each in sample.threads if each.pid not in alive]


def _interest(finding: Finding) -> tuple[bool, ...]:
    """In a pipeline, the stages that wait on a pipe wait for the one that does not."""
    kind = _kind(finding.wait)
    polls = finding.verdict is Verdict.POLLING
    return not finding.missing, _is_telling(finding.wait), polls, kind != "pipe", kind not in _VAGUE


def _is_telling(wait: Wait | None) -> bool:
    return wait is not None and (wait.kind == "child" or (wait.kind in ("socket", "file lock") and bool(wait.detail)))


def _kind(wait: Wait | None) -> str:
    return wait.kind if wait else ""


def _explain_task(findings: list[Finding], samples: Sequence[Sample]) -> tuple[Finding, str]:
    task, loop, *helpers = findings
    if samples[-1].loop_blocked and not loop.missing:
        if task.thread.running and task.thread.wait is None:
            return _explain([loop, *helpers], samples), ", blocking the event loop"
        culprit = where(loop.thread.stack)
        remark = f" (other code is blocking it{f' at {culprit}' if culprit else ''})"
        return Finding(task.thread, Verdict.BLOCKED, Wait("event loop")), remark
    if sum(each.threads[0].running for each in samples if each.threads) * 2 > len(samples):
        return _explain([loop._replace(thread=replace(loop.thread, stack=task.thread.stack)), *helpers], samples), ""
    if task.thread.running and task.verdict is not Verdict.TRANSFERRING:
        return task._replace(verdict=Verdict.INCONCLUSIVE, missing="it had only just woken"), ""
    if task.verdict is Verdict.POLLING and loop.verdict is Verdict.COMPUTING:
        missing = "it wakes and its event loop is busy, but CPU time is not counted by task"
        return task._replace(verdict=Verdict.INCONCLUSIVE, missing=missing), ""
    return _explain([task, *helpers], samples), ""


def _with_gil_holder(lead: Finding, findings: list[Finding]) -> tuple[Finding, str]:
    """If threads of the lead's process never get the GIL, whichever has it is the cause."""
    threads = [each for each in findings if each.thread.pid == lead.thread.pid]
    others = [each for each in threads if not each.starved]
    if not others or len(others) == len(threads):
        return lead, ""
    holders = [each for each in others if each.thread.holds_gil]
    holders = holders or [each for each in others if each.verdict is Verdict.COMPUTING] or others
    if len(holders) > 1:
        return lead, ", while one of its threads is holding the GIL"
    return holders[0], ", holding the GIL while other threads wait for it"
