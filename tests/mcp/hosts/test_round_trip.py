"""However a host's file is written, `wrap` means what it should and `unwrap` gives the same bytes back."""

import json
import tomllib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from unhang.core.problems import UnhangError
from unhang.mcp.hosts.files import HostFile
from unhang.mcp.hosts.wrapping import unwrap, wrap

LAUNCHER = "C:\\Program Files\\é\\unhang.exe"

words = st.text(st.sampled_from("ab-/\\\"' #,:=[]{}*$é😀\t"), max_size=6)
names = st.text(st.sampled_from('ab.- "#é'), min_size=1, max_size=4)
scalars = words | st.booleans() | st.integers(-9, 9)
others = st.dictionaries(
    names,
    st.recursive(
        scalars, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(names, inner, max_size=2), max_leaves=3
    ),
    max_size=2,
)
commands = st.fixed_dictionaries(
    {"command": words.map("/bin/{}".format)},
    optional={"args": st.lists(words, max_size=3), "env": st.dictionaries(names, words, max_size=2)},
)
headers = st.dictionaries(
    st.sampled_from(["Authorization", "X-Team"]), words.filter(lambda word: word.isascii() and "\t" not in word)
)
PLAIN_URL = "http://localhost:1/mcp"
url = st.sampled_from(
    [PLAIN_URL, f"{PLAIN_URL}?key=s3cret", "http://me:s3cret@localhost:1/mcp", PLAIN_URL + "/${s3cret}"]
)
json_urls = st.sampled_from(["url", "httpUrl", "serverUrl"]).flatmap(
    lambda key: st.fixed_dictionaries(
        {key: url}, optional={"type": st.sampled_from(["http", "streamable-http"]), "headers": headers}
    )
)
toml_urls = st.fixed_dictionaries(
    {"url": url}, optional={"http_headers": headers, "bearer_token_env_var": st.just("T")}
)


def shuffled(draw, table):
    return draw(st.permutations(list(table.items())))


def json_text(draw, value):
    def gap():
        return draw(st.sampled_from(["", "", " ", "\n  ", "\n\t", ' // "a", [\n', "/* ,} */"]))

    if not isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=draw(st.booleans()))
    if isinstance(value, list):
        brackets, parts = "[]", [json_text(draw, item) for item in value]
    else:
        pairs = shuffled(draw, value)
        brackets, parts = "{}", [f"{json.dumps(k)}{gap()}:{gap()}{json_text(draw, v)}" for k, v in pairs]
    trailing = "," if parts and draw(st.booleans()) else ""
    return brackets[0] + ",".join(gap() + part + gap() for part in parts) + trailing + gap() + brackets[1]


def toml_string(draw, text, quotes):
    quote = draw(st.sampled_from(quotes))
    if "'" in quote and "'" not in text:
        return quote + text + quote
    quote = quote.replace("'", '"')
    return quote + json.dumps(text, ensure_ascii=False)[1:-1] + quote


def toml_key(draw, key):
    bare = key.isascii() and key.replace("_", "").replace("-", "").isalpha()
    return key if bare and draw(st.booleans()) else toml_string(draw, key, ['"', "'"])


def toml_value(draw, value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{toml_key(draw, k)}={toml_value(draw, v)}" for k, v in shuffled(draw, value)) + " }"
    if isinstance(value, list):
        gaps = st.sampled_from(["", " ", "\n  ", ' # "a", ]\n'])
        parts = [draw(gaps) + toml_value(draw, item) + draw(gaps) for item in value]
        return "[" + ",".join(parts) + ("," if parts and draw(st.booleans()) else "") + draw(gaps) + "]"
    return toml_string(draw, value, ['"', "'", '"""', "'''"]) if isinstance(value, str) else json.dumps(value)


def toml_lines(draw, table, header=(), dotted=()):
    """The lines of a table, and those of its sections, which must come after them."""
    lines, sections = [], []
    for key, value in shuffled(draw, table):
        path = (*dotted, toml_key(draw, key))
        style = (
            draw(st.sampled_from(["inline", "dotted", "section"])) if value and isinstance(value, dict) else "inline"
        )
        if style == "inline":
            indent, comment = draw(st.sampled_from(["", "  "])), draw(st.sampled_from(["", " # it's [x]", "\n"]))
            lines.append(f"{indent}{'.'.join(path)} = {toml_value(draw, value)}{comment}")
        elif style == "dotted":
            inner, later = toml_lines(draw, value, header, path)
            lines, sections = lines + inner, sections + later
        else:
            inner, later = toml_lines(draw, value, (*header, *path))
            sections += [f"[{'.'.join((*header, *path))}]", *inner, *later]
    return lines, sections


@st.composite
def configs(draw):
    toml = draw(st.booleans())
    key = "mcp_servers" if toml else draw(st.sampled_from(["mcpServers", "servers", "context_servers"]))
    servers = draw(st.dictionaries(names, commands | (toml_urls if toml else json_urls), min_size=1, max_size=3))
    value = draw(others) | {key: servers}
    text = "\n".join(line for part in toml_lines(draw, value) for line in part) if toml else json_text(draw, value)
    text = (text + draw(st.sampled_from(["", "\n"]))).replace("\n", draw(st.sampled_from(["\n", "\r\n"])))
    data = text.encode(draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16"])))
    return HostFile.parse(Path("config.toml" if toml else "config.json"), data), value, key


@given(configs())
def test_a_file_is_read_as_it_was_meant(config):
    file, value, _ = config
    assert file.tree.root.value() == value


@given(configs())
def test_unwrap_gives_back_the_same_bytes(config):
    file, _, key = config
    change = wrap(file, LAUNCHER)
    assert len(change.changed) == len(file.tree.root.value()[key])
    assert wrap(change.file, "/elsewhere/unhang").file.data == change.file.data
    assert unwrap(change.file).file.data == file.data


@given(configs())
def test_wrap_changes_only_how_a_server_is_reached(config):
    file, value, key = config
    wrapped = wrap(file, LAUNCHER).file
    after = wrapped.tree.root.value()
    assert after | {key: None} == value | {key: None}
    for name, old in value[key].items():
        new = after[key][name]
        assert new["command"] == LAUNCHER
        assert new["args"][:3] == ["proxy", "--name", name]
        own = new["args"].index("--similar") + 1
        if "command" in old:
            assert new["args"][own:] == ["--", old["command"], *old.get("args", [])]
            assert new.get("env") == old.get("env")
        else:
            given = new["args"][own + 1]
            address = PLAIN_URL if given == PLAIN_URL else new["env"].pop(given.removeprefix("env:"))
            assert (new["args"][own], address in old.values(), "s3cret" in str(new["args"])) == ("--url", True, False)
            assert sorted(new.get("env", {}).values()) == sorted(
                old.get("headers", old.get("http_headers", {})).values()
            )
    if "\r\n" in file.tree.text:
        assert "\n" not in wrapped.tree.text.replace("\r\n", "")
    if key == "mcp_servers":
        assert tomllib.loads(wrapped.tree.text) == wrapped.tree.root.value()


@given(st.data(), st.dictionaries(names, st.lists(words, min_size=1, max_size=3), min_size=1, max_size=2))
def test_a_command_that_is_one_list_gets_the_proxy_in_front(data, servers):
    text = json_text(data.draw, {"mcp": {name: {"type": "local", "command": each} for name, each in servers.items()}})
    wrapped = wrap(HostFile.parse(Path("opencode.json"), text.encode()), LAUNCHER).file
    assert {server.name: server.entry.value()["command"] for server in wrapped.servers()} == {
        name: [LAUNCHER, "proxy", "--name", name, "--budget", "55", "--similar", "--", *command]
        for name, command in servers.items()
    }
    assert unwrap(wrapped).file.data == text.encode()


@given(configs(), st.booleans())
def test_unwrap_works_after_the_host_has_saved_the_file_its_own_way(config, sort_keys):
    file, value, key = config
    saved = json.dumps(wrap(file, LAUNCHER).file.tree.root.value(), indent=2, sort_keys=sort_keys)
    restored = json.loads(unwrap(HostFile.parse(Path("config.json"), saved.encode())).file.data)[key]
    empty = {"args": [], "headers": {}, "http_headers": {}}
    assert {name: empty | entry for name, entry in restored.items()} == {
        name: empty | entry for name, entry in value[key].items()
    }


@pytest.mark.parametrize("headers", ["", "http_headers = {}\n", "[mcp_servers.s.http_headers] # none yet\n"])
def test_a_secret_url_finds_a_place_however_the_headers_are_absent(headers):
    file = HostFile.parse(Path("config.toml"), f"[mcp_servers.s]\nurl = '{PLAIN_URL}?key=1'\n{headers}".encode())
    wrapped = wrap(file, LAUNCHER).file
    assert wrapped.servers()[0].entry.value()["env"] == {"UNHANG_URL": f"{PLAIN_URL}?key=1"}
    assert unwrap(wrapped).file.data == file.data


@pytest.mark.parametrize("entry", [{"url": f"{PLAIN_URL}?q=a b"}, {"url": PLAIN_URL, "headers": {"X-User": "José"}}])
def test_an_entry_that_the_proxy_would_not_start_with_is_left(entry):
    file = HostFile.parse(Path("config.json"), json.dumps({"mcpServers": {"s": entry}}).encode())
    change = wrap(file, LAUNCHER)
    assert (change.file.data, len(change.left)) == (file.data, 1)


@given(configs(), st.data())
def test_a_damaged_file_is_refused_or_edited_and_never_crashes(config, data):
    file = config[0]
    start = data.draw(st.integers(0, len(file.data)))
    damaged = file.data[:start] + data.draw(st.binary(max_size=2)) + file.data[start + data.draw(st.integers(0, 3)) :]
    try:
        wrapped = wrap(HostFile.parse(file.path, damaged), LAUNCHER).file
    except UnhangError as problem:
        assert "left as it is" in str(problem)
    else:
        assert unwrap(wrapped).file.data == damaged


@pytest.mark.parametrize(
    "text",
    [
        "[[a]]\nb = 1\n[a.c]\n[[a]]\n",
        "a = 1979-05-27 07:32:00Z\nb = +inf\n",
        'a = """x\\\n ""y"""""\n',
        "a = '''\n[b]''''\n",
    ],
)
def test_the_rest_of_toml_does_not_hide_the_servers(text):
    file = HostFile.parse(Path("config.toml"), f"{text}[mcp_servers.s]\ncommand = 'c'\n".encode())
    assert [server.entry.value() for server in file.servers()] == [{"command": "c"}]
