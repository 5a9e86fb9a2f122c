"""Gets our notes to a model whose host shows it only a result's `structuredContent`, and none of the text."""

import re

from unhang.mcp import wire
from unhang.mcp.wire import Json, Message

KEY = "unhang_note"

# With any of these, nothing short of a validator could tell whether one more member is allowed.
_OPAQUE = {"$ref", "$dynamicRef", "allOf", "anyOf", "oneOf", "not", "if", "const", "enum"}
_OPAQUE |= {"patternProperties", "propertyNames", "maxProperties", "dependentSchemas", "dependencies"}


def reads_only_structure(host: str) -> bool:
    """By the name in its `clientInfo`."""
    return re.search(r"(?i)claude|codex|visual studio code", host) is not None


def is_transparent(schema: Json) -> bool:
    """Whether `properties` and `additionalProperties` say all there is about an object's members."""
    return _OPAQUE.isdisjoint(schema)


def has_room(schema: Json) -> bool:
    """Whether a result with a note still fits this output schema."""
    is_open = all(schema.get(key, True) in (True, {}) for key in ("additionalProperties", "unevaluatedProperties"))
    return is_transparent(schema) and (is_open or KEY in wire.member(schema, "properties"))


def with_room(schema: Json) -> Json:
    if has_room(schema) or not is_transparent(schema):
        return schema
    return {**schema, "properties": {**wire.member(schema, "properties"), KEY: {"type": "string"}}}


def with_room_in_listing(reply: Message) -> Message:
    """A page of the tool list, in which each closed output schema allows a note."""
    tools = reply.result.get("tools")
    if not isinstance(tools, list):
        return reply
    opened = [_with_room_in_tool(tool) for tool in tools]
    return reply if opened == tools else wire.patch(reply, ["result", "tools"], opened)


def added_to(reply: Message, notes: list[str], schema: Json | None) -> Message:
    """A tool's result, with the notes after its text and, if `schema` is known to allow it, in its structure."""
    content, structure = reply.result.get("content"), reply.result.get("structuredContent")
    blocks = [{"type": "text", "text": note} for note in notes]
    reply = wire.patch(reply, ["result", "content"], [*content, *blocks] if isinstance(content, list) else blocks)
    if isinstance(structure, dict) and schema is not None and has_room(schema):
        from_below = [structure[KEY]] if isinstance(structure.get(KEY), str) else []
        reply = wire.patch(reply, ["result", "structuredContent", KEY], "\n\n".join([*from_below, *notes]))
    return reply


def _with_room_in_tool(tool: object) -> object:
    if isinstance(tool, dict) and isinstance(schema := tool.get("outputSchema"), dict):
        return {**tool, "outputSchema": with_room(schema)}
    return tool
