"""The settings in force."""

from fnmatch import fnmatchcase
from typing import Any, Literal

from msgspec import Struct

Layer = dict[str, Any]  # Checked policy keys, as `read_policy` returns them.


class ChannelSettings(Struct, frozen=True):
    type: Literal["notifly", "gotify", "ntfy", "slack", "webhook", "apprise"]
    url: str
    token: str | None = None  # Read from `token_env` where that is set.
    token_env: str | None = None

    def __repr__(self) -> str:
        return f"ChannelSettings(type={self.type!r})"  # The URL may be a secret too.


class AlertSettings(Struct, frozen=True):
    threshold: int = 3
    window: float = 600.0
    cooldown: float = 300.0
    channels: tuple[ChannelSettings, ...] = ()
    unresolved: float = 300.0  # Infinite if it is off.


class LoopSettings(Struct, frozen=True):
    action: Literal["warn", "refuse", "off"] = "warn"


class HookSettings(Struct, frozen=True):
    outside: tuple[str, ...] = ()  # Patterns of commands that block their repeat, beside the built-in ones,
    inside: tuple[str, ...] = ()  # and of commands that never do.
    hold: float = 600.0
    stall: float = 300.0


class JournalSettings(Struct, frozen=True):
    location: str | None = None  # A path, a PostgreSQL URL or "memory". None is the user's state directory.
    durable: bool = False  # Each commit reaches the disk, so it survives a power cut.
    when_down: Literal["refuse", "run"] = "refuse"  # What writes do.
    keep: float = 30 * 86400.0

    def __repr__(self) -> str:
        return f"JournalSettings(durable={self.durable}, when_down={self.when_down!r}, keep={self.keep})"


class ServerSettings(Struct, frozen=True):
    """An MCP server for the watcher to probe: either `command` or `url`."""

    command: tuple[str, ...] = ()  # With its arguments.
    env: dict[str, str] = {}
    url: str | None = None
    headers: dict[str, str] = {}

    def __repr__(self) -> str:
        return "ServerSettings(…)"


class DatabaseSettings(Struct, frozen=True):
    """A PostgreSQL server that tools use, and that unhang may ask about their queries."""

    url: str = ""  # Read from `url_env` where that is set.
    url_env: str | None = None

    def __repr__(self) -> str:
        return "DatabaseSettings(…)"


class Config(Struct, frozen=True):
    defaults: Layer = {}
    tools: dict[str, Layer] = {}
    alerts: AlertSettings = AlertSettings()
    loops: LoopSettings = LoopSettings()
    hooks: HookSettings = HookSettings()
    journal: JournalSettings = JournalSettings()
    servers: dict[str, ServerSettings] = {}
    file: str | None = None
    origins: dict[str, str] = {}  # For each setting outside the policies that is not at its default, who set it.
    databases: dict[str, DatabaseSettings] = {}

    def entries_for(self, tool: str) -> list[tuple[str, Layer]]:
        """The entries that match, strongest first: the exact name, another letter case, then the longest glob."""
        folded = tool.casefold()
        matching = [name for name in self.tools if name.casefold() == folded or fnmatchcase(folded, name.casefold())]
        matching.sort(key=lambda name: (name != tool, name.casefold() != folded, -len(name.replace("*", ""))))
        return [(name, self.tools[name]) for name in matching]
