"""A guard for tests."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from unhang.alerts import Alert
from unhang.config import Config, load_config
from unhang.core.events import Event
from unhang.guard import Guard
from unhang.system.clock import Clock

DELIVERY_SECONDS = 10


class RecordingGuard(Guard):
    """A guard in memory that keeps its events and alerts. It reads no config file and alerts nobody.

    `config` is a mapping shaped like `unhang.toml`.
    """

    def __init__(self, config: Mapping[str, Any] | None = None, *, clock: Clock | None = None) -> None:
        settings = load_config(config or Config())
        super().__init__(replace(settings, alerts=replace(settings.alerts, channels=())), "memory", clock=clock)
        self._events: list[Event] = []
        self._alerts: list[Alert] = []
        self.subscribe(self._events.append)
        self.engine.on_alert = self._alerts.append

    @property
    def events(self) -> list[Event]:
        """All so far, in order. It waits for those that are on their way, so a test need not."""
        self.engine.listeners.flush(DELIVERY_SECONDS)
        return list(self._events)

    @property
    def alerts(self) -> list[Alert]:
        """All so far, each with a `kind`, `title` and `message`."""
        self.engine.flush(DELIVERY_SECONDS)
        return list(self._alerts)
