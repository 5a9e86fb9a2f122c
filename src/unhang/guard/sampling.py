"""Takes three samples of a call in the last part of its budget, so that the verdict is ready at the deadline.

The code that takes them is loaded at a program's first slow call. Beside a thread that computes that can take a second,
so with a budget about as short the first verdict may be `inconclusive`.
"""

import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

from msgspec import Struct
from msgspec.structs import astuple

from unhang.config.model import DatabaseSettings
from unhang.core.diagnosis import Diagnosis, Verdict
from unhang.core.redaction import redact_text
from unhang.core.targets import Target
from unhang.system.workers import workers

if TYPE_CHECKING:
    from unhang.diagnosis import Probe

# Past this many, samples only say the same again, and take the GIL from callers whose deadlines are passing.
MOST_AT_ONCE = 1000
_CROWDED_OUT = Diagnosis(Verdict.INCONCLUSIVE, summary="cause not known: too many calls hang at once to look at each")

_at_work: "WeakSet[Sampler]" = WeakSet()


class Sampler:
    is_crowded_out = False

    def __init__(self, databases: Mapping[str, DatabaseSettings]) -> None:
        self._databases = databases
        self._target: Target | None = None
        self._probe: Probe | None = None

    def prepare(self) -> None:
        """The step before the first sample. It comes again after progress or a pause, which make samples stale."""
        self.drop()
        self._probe, self.is_crowded_out = None, False
        self._load_soon()

    def sample(self, target: Target | None) -> None:
        """On the watchdog's thread. An import can wait on a disk or a lock, so a worker does that."""
        if len(_at_work) >= MOST_AT_ONCE and self not in _at_work:
            self.is_crowded_out = True
            return
        _at_work.add(self)
        if target is None:
            self._load_soon()
        elif _is_loaded():
            self._request(target)
        else:
            workers.submit(lambda: self._request(target))

    def _load_soon(self) -> None:
        if not _is_loaded():
            workers.submit(lambda: _load(self._databases))

    def _request(self, target: Target) -> None:
        from unhang.diagnosis import Probe

        if self._probe is None or type(target) is not type(self._target):
            self._probe, self._target = Probe(target, self._databases), target
        self._probe.sample()

    def diagnosis(self, secrets: tuple[str, ...]) -> Diagnosis | None:
        """It quotes command lines, into which a tool may have put a secret argument."""
        if self._probe is None:
            return _CROWDED_OUT if self.is_crowded_out else None
        diagnosis = self._probe.diagnosis()
        return _without(secrets, diagnosis) if secrets else diagnosis

    def drop(self) -> None:
        _at_work.discard(self)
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


def _load(databases: Mapping[str, DatabaseSettings]) -> None:
    from unhang.diagnosis import prepare

    prepare(databases)
