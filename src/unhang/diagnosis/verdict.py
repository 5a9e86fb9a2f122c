"""The verdict on a whole target, as a pure function of its samples, and in words."""

from collections.abc import Sequence

from msgspec.structs import replace

from unhang.core.diagnosis import Diagnosis, Part, Sample, ThreadSample, Verdict, Wait
from unhang.diagnosis.blame import blame
from unhang.diagnosis.stacks import where
from unhang.diagnosis.trails import Finding, Point, examine

SAMPLES = 3


def judge(samples: Sequence[Sample], keep: int, serves_stdin: bool = False) -> Diagnosis:
    """`keep` is the most threads that the diagnosis lists; all of them count towards the verdict."""
    if not samples[-1].threads:
        return Diagnosis(Verdict.INCONCLUSIVE, summary="cause not known: it ended while it was being sampled")
    # A server is pinged along with the first sample, and answering that is no work on the call.
    counted = samples[-2:] if serves_stdin else samples
    findings = [examine(trail) for trail in _trails(counted)]
    subject = findings[0]
    lead, remark = blame(findings, counted, serves_stdin)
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
