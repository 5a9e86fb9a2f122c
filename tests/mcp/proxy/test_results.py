import pytest

from unhang.core.signs import doubt_in
from unhang.mcp import results


def error(text):
    return {"content": [{"type": "text", "text": text}], "isError": True}


@pytest.mark.parametrize(
    "text",
    [
        "MCP error -32001: Request timed out",
        "timeout of 5000ms exceeded",
        "page.click: Timeout 30000ms exceeded.",
        "context deadline exceeded",
        "504 Gateway Time-out",
        "canceling statement due to statement timeout",
        "read ETIMEDOUT",
        "Error executing tool send: httpx.ReadTimeout",
        "x " * 5000 + "asyncio.TimeoutError",
    ],
)
def test_an_error_that_speaks_of_a_timeout_is_recognised(text):
    assert results.doubt_about_result(error(text)) == "tool_timeout"
    assert doubt_in(text, -32603) == "tool_timeout"
    assert not results.doubt_about_result({**error(text), "isError": False})


@pytest.mark.parametrize(
    "text",
    [
        'column "timeout" does not exist',
        'column "timed out" does not exist',
        "no such column: timed_out",
        "Invalid argument: timeout must be positive",
        "request timeout must be a number",
        "unexpected keyword argument 'timeout'",
    ],
)
def test_an_error_that_only_names_a_timeout_is_ordinary(text):
    assert not results.doubt_about_result(error(text))


@pytest.mark.parametrize("text", ["MCP error -32000: Connection closed", "read ECONNRESET", "Error: socket hang up"])
def test_a_connection_that_broke_behind_the_server_proves_nothing_but_a_refused_one_does(text):
    assert results.doubt_about_result(error(text)) == doubt_in(text, -32603) == "connection_lost"
    assert not results.doubt_about_result(error("connect ECONNREFUSED 127.0.0.1:5432"))


@pytest.mark.parametrize("content", [None, "text", [None, {"text": 1}], {}])
def test_a_malformed_result_is_read_without_a_fault(content):
    result = {"content": content, "isError": True, "_meta": content}
    assert not results.doubt_about_result(result)
    assert results.text_of(results.with_note(result, "note")) == "note"


@pytest.mark.parametrize(
    ("annotations", "effect"),
    [
        ({"readOnlyHint": True, "idempotentHint": True}, "read"),
        ({"readOnlyHint": False, "idempotentHint": True}, "idempotent"),
        ({"readOnlyHint": False}, "write"),
        ({"readOnlyHint": "false"}, None),
        (None, None),
    ],
)
def test_only_a_true_hint_loosens_the_effect(annotations, effect):
    assert results.effect_of(annotations) == effect
