import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from unhang.mcp import wire

scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()
awkward_text = st.text('[]{}"\\,:a\n')
values = st.recursive(
    scalars | awkward_text,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)
ids = st.integers() | st.text(max_size=20) | awkward_text
requests = st.fixed_dictionaries({"jsonrpc": st.just("2.0"), "id": values, "method": st.text(), "params": values})


def nest(depth, core):
    return b"[" * depth + json.dumps(core).encode() + b"]" * depth


@given(st.lists(requests, max_size=4), st.sampled_from([b"\n", b"\r\n", b"\n\n"]), st.integers(1, 200))
def test_messages_come_out_byte_for_byte_however_the_stream_is_cut(bodies, line_end, size):
    sent = [json.dumps(body).encode() for body in bodies]
    stream = b"".join(line + line_end for line in sent)
    lines = wire.Lines()
    read = [message for at in range(0, len(stream), size) for message in lines.feed(stream[at : at + size])]
    assert [message.raw for message in read] == sent
    assert [message.body for message in read] == bodies


@given(st.binary() | awkward_text.map(str.encode) | values.map(lambda value: json.dumps(value).encode()))
def test_no_input_makes_the_parser_raise(data):
    parsed = wire.parse(data)
    assert all(isinstance(item, wire.Message | wire.Invalid) for item in (parsed if type(parsed) is list else [parsed]))


@given(requests)
def test_an_indented_message_with_a_bom_becomes_one_line(body):
    message = wire.parse(json.dumps(body, indent=2).replace("\n", "\r\n").encode("utf-8-sig"))
    assert len(message.raw.splitlines()) == 1
    assert json.loads(message.raw) == body


@pytest.mark.parametrize("value", [b"NaN", b"1e999", b'"\\ud83d"', b'"\xff"', b"9" * 40])
def test_what_real_peers_send_in_place_of_json_is_kept(value):
    line = b'{"jsonrpc":"2.0","id":1,"result":{"v":%b}}' % value
    assert wire.parse(line).raw == line
    assert wire.parse(wire.patch(wire.parse(line), ["id"], 2).raw).id == 2


@given(requests, values)
def test_a_patch_changes_one_member_only(body, value):
    patched = wire.patch(wire.parse(json.dumps(body).encode()), ["params", "_meta", "token"], value)
    assert json.loads(patched.raw) == patched.body
    assert patched.meta["token"] == value
    assert {**patched.body, "params": None} == {**body, "params": None}


@pytest.mark.parametrize("value", [b"0.10000000000000000000001", b"[NaN , 1e999]", b'"\\ud83d \xff"'])
@pytest.mark.parametrize("meta", [b"", b',"_meta":{ }', b',"_meta":null', b',"_meta":1,"_meta" : {"t":0}'])
def test_a_patch_keeps_every_byte_of_the_rest(value, meta):
    line = b'{"id":1,"method":"m","params":{"arguments":{"amount":%b}%b}}' % (value, meta)
    patched = wire.patch(wire.parse(line), ["params", "_meta", "t"], 1).raw
    assert value in patched
    assert wire.parse(patched).meta == {"t": 1}


def test_ids_are_equal_as_json_values_are():
    assert wire.id_key(1) == wire.id_key(1.0)
    assert wire.id_key({"a": 1, "b": 2}) == wire.id_key({"b": 2, "a": 1})
    assert len({wire.id_key(id) for id in (1, "1", True, None, "null", [1], "[1]")}) == 7


@given(awkward_text, st.integers(-2, 2))
def test_nesting_is_measured_exactly_whatever_the_strings_hold(text, past):
    line = b'{"id":1,"method":"m","a":%b,"params":%b}' % (
        json.dumps(text * 200).encode(),
        nest(wire.MAX_DEPTH - 1 + past, text),
    )
    assert isinstance(wire.parse(line), wire.Invalid) == (past > 0)


@given(ids)
@pytest.mark.parametrize(
    ("kind", "template"),
    [
        ("request", b'{"jsonrpc":"2.0","id":ID,"method":"tools/call","params":DEEP}'),
        ("request", b'{"method":"tools/call","params":DEEP,"jsonrpc":"2.0","id":ID}'),
        ("response", b'{"jsonrpc": "2.0", "id": ID, "result": DEEP}'),
        ("response", b'{"result":{"a":DEEP,"id":"inner"},"jsonrpc":"2.0","id":ID}'),
    ],
)
def test_a_refused_message_still_gives_its_id(kind, template, id):
    line = template.replace(b"ID", json.dumps(id).encode(), 1).replace(b"DEEP", nest(10_000, 0))
    invalid = wire.parse(line)
    assert (invalid.code, invalid.kind, invalid.id) == (wire.TOO_LARGE, kind, id)


def test_a_line_past_the_size_limit_is_not_kept_and_the_next_one_is_read(monkeypatch):
    monkeypatch.setattr(wire, "MAX_MESSAGE_BYTES", 100_000)
    lines = wire.Lines()
    read = list(lines.feed(b'{"result":"'))
    for _ in range(100):
        read += lines.feed(b"x" * 10_000)
        assert len(lines._begun._data) <= 100_000
    read += lines.feed(b'","id":7}\n{"id":8,"result":{}}\n')
    assert [(type(item), item.id) for item in read] == [(wire.Invalid, 7), (wire.Message, 8)]


def test_a_batch_is_taken_apart():
    first, second, third = wire.parse(b'[{"id": 1, "method": "a"}, {"jsonrpc":"2.0","method":"b"}, 3]')
    assert (first.raw, second.kind, type(third)) == (b'{"id": 1, "method": "a"}', "notification", wire.Invalid)


@pytest.mark.parametrize("line", [b"Server started", b"[]", b'{"level":"info","method":"GET"}', b'{"error":"x"}'])
def test_log_lines_are_not_messages(line):
    assert isinstance(wire.parse(line), wire.Invalid)


@pytest.mark.parametrize(("item", "most"), [(b"{}", 48), (b"0", 98), (b'"[,,"', 98)])
def test_values_are_counted_before_they_are_read(monkeypatch, item, most):
    monkeypatch.setattr(wire, "MAX_VALUES", 102)
    monkeypatch.setattr(wire, "MAX_DEPTH", 10)
    fits, too_many = (
        wire.parse(b'{"id":1,"method":"m","params":[%b]}' % b",".join([item] * count)) for count in (most, most + 2)
    )
    assert (type(fits), too_many.code, too_many.id) == (wire.Message, wire.TOO_LARGE, 1)
