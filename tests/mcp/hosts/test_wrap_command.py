"""`unhang wrap` and `unhang unwrap`, as a person runs them."""

import json
import os
import re
import stat
import sys
import tracemalloc
from pathlib import Path

import pytest
from click.testing import CliRunner

from tests.support.cli import json_lines, unhang
from unhang.cli.wrap import unwrap, wrap
from unhang.core.problems import UnhangError
from unhang.mcp.hosts.entries import target_of
from unhang.mcp.hosts.files import LARGEST_JSON, HostFile
from unhang.mcp.hosts.launcher import find_launcher
from unhang.testing import HttpStub

FILES = {"command": "npx", "args": ["-y", "files", "${workspaceFolder}"], "env": {"API_TOKEN": "hunter2hunter2"}}


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content, indent=2))
    return path


def config(home, entry=FILES):
    return write(home / "hosts.json", {"mcpServers": {"files": entry}})


def run(command, *args, answers=None):
    return CliRunner().invoke(command, list(map(str, args)), input=answers, catch_exceptions=False)


def entry_of(path):
    return HostFile.read(path).servers()[0].entry.value()


def test_the_users_files_are_found_from_a_directory_that_is_gone(home):
    path = write(home / ".claude.json", {"mcpServers": {"files": FILES}})
    (home / "project").rmdir()
    assert str(path) in run(unwrap, "--dry-run").output


def test_wrap_then_unwrap_leaves_the_file_and_private_backups(home, private_home):
    real = config(home)
    real.chmod(0o640)
    link = home / "link.json"
    link.symlink_to(real)
    before = real.read_bytes()

    done = unhang("wrap", link, "--yes")
    assert done.returncode == 0, done.stderr
    entry = entry_of(real)
    assert Path(entry["command"]).is_absolute()
    assert os.access(entry["command"], os.X_OK)
    options = ["--name", "files", "--budget", "55", "--max-budget", "55", "--similar"]
    assert entry["args"] == ["proxy", *options, "--", "npx", *FILES["args"]]
    assert link.is_symlink()
    assert stat.S_IMODE(real.stat().st_mode) == 0o640
    (backup,) = (private_home / "state/unhang/backups").iterdir()
    assert (backup.read_bytes(), stat.S_IMODE(backup.stat().st_mode)) == (before, 0o600)

    assert unhang("unwrap", link, "--yes").returncode == 0
    assert real.read_bytes() == before
    assert sorted(path.name for path in home.iterdir()) == ["hosts.json", "link.json", "project"]


@pytest.mark.parametrize(
    ("options", "answers"), [(["--dry-run"], None), (["--dry-run", "--yes"], None), ([], "n\n"), ([], "")]
)
def test_the_change_is_shown_and_not_made_without_a_yes(home, options, answers):
    path = config(home)
    assert "proxy --name files" in run(wrap, path, *options, answers=answers).output
    assert entry_of(path) == FILES


def test_with_no_file_it_lists_the_configs_and_asks_about_each(home):
    desktop = write(home / ".config/Claude/claude_desktop_config.json", {"mcpServers": {"files": FILES}})
    broken = write(home / ".cursor/mcp.json", "{\n,}")
    codex = write(home / ".codex/config.toml", "[mcp_servers.files]\ncommand = 'npx'\n")
    shared = write(home / "project/.vscode/mcp.json", {"servers": {"files": FILES}})
    done = unhang("wrap", input="y\nn\ny\n")
    assert all(str(path) in done.stdout for path in (desktop, broken, codex, shared))
    assert [entry_of(path)["command"] != "npx" for path in (desktop, codex, shared)] == [True, False, True]
    assert done.stdout.count("shared with others") == 1
    assert done.returncode == 2
    assert f"{broken} was left as it is: it cannot be read at line 2" in done.stderr


def budgets_in(path):
    """The values of --budget and --max-budget."""
    (server,) = HostFile.read(path).servers()
    words = target_of(server)
    return " ".join(words[5 : words.index("--similar") : 2])


@pytest.mark.parametrize(
    ("name", "content", "budgets"),
    [
        ("claude_desktop_config.json", {"mcpServers": {"s": FILES}}, "55 55"),
        (".claude.json", {"projects": {"/work": {"mcpServers": {"s": FILES}}}}, "300"),
        (".mcp.json", {"mcpServers": {"s": FILES | {"timeout": 20000}}}, "18 18"),
        (".mcp.json", {"mcpServers": {"s": FILES | {"timeout": 30}}}, "300"),
        (".Cursor/MCP.json", {"mcpServers": {"s": FILES}}, "295 295"),
        ("Code/User/mcp.json", {"servers": {"s": FILES}, "inputs": []}, "300"),
        (".copilot/mcp-config.json", {"mcpServers": {"s": FILES | {"timeout": 20000}}}, "18 18"),
        (".copilot/mcp-config.json", {"mcpServers": {"s": FILES | {"timeout": 600000}}}, "300 595"),
        (".gemini/settings.json", {"mcpServers": {"s": FILES}}, "300 595"),
        (".gemini/settings.json", {"mcpServers": {"s": FILES | {"timeout": 120000}}}, "115 115"),
        (".gemini/settings.json", {"mcpServers": {"s": FILES | {"timeout": 10**400}}}, "300 595"),
        ("zed/settings.json", {"context_servers": {"s": FILES}}, "55 55"),
        ("zed/settings.json", {"context_servers": {"s": FILES}, "context_server_timeout": 200}, "195 195"),
        (".codex/config.toml", "[mcp_servers.s]\ncommand = 'c'\n", "295 295"),
        (".codex/config.toml", "[mcp_servers.s]\ncommand = 'c'\ntool_timeout_sec = 90.0\n", "85 85"),
        ("opencode.json", {"mcp": {"s": {"command": ["c"], "timeout": 20000}}}, "18"),
        ("opencode.jsonc", {"mcp": {"s": {"command": ["c"]}}, "experimental": {"mcp_timeout": 90000}}, "85"),
    ],
)
def test_no_call_outlasts_the_hosts_own_limit(home, name, content, budgets):
    path = write(home / name, content)
    run(wrap, path, "--yes")
    assert budgets_in(path) == budgets


@pytest.mark.parametrize("name", ["project/.mcp.json", ".claude.json"])
def test_claude_codes_limit_is_read_from_the_strongest_of_its_settings(home, monkeypatch, name):
    def budgets(entry=FILES):
        servers = {"mcpServers": {"s": entry}}
        path = write(home / name, {"projects": {str(home / "project"): servers}} if name[0] == "." else servers)
        run(wrap, path, "--yes")
        return budgets_in(path)

    monkeypatch.setenv("MCP_TOOL_TIMEOUT", "100000")
    assert budgets() == "95 95"
    write(home / ".claude/settings.json", "{ broken")
    assert budgets() == "95 95"
    for settings, seconds in (
        (".claude/settings", 90),
        ("project/.claude/settings", 80),
        ("project/.claude/settings.local", 70),
    ):
        write(home / f"{settings}.json", {"env": {"MCP_TOOL_TIMEOUT": f"{seconds + 5}000"}})
        assert budgets() == f"{seconds} {seconds}"
    assert budgets(FILES | {"timeout": 6000}) == "5.4 5.4"


@pytest.mark.parametrize(
    ("variable", "value", "name"),
    [
        ("CLAUDE_CONFIG_DIR", "moved", "moved/.claude.json"),
        ("CODEX_HOME", "moved", "moved/config.toml"),
        ("COPILOT_HOME", "moved", "moved/mcp-config.json"),
        ("GEMINI_CLI_HOME", "moved", "moved/.gemini/settings.json"),
        ("OPENCODE_CONFIG", "moved.json", "moved.json"),
        ("XDG_CONFIG_HOME", "moved", "moved/opencode/opencode.jsonc"),
        ("XDG_CONFIG_HOME", "moved", "moved/Code/User/profiles/-5f1a/mcp.json"),
    ],
)
def test_a_file_is_found_where_its_host_was_told_to_look(home, monkeypatch, variable, value, name):
    monkeypatch.setenv(variable, str(home / value))
    assert str(write(home / name, "")) in run(wrap, "--dry-run").output


@pytest.mark.parametrize(
    ("content", "keys"),
    [
        ({"mcpServers": [{"name": "files", **FILES}]}, "mcpServers.0"),
        ({"mcp": {"servers": {"files": FILES}}}, "mcp.servers.files"),
        ({"amp.mcpServers": {"files": {"url": "http://localhost/mcp"}}}, "amp.mcpServers.files"),
    ],
)
def test_a_shape_that_we_do_not_know_is_said_to_be_one(home, content, keys):
    path, said = (
        write(home / ".cursor/mcp.json", content),
        f"{keys} is left as it is: .* shape that unhang does not know",
    )
    assert re.search(said, run(wrap, "--yes").output)
    with pytest.raises(UnhangError, match=said):
        run(wrap, path, "--yes")


def test_a_command_that_is_no_server_is_not_taken_for_one(home):
    content = {"statusLine": {"command": "date"}, "mcp": {"allowed": ["files"]}}
    assert "It lists no MCP servers" in run(wrap, write(home / "settings.json", content), "--yes").output


def test_a_url_that_its_host_may_reach_by_sse_is_left_unless_it_says_otherwise(home):
    url = "http://localhost:1/mcp"
    servers = {"either": {"url": url}, "typed": {"url": url, "type": "http"}, "older": {"httpUrl": url}}
    gemini = write(home / ".gemini/settings.json", {"mcpServers": servers})
    write(home / ".config/opencode/opencode.json", {"mcp": {"web": {"type": "remote", "url": url}}})
    output = run(wrap, "--yes").output
    assert ["command" in server.entry.value() for server in HostFile.read(gemini).servers()] == [False, True, True]
    assert "either is left as it is: Gemini CLI may reach it by the older SSE" in output
    assert "web is left as it is: opencode may reach it by the older SSE" in output


@pytest.mark.parametrize(
    ("entry", "reason"),
    [
        ({"url": "https://example.com/mcp"}, "OAuth"),
        ({"url": "https://example.com/mcp", "headers": {"X-Team": "a"}}, "OAuth"),
        ({"url": "http://localhost/mcp", "oauth": {}}, "OAuth"),
        ({"url": "http://localhost/mcp", "type": "sse"}, "Streamable HTTP"),
        ({"url": "http://localhost/mcp", "headersHelper": "get-token"}, "headersHelper"),
        ({"url": "http://localhost/mcp?key=1", "headers": []}, "not a table"),
        ({"url": "https://example.com/mcp"}, "npx -y mcp-remote"),
        ({"url": "unix:///run/server.sock", "headers": {"X-Api-Key": "k"}}, "Streamable HTTP"),
        (FILES | {"sandboxEnabled": True}, "sandbox"),
        (FILES | {"remote": True}, "another machine"),
        ({"command": "/gone/unhang", "args": ["proxy", "--", "npx"]}, "another copy of unhang"),
        ({"settings": {}}, "no command or URL"),
        ({"command": "npx -y files"}, "move them to args"),
        ({"command": "npx", "args": "files"}, "not a list"),
        ({"command": "uvx", "args": ["unhang", "proxy", "--", "npx"]}, "already behind the proxy"),
    ],
)
def test_an_entry_that_cannot_work_behind_the_proxy_is_left_with_the_reason(home, entry, reason):
    path = config(home, entry)
    assert reason in run(wrap, path, "--yes").output
    assert entry_of(path) == entry


def test_secrets_stay_off_the_command_line_and_the_screen(home):
    remote = {"type": "http", "url": "https://example.com/mcp", "headers": {"Authorization": "Bearer hunter2hunter2"}}
    local = {"command": "server", "args": ["--api-key", "hunter2hunter2"]}
    path = write(home / "hosts.json", {"mcpServers": {"remote": remote, "local": local, "\x1b[2J": FILES}})
    output = run(wrap, path, "--yes").output
    assert "hunter2" not in output
    assert "\\x1b[2J" in output
    entry = entry_of(path)
    assert entry["type"] == "stdio"
    assert entry["args"][-2:] == ["--header", "Authorization: env:UNHANG_HEADER_1"]
    assert entry["env"] == {"UNHANG_HEADER_1": "Bearer hunter2hunter2"}


def test_a_urls_query_stays_off_the_command_line_and_the_screen(home):
    url = "https://example.com/mcp?token=hunter2hunter2"
    path = config(home, {"url": url})
    assert "hunter2" not in run(wrap, path, "--yes").output
    assert (entry_of(path)["args"][-2:], entry_of(path)["env"]) == (["--url", "env:UNHANG_URL"], {"UNHANG_URL": url})
    config(home, entry_of(path) | {"env": {}})
    assert "has lost UNHANG_URL" in run(unwrap, path, "--yes").output


def test_an_entry_that_was_wrapped_with_its_query_in_the_arguments_is_still_unwrapped(home):
    url = "https://example.com/mcp?token=1"
    path = config(home, {"command": "/bin/unhang", "args": ["proxy", "--name", "a", "--budget", "55", "--url", url]})
    run(unwrap, path, "--yes")
    assert entry_of(path) == {"url": url}


def test_an_entry_that_the_first_release_wrapped_is_still_unwrapped(home):
    args = ["proxy", "--name", "files", "--budget", "55", "--", "npx", *FILES["args"]]
    path = config(home, FILES | {"command": "/old/bin/unhang", "args": args})
    run(unwrap, path, "--yes")
    assert entry_of(path) == FILES


def test_the_older_form_of_zed_is_wrapped(home):
    path = write(home / "settings.json", {"context_servers": {"s": {"command": {"path": "node", "args": ["s.js"]}}}})
    run(wrap, path, "--yes")
    assert entry_of(path)["command"]["args"][-3:] == ["--", "node", "s.js"]


def test_unwrap_keeps_what_the_user_changed_and_a_proxy_set_up_by_hand(home):
    by_hand = {"command": "/bin/unhang", "args": ["proxy", "--resolve-tool", "--", "npx"]}
    path = write(home / "hosts.json", {"mcpServers": {"files": FILES, "mine": by_hand}})
    before = path.read_text()
    run(wrap, path, "--yes")
    path.write_text(path.read_text().replace('"-y",', '"--yes", // sure').replace('"55"', '"20"'))
    assert "by hand" in run(unwrap, path, "--yes").output
    assert path.read_text() == before.replace('"-y",', '"--yes", // sure')


@pytest.mark.parametrize(
    ("name", "text", "problem"),
    [
        ("a.json", '{\n"mcpServers": {\n"a": {} "b": {}}}', "line 3: a comma"),
        ("a.json", '{\n"a": "C:\\Users"}', "line 2: .* backslash"),
        ("a.json", "[" * 100_000, "nested more than 100"),
        ("a.toml", "[mcp_servers.a]\n\ncommand = npx\n", "line 3"),
        ("a.toml", "a = " + "[" * 100_000, "nested"),
    ],
    ids=["comma", "backslash", "deep-json", "bare-word", "deep-toml"],
)
def test_a_file_that_does_not_parse_is_left_with_its_line_named(home, name, text, problem):
    path = write(home / name, text)
    with pytest.raises(UnhangError, match=problem):
        run(wrap, path, "--yes")
    assert path.read_text() == text


def test_what_is_no_config_file_is_refused_at_once(home):
    os.mkfifo(home / "pipe")
    os.truncate(write(home / "huge.json", ""), LARGEST_JSON + 1)
    for name, problem in (
        ("pipe", "not a regular file"),
        ("huge.json", "larger than 32 MB"),
        ("absent", "cannot be read"),
    ):
        with pytest.raises(UnhangError, match=problem):
            run(wrap, home / name, "--yes")


@pytest.mark.parametrize(
    ("start", "filler", "end"), [('"', "\\n", '"'), ("", "//\n", "0")], ids=["escapes", "comments"]
)
def test_a_huge_file_takes_memory_in_proportion(start, filler, end):
    data = f'{{"history": {start}{filler * (4_000_000 // len(filler))}{end}}}'.encode()
    tracemalloc.start()
    HostFile.parse(Path(".claude.json"), data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * len(data)


def test_a_huge_file_of_tiny_values_is_refused():
    with pytest.raises(UnhangError, match="more than 250,000 values"):
        HostFile.parse(Path(".claude.json"), b"[" + b"0," * 15_000_000 + b"]")


def test_a_file_that_the_host_saved_meanwhile_is_not_overwritten(home):
    path = config(home)
    file = HostFile.read(path)
    path.write_text("{}")
    with pytest.raises(UnhangError, match="changed by another program"):
        file.replace_with(file, home / "backups")
    assert path.read_text() == "{}"


def test_a_copy_of_unhang_in_a_cache_is_refused(home, monkeypatch):
    write(home / "uv/CACHEDIR.TAG", "")
    monkeypatch.setattr(sys, "prefix", str(home / "uv/any/environment"))
    with pytest.raises(UnhangError, match="uv tool install"):
        run(wrap, config(home), "--yes")


def test_a_copy_that_macos_keeps_from_a_hosts_servers_is_refused(home, monkeypatch):
    monkeypatch.setattr(sys, "prefix", str(home / "Documents/unhang/.venv"))
    assert find_launcher()
    monkeypatch.setattr(sys, "platform", "darwin")
    with pytest.raises(UnhangError, match=r"Documents, which macOS .* `uv tool install`"):
        find_launcher()


def test_on_windows_the_program_ends_in_exe(home, monkeypatch):
    program = write(home / "Scripts/unhang.exe", "")
    program.chmod(0o755)
    monkeypatch.setattr(sys, "argv", [str(home / "Scripts/unhang")])
    monkeypatch.setattr(sys, "platform", "win32")
    assert find_launcher() == str(program)


def test_what_wrap_writes_starts_with_a_bare_path_and_reaches_the_server(home):
    with HttpStub() as stub:
        local = {"command": sys.executable, "args": ["-m", "unhang", "stub"]}
        remote = {"httpUrl": f"{stub.url}?token=hunter2hunter2", "headers": {"X-Api-Key": "hunter2hunter2"}}
        path = write(home / ".gemini/settings.json", {"mcpServers": {"--local": local, "remote": remote}})
        run(wrap, "--yes")
        assert path.read_text().count('"proxy"') == 2
        checks = json_lines("health", "--hosts", env=os.environ | {"PATH": "/usr/bin:/bin"})
    assert [len(check["steps"]) for check in checks if check["ok"]] == [4, 4]
