"""What the checks of an MCP server found. It is kept as JSON, so a new field needs a default."""

from typing import Literal

from msgspec import Struct

from unhang.journal.base import Journal

KIND = "server_health"
StepName = Literal["start", "handshake", "tools", "ping"]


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


def list_health(journal: Journal) -> list[ServerHealth]:
    """Every server that is being watched, by name."""
    with journal.reading() as store:
        found = [each.read(ServerHealth) for each in store.documents(KIND) if each.expires > journal.now()]
    return sorted(filter(None, found), key=lambda health: health.name)
