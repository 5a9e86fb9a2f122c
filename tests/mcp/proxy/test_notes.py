"""Some hosts show the model a result's `structuredContent` and nothing else. Others check it against its schema."""

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.mcp.proxy.stage import text, words
from unhang.mcp import wire
from unhang.mcp.proxy import notes

OPEN = {"type": "object", "properties": {"id": {"type": "integer"}}, "required": ["id"]}
CLOSED = {**OPEN, "additionalProperties": False}


@pytest.mark.parametrize(
    ("host_name", "schema", "is_in_structure"),
    [("any", None, True), ("any", OPEN, True), ("claude-code", CLOSED, True), ("any", CLOSED, False)],
)
def test_a_note_is_in_the_structure_wherever_the_listed_schema_allows(stage, host_name, schema, is_in_structure):
    tools = [{"name": "send", **({"outputSchema": schema} if schema else {})}]
    host, _ = stage.start(tools=tools, name=host_name)
    stage.miss(text("sent", structuredContent={"id": 9}))
    stage.call()
    reply = host.read()
    structure = reply["result"]["structuredContent"]
    jsonschema.validate(structure, stage.listed[0].get("outputSchema", {}))
    assert "ran only once" in words(reply)
    assert ("ran only once" in structure.pop(notes.KEY, ""), structure) == (is_in_structure, {"id": 9})
    assert (stage.listed == tools) == (host_name == "any")


members = st.sampled_from([True, False, {}, {"type": "integer"}])
schemas = st.fixed_dictionaries(
    {},
    optional={
        "properties": st.just(OPEN["properties"]),
        "additionalProperties": members,
        "unevaluatedProperties": members,
        "maxProperties": st.just(1),
        "propertyNames": st.just({"maxLength": 2}),
        "patternProperties": st.just({".": {"type": "integer"}}),
        "allOf": st.just([CLOSED]),
    },
)


@given(schemas, st.booleans())
def test_a_note_never_makes_a_valid_result_invalid(schema, is_opened):
    reply = wire.response(1, text("sent", structuredContent={"id": 9}))
    listed = notes.with_room(schema) if is_opened else schema
    noted = notes.added_to(reply, ["a note"], listed).result["structuredContent"]
    validator = jsonschema.Draft202012Validator
    assert validator(listed).is_valid(noted) == validator(schema).is_valid({"id": 9})
