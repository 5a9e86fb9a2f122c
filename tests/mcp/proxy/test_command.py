import subprocess
import sys

import pytest

from tests.support.cli import UNHANG, python, unhang
from unhang.mcp.proxy import naming


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ([], "needs one server"),
        (["--url", "http://127.0.0.1:9/mcp", "--", "true"], "needs one server"),
        (["--header", "A: b", "--", "true"], "--header"),
        (["--budget", "0", "--", "true"], "--budget"),
        (["--budget", "5", "--max-budget", "1", "--", "true"], "--max-budget"),
        (["--config", "missing.toml", "--", "true"], "missing.toml"),
        (["--", "no-such-server"], "no-such-server"),
    ],
)
def test_bad_input_gets_one_line_on_stderr(arguments, named):
    done = unhang("proxy", *arguments, stdin=subprocess.DEVNULL)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert named in done.stderr


def test_the_working_directorys_config_is_never_read_and_nothing_heavy_is_imported(tmp_path):
    (tmp_path / "unhang.toml").write_text("not toml")
    command = [sys.executable, "-X", "importtime", *UNHANG[1:], "proxy", "--", "cat"]
    done = subprocess.run(command, cwd=tmp_path, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout) == (0, "")
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "unhang.mcp.proxy.relay" in imported
    assert imported.isdisjoint({"httpx", "rich", "starlette", "uvicorn", "asyncio", "mcp", "psutil"})


def test_the_server_is_started_before_the_guard_or_the_config_is_imported():
    watched = """
        import sys, unhang.cli
        heavy = {"msgspec", "unhang.config", "unhang.guard", "unhang.journal"}
        sys.addaudithook(lambda event, _: event == "subprocess.Popen" and print(heavy & set(sys.modules), flush=True))
        unhang.cli.main()
    """
    command = [*python(watched), "proxy", "--", "cat"]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=60)
    assert set(done.stdout.splitlines()) == {"set()"}


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("npx -y @scope/server-git@1.2 /home/ann", "server-git"),
        ("/usr/bin/python3.12 -m mail_server", "mail_server"),
        ("docker run -i --rm ghcr.io/acme/notes", "notes"),
        ("docker run -i -e GITHUB_TOKEN -v /srv:/data ghcr.io/acme/notes:latest", "notes"),
        ("env AWS_SECRET_ACCESS_KEY=half/s3cret notes", "notes"),
        ("docker run --env=KEY=half/s3cret notes", "notes"),
        ("node", "node"),
    ],
)
def test_the_default_name_says_what_is_run(command, name):
    assert naming.command_name(command.split()) == name


def test_the_scope_follows_the_command_its_directory_and_credentials_but_not_the_login(tmp_path, monkeypatch):
    def scope(command=("git-server", "."), **environment):
        return naming.command_scope("git", command, environment)

    assert scope(SSH_AUTH_SOCK="a", VSCODE_PID="1", PWD="x", SHLVL="2") == scope()
    scopes = [scope(), scope(["other"]), scope(GITHUB_PAT="a"), scope(GITHUB_PAT="b"), scope(DATABASE_URL="a")]
    scopes += [scope(SSH_HOST="a"), scope(NPM_TOKEN="a"), scope(WHERE="https://a.example"), scope(TIER="staging")]
    monkeypatch.chdir(tmp_path)
    assert len({*scopes, scope()}) == 10


def test_a_file_that_the_server_has_made_meanwhile_does_not_change_the_scope(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = naming.command_scope("db", ["db-server", "--file", "notes.db"], {})
    (tmp_path / "notes.db").touch()
    assert naming.command_scope("db", ["db-server", "--file", "notes.db"], {}) == before
    monkeypatch.chdir(tmp_path.parent)
    assert naming.command_scope("db", ["db-server", "--file", "notes.db"], {}) != before
