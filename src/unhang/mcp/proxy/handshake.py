"""What the host has told the server about itself, kept so that we can speak for it."""

from unhang.mcp import wire
from unhang.mcp.proxy.exchanges import own_name
from unhang.mcp.wire import Json, Message

MAX_STANDING = 1000
_ENVELOPE = (wire.VERSION_KEY, wire.CAPABILITIES_KEY, wire.CLIENT_KEY)


class Handshake:
    def __init__(self) -> None:
        self._initialize: Message | None = None
        self._initialized: Message | None = None
        # Requests whose effect lasts as long as the session: the log level, and subscriptions by address.
        self._standing: dict[str, Message] = {}
        self._latest_modern: Message | None = None

    def asked(self, request: Message) -> None:
        self._latest_modern = request if request.modern else None

    def sent(self, notification: Message) -> None:
        if notification.method == "notifications/initialized":
            self._initialized = notification

    def succeeded(self, request: Message) -> None:
        address = f"uri {request.params.get('uri')}"
        match request.method:
            case "initialize":
                self._initialize = request
            case "logging/setLevel":
                self._standing["level"] = request
            case "resources/subscribe" if len(self._standing) < MAX_STANDING:
                self._standing[address] = request
            case "resources/unsubscribe":
                self._standing.pop(address, None)

    def opening(self) -> Message | None:
        """What a new server must answer before anything else, if the host has been through a handshake."""
        return self._initialize and _afresh(self._initialize)

    def sequel(self) -> list[Message]:
        """What follows that answer."""
        return [*([self._initialized] if self._initialized else []), *map(_afresh, self._standing.values())]

    def request(self, method: str, params: Json | None = None) -> Message:
        """A request of our own, in the host's era: a server keeps to the era that it was opened in."""
        if self._latest_modern is None:
            return wire.request(own_name(), method, params)
        meta = {key: value for key, value in self._latest_modern.meta.items() if key in _ENVELOPE}
        method = "server/discover" if method == "ping" else method
        return wire.request(own_name(), method, {**(params or {}), "_meta": meta})

    def can_elicit(self, request: Message) -> bool:
        """Whether the host that made `request` can put a form to a person."""
        if request.modern:
            capabilities = wire.member(request.meta, wire.CAPABILITIES_KEY)
        else:
            capabilities = wire.member(self._initialize.params, "capabilities") if self._initialize else {}
        modes = capabilities.get("elicitation")
        return isinstance(modes, dict) and ("form" in modes or "url" not in modes)


def _afresh(request: Message) -> Message:
    return wire.patch(request, ["id"], own_name())
