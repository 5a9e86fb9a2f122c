"""Takes three samples of a call in the last part of its budget, so that the verdict is ready at the deadline."""

import sys
from contextlib import suppress
from typing import TYPE_CHECKING

from unhang.core.diagnosis import Diagnosis
from unhang.core.targets import Target
from unhang.system.workers import run_safely, workers

if TYPE_CHECKING:
    from unhang.diagnosis import Probe
    from unhang.guard.flight import Flight

BUDGET_LEFT_AT_SAMPLE = (0.4, 0.25, 0.1, 0.0)


class Sampler:
    def __init__(self) -> None:
        self._taken = 0
        self._target: Target | None = None
        self._probe: Probe | None = None

    @staticmethod
    def next_time(sampler: "Sampler | None", deadline: float, budget: float) -> float:
        """When the next sample is due; after the last one, the deadline."""
        return deadline - max(budget, 0) * BUDGET_LEFT_AT_SAMPLE[min(sampler._taken, 3) if sampler else 0]

    def sample(self, flight: "Flight", target: Target | None) -> None:
        self._taken += 1
        if not flight.running:
            return
        if self._taken == 1:
            run_safely(flight.work.nearly_due)
        if target is None:
            return
        if hasattr(sys.modules.get("unhang.diagnosis"), "Probe"):
            self._request(target)
        else:
            with suppress(RuntimeError):  # An import can wait on a disk or a lock, and the watchdog must not.
                workers.submit(lambda: self._request(target))

    def _request(self, target: Target) -> None:
        from unhang.diagnosis import Probe

        if self._probe is None or type(target) is not type(self._target):
            self._probe, self._target = Probe(target), target
        self._probe.sample()

    def diagnosis(self) -> Diagnosis | None:
        return self._probe.diagnosis() if self._probe else None

    def drop(self) -> None:
        if self._probe:
            self._probe.drop()
