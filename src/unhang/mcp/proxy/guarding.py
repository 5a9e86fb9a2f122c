"""The guard, as one session uses it."""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

from msgspec.structs import replace

from unhang.core.outcome import Outcome
from unhang.core.policy import Policy
from unhang.core.problems import UnhangError
from unhang.core.status import Status
from unhang.guard import Guard, resolving
from unhang.guard.engine import Submitted
from unhang.guard.results import ResultWait
from unhang.journal.base import TIMEOUT
from unhang.journal.review import find_call
from unhang.mcp.proxy.settings import Settings
from unhang.runners.work import Work


class Guarding:
    """Each session is a run of its own, so no client gets another's result.

    With `settings.run_key`, the run goes on where the last proxy with that key left off. That is right on stdio, where
    the one host is the user's own: after a restart, it must hear that its write was done.
    """

    def __init__(self, guard: Guard, settings: Settings) -> None:
        self._guard = guard
        self._run = guard.agent(settings.name)
        if settings.run_key:
            self._run.labels = replace(self._run.labels, key=settings.run_key)
        self.in_background = guard.engine.in_background

    def policy(self, tool: str, hints: Mapping[str, Any]) -> Policy:
        return self._guard.engine.policies.resolve(tool, hints=hints)

    def submit(
        self, tool: str, work: Work, policy: Policy, answer: Callable[[Outcome], object], started: float | None
    ) -> Submitted:
        return self._guard.engine.submit(tool, work, policy, answer, self._run, started=started)

    def clear_the_way(self, call_id: str) -> bool:
        """A person has said that this call may be repeated. False if it is another run's, and so not ours to settle.

        Their word is taken even within its grace, of which the question warned. But a result that has come since is
        left in the way, so that the repeat gets it. So is a block that the journal fails to lift.
        """
        engine = self._guard.engine
        engine.recorder.flush(TIMEOUT)
        with contextlib.suppress(UnhangError):
            earlier = find_call(engine.journal, call_id)
            if earlier.run_key != self._run.labels.key:
                return False
            resolving.resolve(engine, call_id, done=False, force=earlier.status is not Status.OK)
        return True

    def result_wait(self, call_id: object, budget: float) -> ResultWait:
        return resolving.result_wait(self._guard.engine, call_id, budget, self._run.labels)

    def resolve_for_model(self, call_id: object, done: object) -> str:
        return resolving.resolve_for_model(self._guard.engine, self._run, call_id, done)
