"""JSON-RPC as MCP puts it on the wire: framing, parsing and the few messages that we make. No I/O.

A parsed message keeps the bytes it came in, so that a relay can pass on exactly what it was given.
"""

import json
import re
from array import array
from collections.abc import Hashable, Iterator, Sequence
from itertools import accumulate
from typing import Any, Literal, NamedTuple

MAX_MESSAGE_BYTES = 64 * 1024 * 1024
MAX_DEPTH = 256
MAX_BATCH = 4096
# An array or object counts twice. Read, `{}` takes thirty times its bytes, so a limit on size alone is not enough.
MAX_VALUES = 2_000_000
# How much of each end of a refused message is searched for its id.
EDGE_BYTES = 4096

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
HEADER_MISMATCH = -32020
MISSING_CAPABILITY = -32021
UNSUPPORTED_VERSION = -32022
# Our own codes lie outside the range that JSON-RPC reserves, and echo HTTP's.
TOO_LARGE = 413
UPSTREAM_FAILED = 502
OVERLOADED = 503
NO_ANSWER = 504

SESSION_VERSIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
STATELESS_VERSION = "2026-07-28"
VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
CAPABILITIES_KEY = "io.modelcontextprotocol/clientCapabilities"
CLIENT_KEY = "io.modelcontextprotocol/clientInfo"

Json = dict[str, Any]
Kind = Literal["request", "notification", "response"]

_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
_decoder = json.JSONDecoder()
_NEXT_ITEM = re.compile(r"[\s:,]*+(?![\]}])")


class Message:
    """One JSON-RPC message. `raw` is one line with no line end; `body` is the same, decoded. Neither is changed."""

    __slots__ = ("body", "id", "key", "kind", "meta", "method", "params", "raw")

    def __init__(self, kind: Kind, raw: bytes, body: Json) -> None:
        self.kind, self.raw, self.body = kind, raw, body
        self.id: Any = body.get("id")
        self.key = id_key(self.id)
        self.method: str = "" if kind == "response" else body["method"]
        self.params = member(body, "params")
        self.meta = member(self.params, "_meta")

    def __repr__(self) -> str:
        return f"<{self.kind} {self.method} {self.id!r}>"

    @property
    def result(self) -> Json:
        return member(self.body, "result")

    @property
    def error(self) -> Json | None:
        error = self.body.get("error")
        # Hand-written servers send bare text here.
        return error if error is None or isinstance(error, dict) else {"message": error}

    @property
    def modern(self) -> bool:
        """Whether this request belongs to the stateless era (2026-07-28 and later), which has no handshake."""
        return VERSION_KEY in self.meta


class Invalid(NamedTuple):
    """What was read in place of a message. `kind` and `id` are given where they could still be made out."""

    code: int
    problem: str
    head: bytes
    kind: Kind | None = None
    id: Any = None


Parsed = Message | Invalid | list[Message | Invalid]


def member(parent: Json, name: str) -> Json:
    """The object called `name`, or an empty one if the peer sent something else."""
    value = parent.get(name)
    return value if isinstance(value, dict) else {}


def id_key(value: Any) -> Hashable:
    """An id or progress token as a dictionary key. 1 and 1.0 are one id, as in JSON; "1" and true are others."""
    if type(value) in (str, int, float):
        return value  # type: ignore[no-any-return]
    return None if value is None else (json.dumps(value, sort_keys=True),)


def spellings(id: Any) -> Iterator[Hashable]:
    """The keys that an id from a server may stand for, its own first. Some servers give 0 back as "0"."""
    yield id_key(id)
    if type(id) is int:
        yield str(id)
    elif type(id) is str and re.fullmatch(r"-?[0-9]{1,20}", id):
        yield int(id)


def encode(value: Any) -> bytes:
    # Half a surrogate pair, where JavaScript has cut a string, becomes the escape that it came as.
    return _encode(value).encode(errors="backslashreplace")


def items_of(parsed: Parsed) -> list[Message | Invalid]:
    return parsed if isinstance(parsed, list) else [parsed]


def parse(data: bytes) -> Parsed:
    """A line of stdio or the body of an HTTP message. A batch gives a list. Never raises."""
    if len(data) > MAX_MESSAGE_BYTES:
        return _too_large(data)
    raw = data.removeprefix(b"\xef\xbb\xbf").strip()
    if excess := _excess(raw):
        return _salvage(TOO_LARGE, excess, raw)
    try:
        body = _decoder.decode(raw.decode(errors="replace"))  # Real peers send stray bytes, and NaN.
    except ValueError:
        return _salvage(PARSE_ERROR, "is not JSON", raw)
    if b"\n" in raw or b"\r" in raw:
        # In valid JSON these are only ever white space, and stdio allows none.
        raw = raw.translate(None, b"\r\n")
    if isinstance(body, list) and len(body) > MAX_BATCH:
        return Invalid(TOO_LARGE, f"is a batch of more than {MAX_BATCH} messages", raw[:EDGE_BYTES])
    if isinstance(body, list) and body:
        text = _as_text(raw)
        return [_classify(_as_bytes(text[span]), item) for (_, span), item in zip(_spans(text), body, strict=True)]
    return _classify(raw, body)


class Body:
    """Gathers one message. Past the size limit it keeps only the two ends, where the id is."""

    def __init__(self) -> None:
        self._data = bytearray()
        self.overflowed = False

    def add(self, chunk: bytes) -> None:
        self._data += chunk
        if self.overflowed or len(self._data) > MAX_MESSAGE_BYTES:
            self.overflowed = True
            del self._data[EDGE_BYTES:-EDGE_BYTES]

    def is_blank(self) -> bool:
        return not self.overflowed and (not self._data or self._data.isspace())

    def parse(self) -> Parsed:
        data = bytes(self._data)
        return _too_large(data) if self.overflowed else parse(data)


class Lines:
    """Cuts a byte stream into messages. It never holds more than one message of the largest size."""

    def __init__(self) -> None:
        self._begun: Body | None = None  # Most lines come whole, and need no copy.

    def feed(self, chunk: bytes) -> Iterator[Parsed]:
        *ends, rest = chunk.split(b"\n")
        for line in ends:
            if body := self._begun:
                self._begun = None
                body.add(line)
                if not body.is_blank():
                    yield body.parse()
            elif line and not line.isspace():
                yield parse(line)
        if rest:
            self._begun = self._begun or Body()
            self._begun.add(rest)


def request(id: Any, method: str, params: Json | None = None) -> Message:
    return _make("request", {"id": id, "method": method} | ({} if params is None else {"params": params}))


def notification(method: str, params: Json | None = None) -> Message:
    return _make("notification", {"method": method} | ({} if params is None else {"params": params}))


def response(id: Any, result: Json) -> Message:
    return _make("response", {"id": id, "result": result})


def error(id: Any, code: int, text: str, **more: Any) -> Message:
    return _make("response", {"id": id, "error": {"code": code, "message": text, **more}})


def cancellation(id: Any, reason: str) -> Message:
    return notification("notifications/cancelled", {"requestId": id, "reason": reason})


def joined(replies: Sequence[Message], batch: bool) -> bytes:
    """What answers one line or one POST. Unless that was a batch, there is one reply at most."""
    raw = b",".join(reply.raw for reply in replies)
    return b"[%b]" % raw if batch and replies else raw


def patch(message: Message, path: Sequence[str], value: Any) -> Message:
    """A copy with one member set. The other members keep their bytes, so that no number loses a digit."""
    raw = _as_bytes(_splice(_as_text(message.raw), message.body, path, value))
    return Message(message.kind, raw, _with(message.body, path, value))


def readdress(message: Message, id: Any) -> Message:
    """The message under another id. If it has that id already, it is left as it is."""
    return message if message.key == id_key(id) else patch(message, ["id"], id)


def _with(body: Json, path: Sequence[str], value: Any) -> Json:
    return {**body, path[0]: _with(member(body, path[0]), path[1:], value) if path[1:] else value}


def _splice(text: str, parent: object, path: Sequence[str], value: Any) -> str:
    """`text` is the JSON that `parent` was read from."""
    if not path or not isinstance(parent, dict):
        return encode(_with({}, path, value) if path else value).decode()
    if path[0] not in parent:
        return f"{text[:-1]}{',' if parent else ''}{_splice('', None, path, value)[1:]}"
    spans = _spans(text)
    span = {name: span for (name, _), (_, span) in zip(spans, spans, strict=True)}[path[0]]
    return f"{text[: span.start]}{_splice(text[span], parent[path[0]], path[1:], value)}{text[span.stop :]}"


def _spans(text: str) -> Iterator[tuple[Any, slice]]:
    """Each item of an array, or each name and each value of an object, and where it lies."""
    at = 1
    while start := _NEXT_ITEM.match(text, at):
        value, at = _decoder.raw_decode(text, start.end())
        yield value, slice(start.end(), at)


def _as_text(raw: bytes) -> str:
    return raw.decode(errors="surrogateescape")


def _as_bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _make(kind: Kind, fields: Json) -> Message:
    body = {"jsonrpc": "2.0", **fields}
    return Message(kind, encode(body), body)


def _classify(raw: bytes, body: Any) -> Message | Invalid:
    if not isinstance(body, dict):
        return Invalid(INVALID_REQUEST, "is not a JSON-RPC message", raw[:EDGE_BYTES])
    if isinstance(body.get("method"), str):
        if "id" in body:
            return Message("request", raw, body)
        # A server's JSON log line may well have a "method" too.
        if "jsonrpc" in body:
            return Message("notification", raw, body)
    elif ("result" in body or "error" in body) and ("id" in body or "jsonrpc" in body):
        return Message("response", raw, body)
    return Invalid(INVALID_REQUEST, "is not a JSON-RPC message", raw[:EDGE_BYTES], id=body.get("id"))


_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{},'))
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")


def _excess(raw: bytes) -> str | None:
    """Measured without parsing, and in C throughout: a parser would recurse, and a Python loop takes seconds."""
    if len(raw) <= MAX_DEPTH or (len(raw) <= MAX_VALUES and raw.count(b"[") + raw.count(b"{") <= MAX_DEPTH):
        return None
    marks = raw.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_STRUCTURE).replace(b'""', b"")
    *parts, rest = marks.split(b'"', 2 * MAX_VALUES)
    marks = b"".join([*parts, rest][::2])
    if b'"' in rest or len(marks) - marks.count(b"]") - marks.count(b"}") > MAX_VALUES:
        return f"holds more than {MAX_VALUES:,} values"
    is_too_deep = MAX_DEPTH + 1 in accumulate(array("b", marks.translate(_STEPS, b",")))
    return f"is nested more than {MAX_DEPTH} deep" if is_too_deep else None


# Patterns, not compiled: they are rarely needed, and start-up time counts.
_SCALAR_MEMBER = rb'\s*"\w+"\s*:\s*(?:"(?:[^"\\]|\\.)*"|[-+.\w]+)\s*'
_LEADING = rb'\s*\{((?:%b,)*)\s*(?:"(\w+)")?' % _SCALAR_MEMBER
_TRAILING = rb"((?:,%b)+)\}\s*\Z" % _SCALAR_MEMBER


def _too_large(data: bytes) -> Invalid:
    return _salvage(TOO_LARGE, f"is larger than {MAX_MESSAGE_BYTES // 2**20} MB", data)


def _salvage(code: int, problem: str, data: bytes) -> Invalid:
    """Finds the id among the plain members at either end: Python's SDK writes it first, TypeScript's last."""
    head, tail = data[:EDGE_BYTES], data[-EDGE_BYTES:]
    members: Json = {}
    if leading := re.match(_LEADING, head):
        members = {(leading[2] or b"").decode(): None} | _scalars(leading[1][:-1])
        if trailing := re.search(_TRAILING, tail):
            members |= _scalars(trailing[1][1:])
    kind: Kind | None = None
    if "result" in members or "error" in members:
        kind = "response"
    elif "method" in members or "params" in members:
        kind = "request" if "id" in members else "notification"
    return Invalid(code, problem, head, kind, members.get("id"))


def _scalars(members: bytes) -> Json:
    try:
        return dict(json.loads(b"{%b}" % members))
    except ValueError:
        return {}
