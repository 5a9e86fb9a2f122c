"""Notes to which servers a guarded call sends, so that a refused retry cannot pass for a request that never left.

Python has no hook for a send. Its audit events tell of a connect, but not whether it worked, and a hook for them slows
every `id()` in the program. So the socket's own methods are looked up through `_Noted`, which hands them on unchanged.
"""

import socket
import sys
from typing import Any

from unhang.runners.context import CallContext, current_context

MAX_PEERS = 1000

_watched: set[type] = set()


def watch_sends() -> None:
    """For the whole process. Doing it again changes nothing."""
    tls = getattr(sys.modules.get("ssl"), "SSLSocket", None)
    for kind in (socket.socket, tls):
        if isinstance(kind, type) and kind not in _watched:
            _watched.add(kind)
            for name in ("connect", "connect_ex", "send", "sendall"):
                if hasattr(method := getattr(kind, name, None), "__get__"):  # Not a test's mock.
                    setattr(kind, name, _Noted(method, sends=name.startswith("send")))


def sent_to(context: CallContext) -> set[tuple[str, int]] | None:
    """None if the call used no socket that we can watch. A driver written in C has its own."""
    return getattr(context, "_sent_to", None)


class _Noted:
    def __init__(self, method: Any, *, sends: bool) -> None:
        self._method, self._sends = method, sends

    def __get__(self, connection: socket.socket | None, owner: type | None = None) -> Any:
        if connection is not None and (context := current_context.get(None)) is not None:
            self._note(context, connection)
        return self._method.__get__(connection, owner)

    def _note(self, context: CallContext, connection: socket.socket) -> None:
        try:
            peer = connection.getpeername() if self._sends else None
        except OSError:
            return
        if not self._sends:
            watch_sends()  # `ssl` may have been imported since.
        elif type(peer) is not tuple:  # An event loop's wake-up, for one.
            return
        if (peers := sent_to(context)) is None:
            peers = context._sent_to = set()
        if peer and len(peers) < MAX_PEERS:
            peers.add(peer[:2])
