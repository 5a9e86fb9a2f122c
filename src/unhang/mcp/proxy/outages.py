"""Tells a person that the server is down, and that it is back."""

from typing import TYPE_CHECKING

from unhang.core.redaction import printable
from unhang.mcp.proxy.settings import Settings
from unhang.mcp.proxy.world import Alarm, World

if TYPE_CHECKING:
    from unhang.alerts import Alert

# Seconds within which several sessions or proxies that lose the same server send one alert between them.
SHARED_FOR = 60.0
RECOVERY_PRIORITY = 4
# A host that exits may signal the server before it signals us. So news of an outage waits this long, and ends with us.
HOLD_BACK = 2.0


class Outages:
    """A server that keeps falling over gets one pair of alerts in each cooldown. One that stays down is not missed."""

    def __init__(self, world: World, settings: Settings) -> None:
        self._world = world
        self._settings = settings
        self._trouble: str | None = None
        self._told_down = False
        self._cooldown = Alarm(world)
        self._holding = Alarm(world)
        self._held: list[Alert] = []

    def down(self, detail: str) -> None:
        self._trouble = detail
        self._tell_down()

    def up(self) -> None:
        self._trouble = None
        if self._told_down:
            self._told_down = False
            self._send("server_up", "is back", "It answers again.", priority=RECOVERY_PRIORITY)

    def close(self) -> None:
        self._cooldown.clear()
        self._holding.clear()

    def _tell_down(self) -> None:
        if self._trouble is None or self._told_down or self._cooldown.pending:
            return
        self._told_down = True
        text = (
            f"The whole server is down, not one call: {printable(self._trouble)}. The proxy is trying to get it back."
        )
        if not self._holding.pending:
            self._holding.set(HOLD_BACK, self._release)
        self._send("server_down", "is down", text)
        if self._settings.cooldown:
            self._cooldown.set(self._settings.cooldown, self._tell_down)

    def _send(self, kind: str, state: str, text: str, priority: int = 8) -> None:
        from unhang.alerts import Alert

        shared_for = min(SHARED_FOR, self._settings.cooldown / 2)
        title = f"MCP server {printable(self._settings.name)} {state}"
        once = f"{kind}:{self._settings.scope}" if shared_for else None
        self._held.append(Alert(kind, title, text, priority, once, shared_for))
        if not self._holding.pending:
            self._release()

    def _release(self) -> None:
        held, self._held = self._held, []
        self._world.alert(*held)
