"""The stub's side of the protocol, for every revision. A transport hands it messages and a way to reply."""

import threading
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace

from unhang.mcp import wire
from unhang.mcp.stub.ledger import Ledger
from unhang.mcp.stub.tools import TOOLS, Call, result
from unhang.mcp.wire import Invalid, Json, Message

MAX_OPEN_CALLS = 2048

_INFO = {"name": "unhang-stub", "version": "1"}
_CAPABILITIES: Json = {"tools": {}}
_CACHING = {"ttlMs": 0, "cacheScope": "public"}


@dataclass(frozen=True)
class Caller:
    """The way back to the client, for one line of stdin or one POST."""

    # Request ids are unique only within one client.
    client: str
    send: Callable[[Message], None]
    # Called once, with the replies: none for a notification or a cancelled call.
    finish: Callable[[list[Message]], None]
    begin_stream: Callable[[], None] = lambda: None


class Stub:
    def __init__(self, ledger: Ledger | None) -> None:
        self._ledger = ledger
        self._calls: dict[tuple[str, Hashable], Call] = {}
        self._thaws_at = 0.0

    def receive(self, parsed: wire.Parsed, caller: Caller) -> None:
        """Never waits, unless the server is frozen."""
        self._wait_for_thaw()
        items, lock = wire.items_of(parsed), threading.Lock()
        finished: list[list[Message]] = []

        def collect(replies: list[Message]) -> None:
            with lock:
                finished.append(replies)
                if len(finished) == len(items):
                    caller.finish([reply for replies in finished for reply in replies])

        for item in items:
            self._receive_one(item, replace(caller, finish=collect))

    def cancel(self, client: str, request_id: object) -> None:
        if call := self._calls.pop((client, wire.id_key(request_id)), None):
            if self._ledger:
                self._ledger.add("cancel", call.tool, call.arguments)
            call.cancelled = True
            call.woken.set()

    def release(self) -> None:
        for call in self._calls.copy().values():
            if call.tool == "late":
                call.woken.set()

    def freeze(self, seconds: float) -> None:
        self._thaws_at = time.monotonic() + seconds

    def _wait_for_thaw(self) -> None:
        while (left := self._thaws_at - time.monotonic()) > 0:
            time.sleep(left)

    def _receive_one(self, message: Message | Invalid, caller: Caller) -> None:
        if isinstance(message, Invalid):
            code = wire.INVALID_REQUEST if message.code == wire.TOO_LARGE else message.code
            caller.finish([wire.error(message.id, code, f"This message {message.problem}.")])
        elif message.kind != "request":
            if message.method == "notifications/cancelled":
                self.cancel(caller.client, message.params.get("requestId"))
            caller.finish([])
        elif reply := self._answer(message, caller):
            caller.finish([reply])

    def _answer(self, request: Message, caller: Caller) -> Message | None:
        """None for a tool call that has begun, and finishes by itself."""
        if (version := request.meta.get(wire.VERSION_KEY)) not in (None, wire.STATELESS_VERSION):
            data = {"supported": [wire.STATELESS_VERSION], "requested": version}
            return wire.error(request.id, wire.UNSUPPORTED_VERSION, "Unsupported version", data=data)
        match request.method, request.modern:
            case "tools/call", _:
                return self._start_call(request, caller)
            case "initialize", False:
                asked = request.params.get("protocolVersion")
                agreed = asked if asked in wire.SESSION_VERSIONS else wire.SESSION_VERSIONS[-1]
                return _reply(request, {"protocolVersion": agreed, "capabilities": _CAPABILITIES, "serverInfo": _INFO})
            case "ping", False:
                return _reply(request, {})
            case "server/discover", True:
                about = {"capabilities": _CAPABILITIES, "_meta": {"io.modelcontextprotocol/serverInfo": _INFO}}
                return _reply(request, {"supportedVersions": [wire.STATELESS_VERSION], **about, **_CACHING})
            case "tools/list", modern:
                tools = [tool.describe() for tool in TOOLS.values()]
                return _reply(request, {"tools": tools, **(_CACHING if modern else {})})
        return wire.error(request.id, wire.METHOD_NOT_FOUND, "Method not found")

    def _start_call(self, request: Message, caller: Caller) -> Message | None:
        name, arguments = str(request.params.get("name")), wire.member(request.params, "arguments")
        if not (tool := TOOLS.get(name)):
            text = f"There is no tool {name!r}. There are: {', '.join(TOOLS)}."
            return wire.error(request.id, wire.INVALID_PARAMS, text)
        problem = tool.problem_with(arguments)
        if len(self._calls) >= MAX_OPEN_CALLS:
            problem = f"{MAX_OPEN_CALLS} calls are open already. Cancel some, or restart the stub."
        if problem:
            return _reply(request, result(problem, error=True))
        call = Call(self, name, arguments, request.meta.get("progressToken"), caller.send, caller.begin_stream)
        # Listed before the ledger shows it, so that a cancel or a release sent on seeing the entry finds the call.
        self._calls[caller.client, request.key] = call
        if self._ledger:
            self._ledger.add("read" if tool.read_only else "effect", name, arguments)

        def run() -> None:
            answer = tool.run(call, **arguments)
            self._wait_for_thaw()
            self._calls.pop((caller.client, request.key), None)
            caller.finish([] if call.cancelled or answer is None else [_reply(request, answer)])

        if tool.waits:
            threading.Thread(target=run, daemon=True).start()
        else:
            run()
        return None


def _reply(request: Message, answer: Json) -> Message:
    return wire.response(request.id, {**answer, "resultType": "complete"} if request.modern else answer)
