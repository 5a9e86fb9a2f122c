"""What pip installs works with nothing of the checkout or of the developer's environment at hand."""

import json
import subprocess
import tomllib

import pytest

from tests.mcp.proxy.stage import Peer, verdict
from tests.packaging.installs import VERSIONS
from tests.support.tools import ROOT

pytestmark = pytest.mark.timeout(400)

WHERE = "import os, sys, unhang; print(os.geteuid(), '%d.%d' % sys.version_info[:2], unhang.__file__)"


@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.parametrize("version", VERSIONS)
def test_an_install_runs_the_demo_and_the_proxy(account, version, source):
    programs = account.install(version, source)
    user, python, package = account.run(programs / "python", "-c", WHERE).stdout.split()
    assert (user != "0", python, package.startswith(str(programs.parent))) == (True, version, True)

    demo = account.run(programs / "unhang", "demo")
    assert ("unknown/deadline" in demo.stdout, demo.stderr) == (True, "")
    assert "shut down its connection" in demo.stdout  # Cutting rests on each Python's own internals.

    verdicts = through_the_proxy(account, programs / "unhang", "echo", "silent", "silent")
    assert verdicts == ["answered", ("unknown", "deadline"), ("unknown", "deadline")]
    ledger = (account.home / f"{programs.parent.name}.ledger").read_text().splitlines()
    assert [json.loads(line)["event"] for line in ledger].count("effect") == 1  # The repeat joined the first call.
    assert "silent" in account.run(programs / "unhang", "calls").stdout


def through_the_proxy(account, unhang, *tools):
    name = unhang.parents[1].name
    config = account.home / f"{name}.toml"
    config.write_text('[tools."*silent"]\nbudget = 1\n')
    config.chmod(0o644)
    command = [unhang, "proxy", "--config", config, "--", unhang, "stub", "--ledger", f"{name}.ledger"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **account.popen_options()) as proxy:
        host = Peer(proxy.stdout.fileno(), proxy.stdin.fileno())
        client = {"name": "test", "version": "1"}
        host.ask("initialize", {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client})
        assert "result" in host.read()
        host.send(method="notifications/initialized")
        verdicts = []
        for tool in tools:
            host.ask("tools/call", {"name": tool, "arguments": {}})
            reply = host.read()
            verdicts.append(verdict(reply) if reply["result"].get("isError") else "answered")
    assert proxy.returncode == 0
    return verdicts


def test_the_wheel_holds_every_file_of_the_package(account, bare):
    def files(package):
        return {path.relative_to(package) for path in package.rglob("*") if path.is_file() and path.suffix != ".pyc"}

    [installed] = bare.parent.glob("lib/*/site-packages/unhang")
    assert files(installed) == files(account.clone / "src" / "unhang")


def test_every_python_that_the_metadata_names_is_tested():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    named = [line.rpartition(" ")[2] for line in project["classifiers"] if ":: Python :: 3." in line]
    assert (tuple(named), project["requires-python"]) == (VERSIONS, f">={VERSIONS[0]}")
