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
        self._latest = wire.request("", "")
        self.version: object = None

    def asked(self, request: Message) -> None:
        self._latest = request

    def sent(self, notification: Message) -> None:
        if notification.method == "notifications/initialized":
            self._initialized = notification

    def succeeded(self, request: Message, reply: Message) -> None:
        address = f"uri {request.params.get('uri')}"
        match request.method:
            case "initialize":
                self._initialize, self.version = request, reply.result.get("protocolVersion")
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
        id = own_name(self._latest.id)
        if not self._latest.modern:
            return wire.request(id, method, params)
        meta = {key: value for key, value in self._latest.meta.items() if key in _ENVELOPE}
        method = "server/discover" if method == "ping" else method
        return wire.request(id, method, {**(params or {}), "_meta": meta})

    def host_name(self, request: Message) -> str:
        return str(self._declared(request, wire.CLIENT_KEY, "clientInfo").get("name"))

    def can_elicit(self, request: Message) -> bool:
        """Whether the host that made `request` can put a form to a person."""
        modes = self._declared(request, wire.CAPABILITIES_KEY, "capabilities").get("elicitation")
        return isinstance(modes, dict) and ("form" in modes or "url" not in modes)

    def _declared(self, request: Message, in_meta: str, in_handshake: str) -> Json:
        if request.modern:
            return wire.member(request.meta, in_meta)
        return wire.member(self._initialize.params, in_handshake) if self._initialize else {}


def _afresh(request: Message) -> Message:
    return wire.patch(request, ["id"], own_name(request.id))
