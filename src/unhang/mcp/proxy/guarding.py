"""The guard, as one session uses it."""

import contextlib
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from unhang.core.outcome import Outcome
from unhang.core.policy import Policy
from unhang.core.problems import UnhangError
from unhang.guard import Guard, resolving
from unhang.mcp.proxy.settings import Settings
from unhang.runners.work import Work

if TYPE_CHECKING:
    from unhang.guard.call import Call


class Guarding:
    """Each session is a run of its own, so no client gets another's result.

    With `resumes`, the run goes on where the last proxy for this server left off. That is right on stdio, where the
    one host is the user's own: after a restart, it must hear that its write was done.
    """

    def __init__(self, guard: Guard, settings: Settings, *, resumes: bool) -> None:
        self._guard = guard
        self._run = guard.agent(settings.name)
        if resumes:
            self._run.labels = replace(self._run.labels, key=f"proxy:{settings.scope}")
        self.in_background = guard.engine.in_background

    def policy(self, tool: str, hints: Mapping[str, Any]) -> Policy:
        return self._guard.engine.policies.resolve(tool, hints=hints)

    def submit(
        self, tool: str, work: Work, policy: Policy, answer: Callable[[Outcome], object], started: float | None
    ) -> "Call":
        return self._guard.engine.submit(tool, work, policy, answer, self._run, started=started)

    def note_not_done(self, call_id: str) -> None:
        """If that cannot be believed yet, the block stays, and the repeat is refused again."""
        with contextlib.suppress(UnhangError):
            self._guard.resolve(call_id, done=False)

    def resolve_for_model(self, call_id: object, done: object) -> str:
        return resolving.resolve_for_model(self._guard.engine, self._run, call_id, done)
