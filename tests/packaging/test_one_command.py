"""The commands of docs/mcp-hosts.md: install from a git URL, wrap, upgrade, unwrap."""

import json
import os
import re
import shlex
import shutil

import pytest

from tests.packaging.installs import Account
from tests.support.tools import ROOT, need

DOCS = (ROOT / "docs" / "mcp-hosts.md").read_text()


@pytest.fixture
def account():
    account = Account("installers")
    yield account
    shutil.rmtree(account.home)


@pytest.mark.timeout(400)
@pytest.mark.parametrize("installer", ["uv", "pipx"])
def test_an_upgrade_leaves_wrapped_hosts_working(account, installer):
    python, tools = os.path.realpath(need("pythons/python3.11")), account.home / "tools"
    account.run(python, "-m", "venv", tools)
    account.run(tools / "bin/pip", "install", "--no-compile", installer)

    def as_documented(verb):
        line = re.search(rf"\b{installer} ((?:tool )?{verb} [^`\n]+)", DOCS)[1]
        words = shlex.split(re.sub(r"git\+https://[^\s\"]+", account.git_url, line))
        account.run(tools / "bin" / installer, *words, UV_PYTHON=python)

    def steps_passed():
        return [len(json.loads(line)["steps"]) for line in unhang("health", "--hosts", "--json").splitlines()]

    def unhang(*words):
        return account.run(program, *words).stdout

    as_documented("install")
    program = str(account.home / ".local/bin/unhang")
    of_first_release = ["proxy", "--name", "old", "--budget", "55", "--", program, "stub"]
    servers = {"new": {"command": program, "args": ["stub"]}, "old": {"command": program, "args": of_first_release}}
    account.run("tee", ".claude.json", input=json.dumps({"mcpServers": servers}))
    unhang("wrap", "--yes")
    assert servers_of(account)["new"]["command"] == program, "not the link, which is what outlasts an upgrade"
    assert servers_of(account)["new"]["args"][0] == "proxy"

    account.run("sed", "-i", "s/Keeps AI agents/Upgraded. &/", account.clone / "src/unhang/cli/__init__.py")
    account.commit()
    as_documented("upgrade" if installer == "uv" else "reinstall")  # pipx upgrades only to a higher version number.
    shutil.rmtree(account.clone)
    assert "Upgraded." in unhang("--help")
    assert steps_passed() == [4, 4]
    without_extra = account.run(program, "proxy", "--otel", "--", "cat", check=False)
    assert re.search(rf'{installer} (tool )?install .*"unhang\[otel\] @ git\+', without_extra.stderr)

    unhang("unwrap", "--yes")
    assert servers_of(account) == {"new": servers["new"], "old": servers["new"]}


def servers_of(account):
    return json.loads((account.home / ".claude.json").read_text())["mcpServers"]
