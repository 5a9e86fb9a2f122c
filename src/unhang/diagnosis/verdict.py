"""The verdict on a whole target, as a pure function of its samples: which thread or child explains it, and in words."""

import os
from collections.abc import Sequence

from msgspec.structs import replace

from unhang.core.diagnosis import Diagnosis, Part, Sample, ThreadSample, Verdict, Wait
from unhang.diagnosis.stacks import where
from unhang.diagnosis.trails import BUSY_SHARE, MIN_WAKEUPS, Finding, Point, examine

SAMPLES = 3
MIN_CHURN_CPU = 0.03  # seconds; the CPU time of an ended child is counted in steps of 10 ms

# Waits that only say "for someone else", and those that say most, first.
_VAGUE = ("lock", "event loop", "signal", "GIL")
_TELLING = ("socket", "file lock", "child")


def judge(samples: Sequence[Sample], keep: int) -> Diagnosis:
    """`keep` is the most threads that the diagnosis lists; all of them count towards the verdict."""
    if not samples[-1].threads:
        return Diagnosis(Verdict.INCONCLUSIVE, summary="cause not known: it ended while it was being sampled")
    findings = [examine(trail) for trail in _trails(samples)]
    subject = findings[0]
    if subject.thread.tid:
        lead, remark = _lead(findings, samples), _gil_remark(findings)
    else:
        lead, remark = _task_lead(findings, samples)
    line = where(lead.thread.stack) or where(subject.thread.stack)
    waiting_on = _waiting_on(lead, subject.thread)
    summary = _state(lead, waiting_on) + remark + (f", at {line}" if line else "")
    if lead.missing:
        summary = f"cause not known: {lead.missing}" + (f"; last seen{summary.removeprefix(',')}" if summary else "")
    kept = sorted(findings, key=lambda each: (each is not subject, _key(each.thread) != _key(lead.thread)))[:keep]
    keys = {_key(each.thread) for each in kept}
    stored = tuple(replace(each, threads=tuple(t for t in each.threads if _key(t) in keys)) for each in samples)
    parts = tuple(_part(each) for each in findings if _key(each.thread) in keys)
    return Diagnosis(lead.verdict, waiting_on, summary, stored, line, parts)


def _key(thread: ThreadSample) -> tuple[int, int]:
    return thread.pid, thread.tid


def _trails(samples: Sequence[Sample]) -> list[list[Point]]:
    """The history of each thread that is still there."""
    trails: dict[tuple[int, int], list[Point]] = {_key(thread): [] for thread in samples[-1].threads}
    for sample in samples:
        for key, thread in {_key(thread): thread for thread in sample.threads}.items():
            if key in trails:
                trails[key].append(Point(sample.at, thread))
    return list(trails.values())


def _lead(findings: list[Finding], samples: Sequence[Sample]) -> Finding:
    """Work anywhere is progress. Failing that, follow the waits from the first thread."""
    if busy := [each for each in findings if each.verdict is Verdict.COMPUTING]:
        return max(busy, key=lambda each: each.cpu)
    if _short_lived_children_compute(samples):
        youngest = max(findings, key=lambda each: (each.thread.running, each.thread.pid))
        return Finding(youngest.thread, Verdict.COMPUTING)
    if moving := [each for each in findings if each.verdict is Verdict.TRANSFERRING]:
        return max(moving, key=lambda each: each.wait is not None and each.wait.kind == "socket")
    return _follow(findings[0], findings[1:], samples[0])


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


def _follow(waiter: Finding, others: list[Finding], first: Sample) -> Finding:
    awaited = _awaited(waiter, others)
    if not awaited:
        return waiter
    if any(_replaces_a_twin(each.thread, first) for each in awaited):  # a shell's `while …; do sleep 1; done`
        return waiter._replace(verdict=Verdict.POLLING, missing="")
    rest = [each for each in others if not any(each is one for one in awaited)]
    lead = max((_follow(each, rest, first) for each in awaited), key=_interest)
    if lead.missing and waiter.verdict is Verdict.POLLING and waiter.wakeups >= MIN_WAKEUPS and not lead.wakeups:
        return waiter if _kind(waiter.wait) != "child" or _had_children(waiter.thread, first) else lead
    return lead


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
        if wait.kind == "GIL":
            return [each for each in siblings if _kind(each.wait) != "GIL"]
        telling = [each for each in siblings if _kind(each.wait) in _TELLING]
        return telling or (children if wait.kind != "lock" else [])
    return []


def _waits_in(thread: ThreadSample, file: str, functions: Sequence[str] = ()) -> bool:
    top = thread.stack[-1] if thread.stack else None
    return top is not None and os.path.basename(top.file) == file and (not functions or top.function in functions)


def _replaces_a_twin(child: ThreadSample, first: Sample) -> bool:
    twins = [each.pid for each in first.threads if (each.parent, each.name) == (child.parent, child.name)]
    return bool(twins) and child.pid not in twins


def _had_children(thread: ThreadSample, first: Sample) -> bool:
    return any(each.parent == thread.pid for each in first.threads)


def _interest(finding: Finding) -> tuple[bool, ...]:
    """In a pipeline, the stages that wait on a pipe wait for the one that does not."""
    kind = _kind(finding.wait)
    polls = finding.verdict is Verdict.POLLING
    return not finding.missing, kind in _TELLING, polls, kind != "pipe", kind not in _VAGUE


def _kind(wait: Wait | None) -> str:
    return wait.kind if wait else ""


def _task_lead(findings: list[Finding], samples: Sequence[Sample]) -> tuple[Finding, str]:
    task, loop, *helpers = findings
    if samples[-1].loop_blocked and not loop.missing:
        if task.thread.running and task.thread.wait is None:
            return _lead([loop, *helpers], samples), ", blocking the event loop"
        culprit = where(loop.thread.stack)
        remark = f" (other code is blocking it{f' at {culprit}' if culprit else ''})"
        return Finding(task.thread, Verdict.BLOCKED, Wait("event loop")), remark
    if sum(each.threads[0].running for each in samples if each.threads) * 2 > len(samples):
        return _lead([loop._replace(thread=replace(loop.thread, stack=task.thread.stack)), *helpers], samples), ""
    if task.thread.running and task.verdict is not Verdict.TRANSFERRING:
        return task._replace(verdict=Verdict.INCONCLUSIVE, missing="it had only just woken"), ""
    if task.verdict is Verdict.POLLING and loop.verdict is Verdict.COMPUTING:
        missing = "it wakes and its event loop is busy, but CPU time is not counted by task"
        return task._replace(verdict=Verdict.INCONCLUSIVE, missing=missing), ""
    return _lead([task, *helpers], samples), ""


def _gil_remark(findings: list[Finding]) -> str:
    own = [each for each in findings if each.thread.pid == findings[0].thread.pid]
    starved = any(each.verdict is Verdict.BLOCKED and _kind(each.wait) == "GIL" for each in own)
    return ", holding the GIL while other threads wait for it" if starved and own[1:] else ""


def _named(wait: Wait | None) -> str | None:
    if wait is None:
        return None
    if wait.kind == "stopped":
        return f"being continued (stopped by {wait.detail})"
    return "the GIL" if wait.kind == "GIL" else f"{wait.kind} {wait.detail}".strip()


def _waiting_on(lead: Finding, subject: ThreadSample) -> str | None:
    named = _named(lead.wait)
    if lead.thread.pid == subject.pid:
        return named
    child = f"child {lead.thread.pid} ({lead.thread.name})"
    return f"{named} in {child}" if named else child


def _state(lead: Finding, waiting_on: str | None) -> str:
    if lead.missing:
        return f" waiting on {waiting_on}" if waiting_on else ""
    if waiting_on is None:
        return lead.verdict.value
    if lead.wait is None:
        return f"{lead.verdict} in {waiting_on}"
    if lead.verdict is Verdict.POLLING:
        return f"polling, waiting on {waiting_on} in between"
    return f"{lead.verdict} on {waiting_on}"


def _part(finding: Finding) -> Part:
    thread = finding.thread
    return Part(thread.pid, thread.tid, thread.name, finding.verdict, _named(finding.wait), where(thread.stack))
