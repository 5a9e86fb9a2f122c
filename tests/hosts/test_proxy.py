"""A user wraps a real host's servers and works with them. A host is slow to start, so each run checks much."""

import re
from collections import Counter

import pytest

from tests.hosts.login import TOKEN, server_with_login
from tests.hosts.rig import UNHANG
from tests.support.waiting import eventually
from unhang.mcp.hosts.files import HostFile
from unhang.mcp.stub.ledger import Ledger

pytestmark = pytest.mark.timeout(600)

MAY_BE_DONE = "may have been carried out"
# Tools that never answer in time need not be waited for, and their timeouts are no reason for an alert.
SETTINGS = """
tools.silent.budget = 2
tools.late.budget = 2
alerts.threshold = 100
"""


def add_stub(host, limit):
    """The server notes the names of its environment variables. Gives its ledger."""
    script = host.write("server.sh", 'env | cut -d= -f1 > ~/variables\nexec "$@" stub --ledger ~/ledger\n')
    host.add_server("stub", ["sh", str(script), UNHANG], limit)
    return Ledger(host.home / "ledger")


def entries(host):
    return {server.name: server.entry.value() for server in HostFile.read(host.config).servers()}


def variables_seen(host):
    file = host.home / "variables"
    seen = set(file.read_text().split()) & {"HOME", "PATH", "COLOR", "MAIL_TOKEN"}
    file.unlink()
    return seen


def test_a_hung_write_is_done_once_and_the_model_is_told(host):
    host.write(".config/unhang/unhang.toml", SETTINGS)
    host.env |= {"COLOR": "blue", "MAIL_TOKEN": TOKEN}
    ledger = add_stub(host, limit=120)
    before = entries(host)
    host.unhang("wrap", "--yes")

    with host.session() as model:
        assert "hello" in model.call("echo", text="hello")
        assert MAY_BE_DONE in model.call("silent", text="pay")
        assert MAY_BE_DONE in model.call("silent", text="pay")
        if host.name == "gemini-cli":  # It offers the model this argument, which the server knows nothing of.
            assert MAY_BE_DONE in model.call("silent", text="pay", wait_for_previous=True)

        assert MAY_BE_DONE in model.call("late", text="book", seconds=3600)
        model.call("release")
        heard = model.call("late", text="book", seconds=3600)
        assert "book" in heard
        assert "only once" in heard, "the note is lost beside the result's structuredContent"
    given_by_the_host = variables_seen(host)

    with host.session() as model:
        assert re.search(r"not started.*unhang resolve", model.call("silent", text="pay"), re.DOTALL)

    eventually(lambda: "unhang" not in host.run("sh", "-c", "cat /proc/[0-9]*/comm; true"))
    effects = Counter(effect["tool"] for effect in ledger.effects)
    assert (effects["silent"], effects["late"]) == (1, 1)
    assert host.json_lines("alerts") == []
    assert {call["status"] for call in host.json_lines("calls") if call["tool"] == "silent"} == {"unknown", "refused"}

    variables_seen(host)
    assert [check["ok"] for check in host.json_lines("health", "--hosts")] == [True]
    assert variables_seen(host) == given_by_the_host

    host.unhang("unwrap", "--yes")
    assert entries(host) == before


@pytest.mark.parametrize("host", ["claude-code", "codex", "gemini-cli"], indirect=True)
def test_a_url_gets_its_token_and_our_answer_comes_before_the_hosts_own_timeout(host):
    """A tool that keeps reporting progress would outlast the limit of a host that does not restart its clock."""
    host.env["WEB_TOKEN"] = TOKEN
    with server_with_login(host.sandbox) as web:
        host.add_url("web", web.url, "WEB_TOKEN")
        add_stub(host, limit=20)
        host.unhang("wrap", "--yes")
        assert {entry["command"] for entry in entries(host).values()} == {UNHANG}

        with host.session() as model:
            assert "done: hello" in model.call("web_write", text="hello")
            assert MAY_BE_DONE in model.call("stub_progress", steps=3600, seconds=1)
        assert len(web.stub.effects) == 1
