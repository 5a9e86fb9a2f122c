"""The metrics of the guards in this process.

They count each outcome that a caller gets. A journal has a row for each retry, and none for a repeat that joins a call
or gets its late result, so its counts can differ. prometheus_client's multiprocess mode does not carry these metrics.
"""

import threading
import time
from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import partial
from weakref import WeakKeyDictionary, WeakSet

from prometheus_client import REGISTRY, CollectorRegistry
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from unhang.core.outcome import Outcome
from unhang.guard.call import Call
from unhang.guard.engine import Engine
from unhang.system.forks import reset_after_fork
from unhang.telemetry import metrics
from unhang.telemetry.totals import Totals


class ProcessCollector(Collector):
    """It is also an observer of each engine that it counts."""

    def __init__(self) -> None:
        self._engines: WeakSet[Engine] = WeakSet()
        self.after_fork()
        reset_after_fork(self)

    def after_fork(self) -> None:
        self._lock = threading.RLock()
        self._totals = Totals()

    def add(self, engine: Engine) -> None:
        with self._lock:
            self._engines.add(engine)

    def __call__(self, call: Call) -> Callable[[Outcome], None]:
        tool = call.execution.record.tool
        with self._lock:
            self._totals.label(tool)
        return partial(self._count, tool)

    def _count(self, tool: str, outcome: Outcome) -> None:
        with self._lock:
            self._totals.add(tool, outcome.status, outcome.elapsed)

    def describe(self) -> Iterator[Metric]:
        """Without it, registering would read the journal."""
        return metrics.of_totals(Totals())

    def collect(self) -> Iterator[Metric]:
        with self._lock:
            totals = deepcopy(self._totals)
            engines = [engine for engine in self._engines if self in engine.observers]
        running = [each for engine in engines for each in engine.driver.at_hand() if each.is_running]
        yield from metrics.of_totals(totals)
        yield from metrics.of_calls_in_flight(
            totals, (e.record.tool for e in running if e.calls), (e.record.tool for e in running if not e.calls)
        )
        # Guards often share a journal, which must be counted once.
        journals = {e.journal if e.journal.instant else e.journal.name: e.journal for e in engines}
        yield from metrics.of_journals(totals, metrics.read_all(journals.values()), time.time())


_collectors: WeakKeyDictionary[CollectorRegistry, ProcessCollector] = WeakKeyDictionary()


def collector_in(registry: CollectorRegistry | None) -> ProcessCollector:
    """A registry takes each metric's name once, so all its guards share one collector."""
    registry = REGISTRY if registry is None else registry
    if registry not in _collectors:
        _collectors[registry] = ProcessCollector()
        registry.register(_collectors[registry])
    return _collectors[registry]
