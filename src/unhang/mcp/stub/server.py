"""The stub's side of the protocol, for every revision. A transport hands it messages and a way to reply."""

import json
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from unhang.mcp.stub.ledger import Ledger
from unhang.mcp.stub.tools import TOOLS, Call, Message, result

HANDSHAKE_VERSIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
STATELESS_VERSION = "2026-07-28"
MAX_MESSAGE_BYTES = 64 * 1024 * 1024
MAX_OPEN_CALLS = 2048

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
UNSUPPORTED_VERSION = -32022

_VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
_INFO = {"name": "unhang-stub", "version": "1"}
_CAPABILITIES: Message = {"tools": {}}
_CACHING = {"ttlMs": 0, "cacheScope": "public"}


class RpcError(Exception):
    def __init__(self, code: int, message: str, **data: object) -> None:
        self.error = {"code": code, "message": message, **({"data": data} if data else {})}

    def reply(self, request_id: object = None) -> Message:
        return {"jsonrpc": "2.0", "id": request_id, "error": self.error}


TOO_BIG = RpcError(INVALID_REQUEST, f"A message may have {MAX_MESSAGE_BYTES} bytes at most.").reply()


@dataclass(frozen=True)
class Exchange:
    """The way back to the client, for one line of stdin or one POST."""

    client: str
    """Request ids are unique only within one client."""
    send: Callable[[Any], None]
    finish: Callable[[Any], None]
    """Called once: with the reply, or with None if there is none."""
    begin_stream: Callable[[], None] = lambda: None


def parse(data: bytes) -> object:
    try:
        return json.loads(data)
    except (ValueError, RecursionError):
        raise RpcError(PARSE_ERROR, "This is not JSON.") from None


def stateless_version(message: object) -> object:
    """The revision that a request names for itself, or None if it relies on a handshake."""
    return _member(_member(message, "params"), "_meta").get(_VERSION_KEY)


def _member(value: object, key: str) -> Message:
    found = value.get(key) if isinstance(value, dict) else None
    return found if isinstance(found, dict) else {}


class Stub:
    def __init__(self, ledger: Ledger | None) -> None:
        self._ledger = ledger
        self._calls: dict[tuple[str, str], Call] = {}
        self._thaws_at = 0.0

    def receive(self, message: object, exchange: Exchange) -> None:
        """Never waits, unless the server is frozen."""
        self._wait_for_thaw()
        if isinstance(message, list) and message:
            self._receive_batch(message, exchange)
        else:
            self._receive_one(message, exchange)

    def cancel(self, client: str, request_id: object) -> None:
        if call := self._calls.pop((client, repr(request_id)), None):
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

    def _receive_batch(self, messages: list[object], exchange: Exchange) -> None:
        replies: list[Message | None] = []
        lock = threading.Lock()

        def collect(reply: Message | None) -> None:
            with lock:
                replies.append(reply)
                if len(replies) == len(messages):
                    exchange.finish([reply for reply in replies if reply] or None)

        for message in messages:
            self._receive_one(message, Exchange(exchange.client, exchange.send, collect, exchange.begin_stream))

    def _receive_one(self, message: object, exchange: Exchange) -> None:
        if not isinstance(message, dict) or not message.keys() & {"method", "result", "error"}:
            exchange.finish(RpcError(INVALID_REQUEST, "This is not a JSON-RPC message.").reply())
        elif "id" in message and "method" in message:
            try:
                self._receive_request(message, exchange)
            except RpcError as error:
                exchange.finish(error.reply(message["id"]))
        else:
            if message.get("method") == "notifications/cancelled":
                self.cancel(exchange.client, _member(message, "params").get("requestId"))
            exchange.finish(None)

    def _receive_request(self, request: Message, exchange: Exchange) -> None:
        version = stateless_version(request)
        if version not in (None, STATELESS_VERSION):
            raise RpcError(UNSUPPORTED_VERSION, "Unsupported version", supported=[STATELESS_VERSION], requested=version)
        if request["method"] == "tools/call":
            self._start_call(request, exchange)
        else:
            answer = _answer(request["method"], _member(request, "params"), stateless=version is not None)
            exchange.finish(_reply(request, answer))

    def _start_call(self, request: Message, exchange: Exchange) -> None:
        params = _member(request, "params")
        name, arguments = str(params.get("name")), _member(params, "arguments")
        if name not in TOOLS:
            raise RpcError(INVALID_PARAMS, f"There is no tool {name!r}. There are: {', '.join(TOOLS)}.")
        problem = TOOLS[name].problem_with(arguments)
        if len(self._calls) >= MAX_OPEN_CALLS:
            problem = f"{MAX_OPEN_CALLS} calls are open already. Cancel some, or restart the stub."
        if problem:
            exchange.finish(_reply(request, result(problem, error=True)))
            return
        token = _member(params, "_meta").get("progressToken")
        call = Call(self, name, arguments, token, exchange.send, exchange.begin_stream)
        # Listed before the ledger shows it, so that a cancel or a release sent on seeing the entry finds the call.
        key = (exchange.client, repr(request["id"]))
        self._calls[key] = call
        if self._ledger:
            self._ledger.add("read" if TOOLS[name].read_only else "effect", name, arguments)

        def run() -> None:
            answer = TOOLS[name].run(call, **arguments)
            self._wait_for_thaw()
            self._calls.pop(key, None)
            exchange.finish(None if call.cancelled or answer is None else _reply(request, answer))

        if TOOLS[name].waits:
            threading.Thread(target=run, daemon=True).start()
        else:
            run()


def _answer(method: object, params: Message, *, stateless: bool) -> Message:
    match method, stateless:
        case "initialize", False:
            asked = params.get("protocolVersion")
            version = asked if asked in HANDSHAKE_VERSIONS else HANDSHAKE_VERSIONS[-1]
            return {"protocolVersion": version, "capabilities": _CAPABILITIES, "serverInfo": _INFO}
        case "ping", False:
            return {}
        case "server/discover", True:
            meta = {"io.modelcontextprotocol/serverInfo": _INFO}
            return {"supportedVersions": [STATELESS_VERSION], "capabilities": _CAPABILITIES, "_meta": meta, **_CACHING}
        case "tools/list", _:
            return {"tools": [tool.describe() for tool in TOOLS.values()], **(_CACHING if stateless else {})}
    raise RpcError(METHOD_NOT_FOUND, "Method not found")


def _reply(request: Message, answer: Message) -> Message:
    if stateless_version(request):
        answer = {**answer, "resultType": "complete"}
    return {"jsonrpc": "2.0", "id": request["id"], "result": answer}
