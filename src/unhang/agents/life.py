"""What `guard.agent` was asked to watch for."""

from dataclasses import dataclass, field
from typing import Self

from unhang.config.schema import web_url
from unhang.core.durations import Duration, parse_duration
from unhang.core.settings import under


@dataclass(frozen=True)
class Heartbeat:
    stall: float
    limit: float
    ping_url: str | None = field(repr=False)

    @classmethod
    def read(cls, stall: Duration | None, limit: Duration | None, ping_url: str | None) -> Self:
        with under("stall"):
            stall_seconds = parse_duration("off" if stall is None else stall, off=True)
        with under("limit"):
            limit_seconds = parse_duration("off" if limit is None else limit, off=True)
        with under("ping_url"):
            return cls(stall_seconds, limit_seconds, web_url(ping_url) if ping_url else None)
