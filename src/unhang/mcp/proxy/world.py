"""All that the relay can do to the outside."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol

from unhang.mcp.transport import Upstream
from unhang.mcp.wire import Message

if TYPE_CHECKING:
    from unhang.alerts import Alert


class Timer(Protocol):
    def cancel(self) -> None: ...


class World(Protocol):
    """The relay runs one step at a time. Nothing here waits, or calls the relay back within the same step."""

    def to_host(self, message: Message, related: Any = None) -> None: ...

    def connect(self) -> None:
        """Starts a server, once the last one is gone. `Link.connected` or `Link.lost` follows."""

    def disconnect(self, upstream: Upstream) -> None:
        """Ends a connection. Nothing more is heard from it."""

    def later(self, seconds: float, step: Callable[[], None]) -> Timer: ...

    def step(self, step: Callable[..., Any], *args: Any) -> Any:
        """The way into the relay for the guard's threads. Returns what the step does, and waits for nothing else."""

    def now(self) -> float: ...

    def afterwards(self, job: Callable[..., object], *args: Any) -> None:
        """Runs `job` once this step is over. Everything that reaches the guard goes this way: it may wait."""

    def alert(self, *alerts: "Alert") -> None:
        """Sends them in this order."""


class Alarm:
    """At most one pending timer."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._timer: Timer | None = None

    @property
    def pending(self) -> bool:
        return self._timer is not None

    def set(self, seconds: float, step: Callable[[], None]) -> None:
        def ring() -> None:
            self._timer = None
            step()

        self.clear()
        self._timer = self._world.later(seconds, ring)

    def clear(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
