"""A connection to a server, whatever carries it.

Callbacks come on any thread, so they must not block, and whoever makes them holds no lock of its own meanwhile.
"""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple, Protocol

from unhang.mcp.wire import Invalid, Message


class Failure(NamedTuple):
    """One request will get no reply."""

    id: Any
    # "server_down" promises that the request was never sent, and "turned_away" that a server which is up did not take
    # it. After the other two it may have been carried out.
    reason: Literal["server_down", "turned_away", "connection_lost", "tool_timeout"]
    # A clause for a person, with no secret in it: "the server exited with status 1".
    detail: str


class UpstreamEvents(Protocol):
    def on_message(self, message: Message, related: Any = None) -> None:
        """`related` is the id of the request on whose stream it came, if the transport knows."""

    def on_invalid(self, invalid: Invalid) -> None:
        """The server sent something that cannot be passed on: a banner, or a message past a limit."""

    def on_failure(self, failure: Failure) -> None: ...

    def on_lost(self, detail: str) -> None:
        """The server or its session is gone; said once, and never after `close`.

        Requests that were never sent get `on_failure` first. All others that are still open count as lost.
        """


class Upstream(Protocol):
    """One connection to a server. It is never reopened: after `on_lost`, close it and make another."""

    @property
    def pid(self) -> int | None:
        """The server's process, if it is ours."""

    def start(self) -> None:
        """Does not wait for the server. Raises `UnhangError` if it cannot be started at all."""

    def send(self, message: Message) -> None:
        """Never blocks or raises. Order is kept.

        A request that cannot be queued gets `on_failure`, which may come before this returns.
        """

    def withdraw(self, id: Any) -> bool:
        """Takes back a request of which nothing has left yet. True promises that it never will."""

    def cancel(self, notification: Message) -> None:
        """Delivers a `notifications/cancelled` in this transport's way. Never blocks."""

    def close(self) -> None:
        """Ends the connection, and the server if it is ours. It may wait a few seconds. Twice is harmless."""


Connect = Callable[[UpstreamEvents], Upstream]
