"""The reader of server-sent events, and the headers that mirror a body."""

import json
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcp.shared import inbound
from starlette.datastructures import Headers

from unhang.core.problems import UnhangError
from unhang.mcp import wire
from unhang.mcp.http.endpoint import Endpoint
from unhang.mcp.http.events import EventReader, encode_event
from unhang.mcp.http.mirror import Mirror

NOISE = [": keep-alive", ":", "event: message", "event:message", "retry: soon", "unknown", "datum: 1"]
NO_MESSAGE = [[], ["data:"], ["data"], ["event: endpoint", "data: /messages"]]


def read(stream, cuts=()):
    reader, edges = EventReader(), [0, *sorted(cuts), len(stream)]
    chunks = [stream[start:end] for start, end in pairwise(edges)]
    return [parsed for chunk in chunks for parsed in reader.feed(chunk)], reader.last_id, reader.retry


@given(st.lists(st.text(), max_size=4), st.sampled_from(["\n", "\r\n", "\r"]), st.booleans(), st.data())
def test_messages_are_the_same_however_the_stream_is_written_and_cut(texts, line_end, bom, data):
    bodies, lines = [wire.notification("note", {"text": text}).body for text in texts], []
    for number, body in enumerate(bodies):
        text = json.dumps(body, ensure_ascii=False, indent=data.draw(st.sampled_from([None, 1])))
        for line in text.split("\n"):
            lines += [data.draw(st.sampled_from(["data: ", "data:"])) + line]
            lines += data.draw(st.lists(st.sampled_from(NOISE), max_size=1))
        lines += [f"id: {number}", "", *data.draw(st.sampled_from(NO_MESSAGE)), ""]
    lines += ["retry: 250", "id: unfinished", 'data: {"jsonrpc": "2.0", "method": "unfinished"}', ""]
    stream = line_end.join(lines).encode("utf-8-sig" if bom else "utf-8")

    messages, last_id, retry = read(stream, data.draw(st.lists(st.integers(0, len(stream)))))
    assert [message.body for message in messages] == bodies
    assert (last_id, retry) == (str(len(bodies) - 1).encode() if bodies else b"", 0.25)


@given(st.lists(st.sampled_from([b"data:", b"id:", b"retry:", b"\r", b"\n", b"1", b"{}"]) | st.binary(max_size=2)))
def test_any_bytes_read_the_same_whole_or_one_by_one(parts):
    stream = b"".join(parts)
    assert read(stream) == read(stream, range(len(stream)))


def test_an_event_past_the_size_limit_is_refused_by_id_and_the_stream_goes_on(monkeypatch):
    monkeypatch.setattr(wire, "MAX_MESSAGE_BYTES", 50_000)
    stream = encode_event(wire.response(7, {"text": "x" * 60_000})) + encode_event(wire.response(8, {}))
    (refused, after), *_ = read(stream, range(0, len(stream), 1000))
    assert (refused.code, refused.id, after.id) == (wire.TOO_LARGE, 7, 8)


SCHEMA = {
    "type": "object",
    "properties": {
        "region": {"type": "string", "x-mcp-header": "Region"},
        "dry": {"type": "boolean", "x-mcp-header": "Dry"},
        "page": {"type": "object", "properties": {"size": {"type": "integer", "x-mcp-header": "Size"}}},
    },
}
texts = st.text() | st.sampled_from(["=?base64?YQ==?=", " padded ", "a\r\nX-Injected: 1"])
arguments = st.fixed_dictionaries(
    {},
    optional={
        "region": texts | st.none(),
        "dry": st.booleans(),
        "page": st.fixed_dictionaries({"size": st.integers()}),
    },
)


@given(texts, arguments)
def test_the_official_sdk_accepts_the_headers_that_mirror_a_call(name, arguments):
    mirror = Mirror()
    mirror.learn(wire.response(1, {"tools": [{"name": name, "inputSchema": SCHEMA}, "junk"]}))
    meta = {wire.VERSION_KEY: "2026-07-28", wire.CAPABILITIES_KEY: {}}
    call = wire.request(2, "tools/call", {"name": name, "arguments": arguments, "_meta": meta})
    headers = Headers(mirror.headers(call))

    assert all(value.isascii() and value.isprintable() for value in headers.values())
    assert isinstance(inbound.classify_inbound_request(call.body, headers=headers), inbound.InboundModernRoute)
    assert inbound.validate_mcp_param_headers(SCHEMA, arguments, headers) is None
    assert mirror.mismatch(call, headers) is None
    assert b"Mcp-Param-Dry" in mirror.mismatch(call, Headers({**headers, "mcp-param-dry": "maybe"})).raw


@pytest.mark.parametrize("value", ["Bearer ${KEY}", "Bearer ${env:KEY}", "Bearer env:KEY", " Bearer s3cret "])
def test_a_header_can_come_from_the_environment(value):
    endpoint = Endpoint.parse("https://me:pw@example.com/k/s3cret", [f"Authorization:{value}"], {"KEY": "s3cret\n"})
    assert endpoint.headers == {"Authorization": "Bearer s3cret"}
    assert repr(endpoint) == "Endpoint(https://example.com)"


def test_a_header_that_wrap_has_moved_may_be_empty_but_not_missing():
    assert Endpoint.parse("http://localhost", ["A: env:UNHANG_HEADER_1"], {"UNHANG_HEADER_1": ""}).headers == {"A": ""}
    for variable, env in ("UNHANG_HEADER_1", {}), ("KEY", {"KEY": ""}):
        with pytest.raises(UnhangError, match="not set"):
            Endpoint.parse("http://localhost", [f"A: env:{variable}"], env)


@pytest.mark.parametrize(
    ("url", "header", "problem"),
    [
        ("example.com/s3cret", "A: b", "not a web address"),
        ("env:ABSENT", "A: b", "URL needs the environment variable ABSENT"),
        ("http://localhost", "Bearer s3cret", "NAME: VALUE"),
        ("http://localhost", "A: env:ABSENT", "ABSENT, which is not set"),
        ("http://localhost", "A: s3cret\r\nB: c", "cannot have"),
    ],
)
def test_a_bad_url_or_header_is_named_and_not_quoted(url, header, problem):
    with pytest.raises(UnhangError, match=problem) as raised:
        Endpoint.parse(url, [header], {})
    assert "s3cret" not in str(raised.value)


def test_the_marked_arguments_of_only_so_many_tools_are_remembered(monkeypatch):
    monkeypatch.setattr("unhang.mcp.http.mirror.MAX_TOOLS", 1)
    mirror, schema = Mirror(), {"properties": {"region": {"x-mcp-header": "Region"}}}
    mirror.learn(wire.response(1, {"tools": [{"name": name, "inputSchema": schema} for name in "ab"]}))
    calls = [wire.request(2, "tools/call", {"name": name, "arguments": {"region": "eu"}}) for name in "ab"]
    assert ["Mcp-Param-Region" in mirror.headers(call) for call in calls] == [True, False]
