"""An alert, and what became of it. These stay in the journal as JSON, so a new field needs a default."""

from enum import StrEnum
from typing import Any

from msgspec import Struct

DAY = 86400.0


class Alert(Struct, frozen=True, omit_defaults=True):
    kind: str
    title: str
    message: str
    priority: int = 8  # From 0 to 10.
    # Names an incident. Only its first alert is sent, whichever process raises it. The journal keeps the name's key.
    once: str | None = None
    once_for: float = 30 * DAY  # After this long the same name is a new incident.
    tool: str | None = None
    count: int | None = None  # How many timeouts or writes it reports.


class State(StrEnum):
    WAITING = "waiting"
    SENT = "sent"
    REJECTED = "rejected"  # The channel said no, and would again.
    EXPIRED = "expired"  # We gave up.
    LOGGED = "logged"  # There was no channel.


class Delivery(Struct, frozen=True):
    channel: str  # Its type and host: the rest of a URL may be a secret.
    state: State = State.WAITING
    attempts: int = 0
    detail: str | None = None  # Why it is not sent.


class Entry(Struct, frozen=True):
    id: str
    created: float
    alert: Alert
    deliveries: dict[str, Delivery] = {}  # By the channel's key.
    owner: str | None = None  # The process that raised it.

    @property
    def state(self) -> State:
        """That of the delivery which most needs attention."""
        states = {delivery.state for delivery in self.deliveries.values()}
        worst_first = (State.REJECTED, State.EXPIRED, State.WAITING, State.SENT)
        return next((state for state in worst_first if state in states), State.LOGGED)

    def content(self) -> dict[str, Any]:
        """The public JSON form of the alert alone, as a webhook gets it."""
        public = ("kind", "title", "message", "priority", "tool", "count")
        return {"id": self.id, "created": self.created} | {name: getattr(self.alert, name) for name in public}

    def summary(self) -> dict[str, Any]:
        """The public JSON form."""
        return self.content() | {"state": self.state, "deliveries": list(self.deliveries.values())}


class Attempt(Struct, frozen=True):
    """How one try at a channel went. `WAITING` means that it is worth another."""

    state: State
    detail: str | None = None
    retry_after: float = 0.0
