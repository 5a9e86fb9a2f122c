"""A server to check, and what was found. Findings stay in the journal as JSON, so a new field needs a default."""

from typing import Literal

from msgspec import Struct

from unhang.config import ServerSettings

StepName = Literal["start", "handshake", "tools", "ping"]


class Target(Struct, frozen=True):
    name: str
    settings: ServerSettings
    cwd: str | None = None
    # Its host may hold a login that we lack, so being asked for one is no failure.
    host_signs_in: bool = False
    # The variables in its URL and headers have been replaced, and a secret may well look like one.
    is_expanded: bool = False


class Step(Struct, frozen=True):
    name: StepName
    ok: bool
    seconds: float
    detail: str | None = None


class Check(Struct, frozen=True):
    """Its steps end at the first that failed. Its text holds no secrets."""

    server: str
    ok: bool
    steps: tuple[Step, ...] = ()
    # Why it could not be checked, which is no failure.
    skipped: str | None = None

    @property
    def problem(self) -> str | None:
        return next((f"{step.name} failed: {step.detail}" for step in self.steps if not step.ok), None)


class ServerHealth(Struct, frozen=True):
    name: str
    check: Check  # The last one.
    checked: float
    failures: int = 0  # In a row.
    failing_since: float | None = None
    # When the last failure that was counted began.
    counted: float | None = None
    # False from the failure that raises the alert until a check passes.
    up: bool = True
