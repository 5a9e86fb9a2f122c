"""`unhang wrap --hooks` puts our hooks beside the user's own, and `unwrap` leaves no trace of them."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.mcp.hosts.test_round_trip import json_text, others
from tests.mcp.hosts.test_wrap_command import FILES, run, write
from unhang.cli.wrap import unwrap, wrap
from unhang.core.problems import UnhangError
from unhang.hooks.hosts import HOSTS
from unhang.mcp.health.hooks import check_hooks
from unhang.mcp.hosts.files import HostFile
from unhang.mcp.hosts.hooks import add_hooks, our_hooks, remove_hooks

EVENTS = ["Before", "After", "End"]
THEIRS = {"matcher": "Bash", "hooks": [{"type": "command", "command": "lint"}]}
OURS = {"hooks": [{"type": "command", "command": "/bin/unhang hook codex", "timeout": 10}]}

users_hooks = st.dictionaries(st.sampled_from([*EVENTS, "Other"]), st.lists(st.just(THEIRS), max_size=2))
settings = st.builds(dict.__or__, others, st.fixed_dictionaries({}, optional={"hooks": users_hooks}))


def parsed(text):
    return HostFile.parse(Path("settings.json"), text.encode())


def added(file, launcher="/bin/unhang", host="codex"):
    return add_hooks(file, launcher, host, EVENTS, 10).file


def files_in(home):
    return {path: path.read_bytes() for path in home.rglob("*") if path.is_file()}


@given(settings, st.data(), st.sampled_from(["\n", "\r\n"]))
def test_ours_go_after_the_users_own_and_come_out_to_the_byte(value, data, line_end):
    file = parsed(json_text(data.draw, value).replace("\n", line_end))
    with_ours, theirs = added(file), value.get("hooks", {})
    expected = theirs | {event: [*theirs.get(event, []), OURS] for event in EVENTS}
    assert with_ours.tree.root.value() == value | {"hooks": expected}
    assert added(with_ours).data == with_ours.data
    assert remove_hooks(with_ours).file.data == file.data


@pytest.mark.parametrize("text", ["", "// Nothing yet.\n"])
def test_a_file_with_no_settings_gets_them(text):
    with_ours = added(parsed(text))
    assert with_ours.tree.root.value() == {"hooks": {event: [OURS] for event in EVENTS}}
    assert remove_hooks(with_ours).file.tree.text == text


def test_what_the_user_and_the_host_have_changed_meanwhile_stays():
    value = added(parsed("{}")).tree.root.value()
    value["hooks"]["Before"][0]["hooks"] += THEIRS["hooks"]
    value["hooks"]["After"][0]["matcher"] = "Bash"
    value["hooks"]["End"].append(THEIRS)
    saved = parsed(json.dumps(value | {"theme": "dark"}, indent=4, sort_keys=True))
    left = {"hooks": {"Before": [{"hooks": THEIRS["hooks"]}], "End": [THEIRS]}, "theme": "dark"}
    assert json.loads(remove_hooks(saved).file.data) == left


@pytest.mark.parametrize("text", ["[]", '{"hooks": []}', '{"hooks": null}', '{"hooks": {"After": {}}}'])
def test_hooks_of_another_shape_are_left_with_the_reason(text):
    change = add_hooks(parsed(text), "/bin/unhang", "codex", EVENTS, 10)
    assert (change.file.tree.text, "shape" in change.left[0][1]) == (text, True)


def test_a_shell_finds_the_program_whatever_is_in_its_path(tmp_path):
    program = write(tmp_path / "Ada's $HOME (é)/unhang", '#!/bin/sh\necho "$@"')
    program.chmod(0o755)
    hook = next(our_hooks(added(parsed(""), str(program))))
    assert hook.program == str(program)
    assert subprocess.check_output(hook.nodes[-1].value()["command"], shell=True) == b"hook codex\n"


@pytest.mark.parametrize(
    ("host", "launcher", "command"),
    [
        ("codex", r"C:\Users\ada\unhang.exe", "C:/Users/ada/unhang.exe hook codex"),
        ("claude-code", r"C:\Users\Ada L\unhang.exe", '"C:/Users/Ada L/unhang.exe" hook claude-code'),
        ("gemini-cli", r"C:\Users\Ada L\unhang.exe", '& "C:/Users/Ada L/unhang.exe" hook gemini-cli'),
    ],
)
def test_on_windows_the_path_suits_the_hosts_shell(monkeypatch, host, launcher, command):
    monkeypatch.setattr(sys, "platform", "win32")
    hook = next(our_hooks(added(parsed(""), launcher, host)))
    assert (hook.nodes[-1].value()["command"], hook.program) == (command, launcher.replace("\\", "/"))


def test_one_command_sets_up_each_host_that_is_here_and_one_undoes_it(home):
    write(home / ".claude.json", {"mcpServers": {"files": FILES}})
    write(home / ".codex/config.toml", "")
    write(home / ".gemini/settings.json", {"mcpServers": {"files": FILES}, "hooks": {"BeforeTool": [THEIRS]}})
    write(home / "project/.gemini/settings.json", {})
    before = files_in(home)
    run(wrap, "--hooks", "--dry-run")
    assert files_in(home) == before

    output = run(wrap, "--hooks", "--yes").output
    assert (output.count("type /hooks"), output.count("proxy --name files"), "shared" in output) == (1, 2, False)
    for host, name, timeout in [
        ("claude-code", ".claude/settings.json", 10),
        ("codex", ".codex/hooks.json", 10),
        ("gemini-cli", ".gemini/settings.json", 10_000),
    ]:
        hooks = {hook.event: hook for hook in our_hooks(HostFile.read(home / name))}
        assert set(hooks) == set(HOSTS[host].events)
        assert {(hook.host, hook.nodes[-1].value()["timeout"]) for hook in hooks.values()} == {(host, timeout)}
    assert (home / "project/.gemini/settings.json").read_text() == "{}"

    run(unwrap, "--yes")
    assert files_in(home) == before


def test_a_projects_file_gets_them_when_it_is_named(home):
    assert "shared with others" not in run(wrap, "--hooks", "--yes", ".claude/settings.local.json").output
    assert "shared with others" in run(wrap, "--hooks", "--yes", ".codex/hooks.json").output
    assert len(files_in(home)) == 2
    run(unwrap, "--yes")
    assert files_in(home) == {}


@pytest.mark.parametrize(("file", "problem"), [([], "none was found"), (["mcp.json"], "No host reads hooks from")])
def test_with_no_place_for_hooks_it_says_so(home, file, problem):
    with pytest.raises(UnhangError, match=problem):
        run(wrap, "--hooks", *file)


def test_health_names_what_keeps_hooks_from_firing(home):
    def found(since_fired=None):
        (check,) = check_hooks(lambda host: since_fired)
        return check.ok, check.skipped or check.steps[0].detail

    path = write(home / ".claude/settings.json", {})
    assert check_hooks(lambda host: None) == []
    run(wrap, "--hooks", "--yes")
    assert found() == (True, "they have not fired yet. Restart the host, and give it a task")
    assert found(120.0) == (True, "last fired 2 min ago")
    write(path, json.loads(path.read_text()) | {"disableAllHooks": True})
    assert found(120.0) == (False, f"hooks are switched off in {path}")
    write(path, added(parsed(""), "/gone/unhang", "claude-code").tree.text)
    assert found(120.0) == (False, "/gone/unhang is gone. Run unhang unwrap, then unhang wrap --hooks")
