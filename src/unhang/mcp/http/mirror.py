"""The headers in which a stateless request (2026-07-28) repeats parts of its body. No I/O."""

import base64
import logging
import re
from collections.abc import Iterator, Sequence

from unhang.core.redaction import one_line
from unhang.mcp import wire
from unhang.mcp.http.endpoint import HEADER_NAME, Headers

VERSION = "MCP-Protocol-Version"
SESSION = "Mcp-Session-Id"
MAX_TOOLS = 10_000

_NAMED_BY = {
    "tools/call": "name",
    "prompts/get": "name",
    "resources/read": "uri",
    "tasks/get": "taskId",
    "tasks/update": "taskId",
    "tasks/cancel": "taskId",
}
_STATUS_OF_ERROR = {
    **dict.fromkeys([wire.PARSE_ERROR, wire.INVALID_REQUEST, wire.INVALID_PARAMS], 400),
    **dict.fromkeys([wire.HEADER_MISMATCH, wire.MISSING_CAPABILITY, wire.UNSUPPORTED_VERSION], 400),
    wire.METHOD_NOT_FOUND: 404,
}
_ENCODED = re.compile(r"=\?base64\?(.*)\?=", re.DOTALL)

_Path = tuple[str, ...]

log = logging.getLogger("unhang")


class Mirror:
    """Knows which arguments go into headers from the tool lists that it is shown."""

    def __init__(self) -> None:
        self._marked: dict[str, dict[str, _Path]] = {}

    def learn(self, listing: wire.Message) -> None:
        tools = listing.result.get("tools")
        for tool in tools if isinstance(tools, list) else ():
            if isinstance(tool, dict) and isinstance(name := tool.get("name"), str):
                self._marked.pop(name, None)
                marked = dict(_marks(wire.member(tool, "inputSchema"), ()))
                if marked and len(self._marked) < MAX_TOOLS:
                    self._marked[name] = marked

    def headers(self, message: wire.Message) -> dict[str, str]:
        texts = {name: _as_text(value) for name, value in self._values(message).items()}
        return {name: encode_value(text) for name, text in texts.items() if text is not None}

    def mismatch(self, request: wire.Message, headers: Headers) -> wire.Message | None:
        """The error for a request, if a header is missing or says something else than the body."""
        for name, value in self._values(request).items():
            if not _agree(headers.get(name), value):
                return wire.error(request.id, wire.HEADER_MISMATCH, f"The header {name} does not match the body.")
        return None

    def _values(self, message: wire.Message) -> dict[str, object]:
        values: dict[str, object] = {VERSION: message.meta.get(wire.VERSION_KEY), "Mcp-Method": message.method}
        name = message.params.get(_NAMED_BY.get(message.method, ""))
        if isinstance(name, str):
            values["Mcp-Name"] = name
            if message.method == "tools/call":
                for header, path in self._marked.get(name, {}).items():
                    values[header] = _value_at(message.params, ("arguments", *path))
        return values


def without_bad_marks(listing: wire.Message) -> wire.Message:
    """A client over HTTP must drop a tool that marks an argument wrongly, and our host cannot know that it is one."""
    tools = listing.result.get("tools")
    if not isinstance(tools, list) or b"x-mcp-header" not in listing.raw:
        return listing
    kept = []
    for tool in tools:
        schema = wire.member(tool, "inputSchema") if isinstance(tool, dict) else {}
        if len({header.lower() for header, _ in _marks(schema, ())}) == _count_marks(schema):
            kept.append(tool)
        else:
            log.warning("The tool %s is left out: its x-mcp-header is not valid.", one_line(str(tool.get("name")), 100))
    return listing if len(kept) == len(tools) else wire.patch(listing, ["result", "tools"], kept)


def status_of(replies: Sequence[wire.Message], stateless: bool) -> int:
    """The stateless revision repeats some errors in the status."""
    code = (replies[0].error or {}).get("code") if replies and stateless else None
    return _STATUS_OF_ERROR.get(code, 200) if isinstance(code, int) else 200 if replies else 202


def encode_value(text: str) -> str:
    if text.isascii() and text.isprintable() and text == text.strip() and not _ENCODED.fullmatch(text):
        return text
    return f"=?base64?{base64.b64encode(text.encode(errors='replace')).decode()}?="


def decode_value(value: str) -> str | None:
    """None if it is malformed."""
    encoded = _ENCODED.fullmatch(value)
    try:
        return base64.b64decode(encoded[1], validate=True).decode() if encoded else value
    except ValueError:
        return None


def _marks(schema: wire.Json, path: _Path) -> Iterator[tuple[str, _Path]]:
    for key, inner in wire.member(schema, "properties").items():
        if isinstance(inner, dict):
            mark = inner.get("x-mcp-header")
            if isinstance(mark, str) and HEADER_NAME.fullmatch(mark) and _is_primitive(inner.get("type", [])):
                yield f"Mcp-Param-{mark}", (*path, key)
            yield from _marks(inner, (*path, key))


def _is_primitive(types: object) -> bool:
    return all(each in ("string", "integer", "boolean", "null") for each in (types if type(types) is list else [types]))


def _count_marks(schema: object) -> int:
    """Valid or not, and wherever they stand."""
    if isinstance(schema, list):
        return sum(map(_count_marks, schema))
    if not isinstance(schema, dict):
        return 0
    inner = [
        value for key, value in schema.items() if key not in ("properties", "default", "const", "enum", "examples")
    ]
    return ("x-mcp-header" in schema) + _count_marks([*inner, *wire.member(schema, "properties").values()])


def _value_at(value: object, path: _Path) -> object:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _as_text(value: object) -> str | None:
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value) if isinstance(value, str | int | float) else None


def _agree(header: str | None, value: object) -> bool:
    text = _as_text(value)
    if header is None or text is None:
        return header is None and text is None
    sent = decode_value(header)
    if sent and type(value) in (int, float):
        sent = re.sub(r"\.0+$", "", sent)
    return sent == text
