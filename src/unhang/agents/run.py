"""One run of an agent: the name, scope and step that its calls carry."""

import os
from collections.abc import Mapping
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Protocol, Self

from msgspec import Struct

from unhang.config import Config
from unhang.core.identity import salted
from unhang.core.outcome import Outcome
from unhang.core.policy import Policy
from unhang.core.redaction import redact_text
from unhang.core.status import Reason, Status
from unhang.journal import Journal
from unhang.runners.work import Ending
from unhang.system.clock import Clock

if TYPE_CHECKING:
    from unhang.alerts import Alerter

LONGEST_NAME = 200


class Services(Protocol):
    """What a run may use of its guard."""

    config: Config
    journal: Journal
    clock: Clock

    @property
    def alerter(self) -> "Alerter": ...


class WaitingCall(Protocol):
    """A call whose caller waits."""

    tool: str
    policy: Policy

    @property
    def id(self) -> str: ...

    @property
    def arguments(self) -> Mapping[str, Any]: ...

    def cancel(self) -> None: ...


class Labels(Struct, frozen=True):
    """What a call takes from its run. Calls with equal keys share results; in a named run a block never lapses."""

    agent: str | None = None
    run: str | None = None
    key: str = ""
    named: bool = False
    scopes: tuple[str, ...] = ()


class AgentRun:
    """Made by `guard.agent(...)`. Inside another run's block it is a sub-agent: it keeps that run's scope and id."""

    def __init__(
        self, services: Services, name: str, run: str | None = None, scope: str | None = None, heartbeat: object = None
    ) -> None:
        self._services = services
        self._outer = outer = current_run.get()
        scopes = (*(outer.labels.scopes if outer else ()), *(() if scope is None else (str(scope),)))
        if run is None and outer:
            shown, key, named = outer.labels.run, outer.labels.key, outer.labels.named
        else:
            named, run = run is not None, os.urandom(6).hex() if run is None else str(run)
            shown, key = _shown(run), salted(b"", ascii((name, run)))
        self.labels = Labels(_shown(name), shown, key, named, scopes)
        self.current_step: str | None = None
        self._cancelled = False
        self._calls: dict[WaitingCall, None] = {}
        self._entered_from: list[AgentRun | None] = []

    def step(self, name: str) -> None:
        """Names the step that later calls belong to."""
        self.current_step = _shown(name)

    def cancel(self) -> None:
        """From any thread: its waiting calls come back at once as `unknown`/`cancelled`, and later ones are refused."""
        self._cancelled = True
        for call in list(self._calls):
            call.cancel()

    def __enter__(self) -> Self:
        self._entered_from.append(current_run.get())
        current_run.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        current_run.set(self._entered_from.pop())

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, *error: object) -> None:
        self.__exit__(*error)

    # The guard calls these. None may wait or raise.

    def before_call(self, call: WaitingCall) -> Ending | None:
        """Returns a `refused` ending to stop the call."""
        self._calls[call] = None  # Before the check, so that a cancel on another thread cannot slip between the two.
        if self._cancelled:
            return Ending(Status.REFUSED, reason=Reason.NO_TIME_LEFT, detail="Its run was cancelled")
        return self._outer.before_call(call) if self._outer else None

    def after_call(self, call: WaitingCall, outcome: Outcome, ending: Ending | None) -> str | None:
        """Once for each `before_call`. `ending` is None if the tool gave none. Returns a note for the model."""
        self._calls.pop(call, None)
        return self._outer.after_call(call, outcome, ending) if self._outer else None

    def beat(self) -> None: ...

    def pause_changed(self) -> None: ...

    def pause(self) -> None:
        """One of its calls has entered `paused()`."""

    def resume(self) -> None:
        """That call has left it."""


def _shown(name: object) -> str:
    return redact_text(str(name), LONGEST_NAME)


current_run: ContextVar[AgentRun | None] = ContextVar("unhang_run", default=None)
