"""What a run knows of its calls."""

import time
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from unhang.core.policy import Policy
from unhang.core.redaction import redact_text
from unhang.core.targets import Target
from unhang.runners.work import Work

SAMPLE_EVERY = 0.3


class Running(Protocol):
    """The tool's side of a call."""

    @property
    def run(self) -> object: ...


class WaitingCall(Protocol):
    """A call whose caller waits."""

    tool: str
    policy: Policy

    @property
    def work(self) -> Work: ...

    @property
    def paused_at(self) -> float | None: ...

    @property
    def id(self) -> str: ...

    @property
    def arguments(self) -> Mapping[str, Any]: ...

    @property
    def secrets(self) -> tuple[str, ...]: ...

    @property
    def target(self) -> Target | None: ...

    @property
    def parent(self) -> Running | None: ...

    def cancel(self) -> None: ...


def diagnose_calls(calls: Sequence[WaitingCall]) -> list[str | None]:
    """Blocks for a second. A stall may come long before the deadline, near which the guard takes its own samples."""
    from unhang.diagnosis import Probe
    from unhang.diagnosis.verdict import SAMPLES

    targets = [call.target for call in calls]
    probes = [Probe(target) if target else None for target in targets]
    for _ in range(SAMPLES if any(probes) else 0):
        for probe in filter(None, probes):
            probe.sample()
        time.sleep(SAMPLE_EVERY)
    # A summary quotes command lines, into which a tool may have put a secret argument.
    return [
        redact_text(probe.diagnosis().summary, secrets=call.secrets) if probe else None
        for call, probe in zip(calls, probes, strict=True)
    ]
