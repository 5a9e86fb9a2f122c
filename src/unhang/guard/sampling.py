"""Takes three samples of a call in the last part of its budget, so that the verdict is ready at the deadline."""

import sys
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from msgspec import Struct
from msgspec.structs import astuple

from unhang.core.diagnosis import Diagnosis
from unhang.core.redaction import redact_text
from unhang.core.targets import Target
from unhang.system.workers import run_safely, workers

if TYPE_CHECKING:
    from unhang.diagnosis import Probe
    from unhang.guard.flight import Flight

# The share of the budget that is left at each step: loading the code that samples, three samples, the deadline.
STEPS = (0.9, 0.4, 0.25, 0.1, 0.0)
FIRST_STEP = 1 - STEPS[0]


class Sampler:
    def __init__(self) -> None:
        self._step = 0
        self._target: Target | None = None
        self._probe: Probe | None = None

    @staticmethod
    def next_time(sampler: "Sampler | None", deadline: float, budget: float) -> float:
        """When the next step is due; after the last one, the deadline."""
        return deadline - max(budget, 0) * STEPS[min(sampler._step, len(STEPS) - 1) if sampler else 0]

    def sample(self, flight: "Flight", target: Target | None) -> None:
        self._step += 1
        if self._step == 2 and flight.running:
            run_safely(flight.work.nearly_due)
        if self._step == 1 or not flight.running or target is None:
            if not _is_loaded():
                _off_the_watchdog(_load)
        elif _is_loaded():
            self._request(target)
        else:
            _off_the_watchdog(lambda: self._request(target))

    def _request(self, target: Target) -> None:
        from unhang.diagnosis import Probe

        if self._probe is None or type(target) is not type(self._target):
            self._probe, self._target = Probe(target), target
        self._probe.sample()

    def diagnosis(self, secrets: tuple[str, ...]) -> Diagnosis | None:
        """It quotes command lines, into which a tool may have put a secret argument."""
        if self._probe is None:
            return None
        diagnosis = self._probe.diagnosis()
        return _without(secrets, diagnosis) if secrets else diagnosis

    def drop(self) -> None:
        if self._probe:
            self._probe.drop()


def _without(secrets: tuple[str, ...], value: Any) -> Any:
    if isinstance(value, Struct):
        return type(value)(*(_without(secrets, field) for field in astuple(value)))
    if isinstance(value, tuple):
        return tuple(_without(secrets, item) for item in value)
    return redact_text(value, secrets=secrets) if type(value) is str else value


def _is_loaded() -> bool:
    return hasattr(sys.modules.get("unhang.diagnosis"), "Probe")


def _load() -> None:
    from unhang.diagnosis import prepare

    prepare()


def _off_the_watchdog(job: Callable[[], None]) -> None:
    """An import can wait on a disk or a lock, and the watchdog must not."""
    with suppress(RuntimeError):
        workers.submit(job)
