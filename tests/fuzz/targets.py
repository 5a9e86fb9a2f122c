"""For each parser that we wrote: what must hold whatever bytes it is given, and samples for a fuzzer to start from."""

import json
import os
import shlex
import struct
import tempfile
import tomllib
from pathlib import Path

import msgspec

from unhang.config import load_config
from unhang.core.commands import is_safe
from unhang.core.durations import LONGEST, format_duration, parse_duration
from unhang.core.policy import merge
from unhang.core.problems import ConfigError, UnhangError
from unhang.core.redaction import printable, redact_arguments, redact_text
from unhang.diagnosis import waits
from unhang.diagnosis.procfs import Proc
from unhang.diagnosis.sockets import SocketTable
from unhang.mcp import wire
from unhang.mcp.hosts.files import HostFile
from unhang.mcp.hosts.wrapping import unwrap, wrap
from unhang.mcp.http.events import EventReader

SAMPLES = Path(__file__).with_name("samples")
TARGETS = {}


def target(*samples):
    """A sample is bytes, or the name of a file in `samples`."""

    def register(check):
        TARGETS[check.__name__] = check, [(SAMPLES / s).read_bytes() if isinstance(s, str) else s for s in samples]
        return check

    return register


@target(b"1h30m", b" 2.5 min ", b"500ms", b"15", b"1 day 3 hours")
def duration(data):
    try:
        seconds = parse_duration(data.decode(errors="replace"))
    except ConfigError:
        return
    assert 0 < seconds <= LONGEST
    assert parse_duration(format_duration(seconds)) > 0


@target("messages.jsonl")
def json_rpc(data):
    for item in _read_whole_and_in_pieces(wire.Lines, data + b"\n"):
        if isinstance(item, wire.Invalid):
            assert isinstance(wire.parse(wire.error(item.id, item.code, item.problem).raw), wire.Message)
            continue
        assert b"\n" not in item.raw and b"\r" not in item.raw
        assert wire.parse(item.raw).kind == item.kind
        hash(item.key)
        if item.kind != "notification":
            assert wire.parse(wire.readdress(item, "ours").raw).id == "ours"
            assert isinstance(wire.parse(wire.response(item.id, {}).raw), wire.Message)
        assert wire.parse(wire.patch(item, ["params", "_meta", "progressToken"], 7).raw).meta["progressToken"] == 7


@target(b'\xef\xbb\xbf: hi\r\nid: 7\nretry: 250\nevent: message\ndata: {"id":1,\ndata:"result":{}}\r\n\r\ndata\n\n')
def event_stream(data):
    for item in _read_whole_and_in_pieces(EventReader, data):
        assert isinstance(item, wire.Invalid) or b"\n" not in item.raw


def _read_whole_and_in_pieces(make_reader, data):
    def read(size):
        reader = make_reader()
        chunks = (data[at : at + size] for at in range(0, len(data), size))
        return [item for chunk in chunks for parsed in reader.feed(chunk) for item in wire.items_of(parsed)]

    whole = read(len(data) + 1)
    assert [getattr(item, "raw", None) for item in whole] == [getattr(item, "raw", None) for item in read(2)]
    return whole


@target("host.json", "host.jsonc")
def host_json(data):
    if file := _wraps_and_unwraps(Path("mcp.json"), data):
        try:
            expected = json.loads(file.tree.text)
        except ValueError:
            return  # It has a comment, or a trailing comma.
        assert repr(file.tree.root.value()) == repr(expected)


@target("host.toml")
def host_toml(data):
    if (file := _wraps_and_unwraps(Path("config.toml"), data)) and b"[[" not in data:
        assert repr(file.tree.root.value()) == repr(tomllib.loads(file.tree.text.removeprefix("\ufeff")))


def _wraps_and_unwraps(path, data):
    try:
        file = HostFile.parse(path, data)
    except UnhangError:
        return None
    assert unwrap(wrap(file, "/opt/bin/unhang").file).file.data == unwrap(file).file.data
    return file


@target("secrets.txt")
def redaction(data):
    text, secret = data.decode(errors="surrogateescape"), "Zq7Xw9Kv3Jp5"
    for limit in (len(text) // 2 + 3, 2000):
        middle = len(text) // 2
        shown = redact_text(text[:middle] + secret + text[middle:], limit, [secret])
        assert len(shown) <= limit and b"\0" not in shown.encode()
        assert shown.count(secret[:3]) <= text.count(secret[:3])
    stored, _ = redact_arguments({"note": f"{text} {secret}", text[:9]: [text], "nested": {"password": secret}})
    assert secret[:6] in text or secret[:6].encode() not in msgspec.json.encode(stored)
    assert len(printable(f"<{text}>").splitlines()) == 1


@target("config.toml")
def config_file(data):
    with tempfile.NamedTemporaryFile(suffix=".toml") as file:
        file.write(data)
        file.flush()
        try:
            config = load_config(file.name)
        except ConfigError as error:
            assert str(error).startswith(file.name) and len(str(error).splitlines()) == 1
            return
    for tool in (*config.tools, "other"):
        assert merge(*(layer for _, layer in config.entries_for(tool)), config.defaults).budget > 0
    for text in (config.journal.location or "", *(word for s in config.servers.values() for word in s.command)):
        assert b"\0" not in os.fsencode(text)  # The system would refuse it later, with no word of the config.


@target(b"git log --oneline 'a b' \"c\" d\\ e 2>&1", b"git log; rm x", b"git log $(id) `id` | tee > x")
def safe_command(data):
    text = data.decode(errors="replace")
    if is_safe(text, ["git log *"]):
        lexer = shlex.shlex(text.strip().removesuffix(" 2>&1"), posix=True, punctuation_chars=";&|<>")
        lexer.whitespace_split, lexer.commenters = True, ""
        words = list(lexer)
        assert words[:2] == ["git", "log"]
        assert not any(mark in word for word in words for mark in (*";&|<>`\n", "$("))


class _Registers(Proc):
    """A thread in some system call. The program chooses the arguments, and may change the memory behind them."""

    def __init__(self, data):
        super().__init__(0)
        call, *arguments = struct.unpack_from("=B6Q", data.ljust(49, b"\0"))
        number = sorted(waits._CALLS)[call % len(waits._CALLS)]
        self._line, self._memory = " ".join([str(number), *map(hex, arguments), "0x0 0x0"]).encode(), data[49:]

    def read(self, name):
        return self._line if name.endswith("/syscall") else b""

    def memory(self, address, size):
        return self._memory[: max(size, 0)]


@target(*(struct.pack("=B6Q2q", call, 1, 2, 3, 4, 5, 6, 7, 8) for call in range(40)))
def proc_syscall(data):
    wait = waits.thread_wait(waits.Waiter(_Registers(data), 0, SocketTable()))
    assert msgspec.json.decode(msgspec.json.encode(wait), type=type(wait)) == wait
