"""How one proxy is set up."""

import math
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from unhang.config import Config
from unhang.mcp.credentials import Credentials

# Under 60 s, the shortest limit of any host.
DEFAULT_BUDGET = 50.0
DEFAULT_MAX_BUDGET = 600.0
# Shorter than the library's: this user has no code to resolve a call from.
DEFAULT_HOLD = 600.0
# How long the clock stops for one question to a person.
LONGEST_PAUSE = 3600.0


class Settings(Struct, frozen=True):
    name: str
    scope: str
    budget: float = DEFAULT_BUDGET
    # How far progress can stretch a request whose host asked for progress.
    max_budget: float = DEFAULT_MAX_BUDGET
    cooldown: float = 0.0
    # With `mode = "observe"` in `[defaults]`, no request is given up, and no server that still runs is restarted.
    observes: bool = False
    # Whether any tool may go on in the background.
    has_jobs: bool = False
    resolve_tool: bool = False
    # Which earlier proxies' results this one may be given.
    run_key: str | None = None
    credentials: Credentials = field(default_factory=Credentials)
    # The host in the server's URL, if it has one.
    address: str | None = None

    @classmethod
    def of(cls, config: Config, name: str, scope: str, **more: Any) -> "Settings":
        """`config` has been through `with_proxy_defaults`."""
        budget = config.defaults["budget"]
        max_budget = max(config.defaults.get("max_budget", DEFAULT_MAX_BUDGET), budget)
        observes = config.defaults.get("mode") == "observe"
        has_jobs = not observes and any(layer.get("background") for layer in (config.defaults, *config.tools.values()))
        return cls(name, scope, budget, max_budget, config.alerts.cooldown, observes, has_jobs, **more)


def with_proxy_defaults(config: Config, flags: dict[str, Any]) -> Config:
    """Flags win over `[defaults]`, and those over our own. A tool's entry wins over them all."""
    defaults = {"budget": DEFAULT_BUDGET, "hold": DEFAULT_HOLD} | config.defaults | flags
    if "budget" not in flags:  # A cap that was asked for must hold, even if it is below a budget that was not.
        defaults["budget"] = min(defaults["budget"], defaults.get("max_budget", math.inf))
    return replace(config, defaults=defaults)
