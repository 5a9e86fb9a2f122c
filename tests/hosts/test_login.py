"""The recipe in docs/mcp-hosts.md for a server that needs a login, with the real mcp-remote."""

import sys
from contextlib import closing

import pytest

from tests.hosts.login import server_with_login
from tests.hosts.rig import ClaudeCode
from tests.support.tools import need

# In place of a person at a browser, this follows the link and its redirect.
BROWSER = f"""#!{sys.executable}
import sys, urllib.request
urllib.request.urlopen(sys.argv[1]).read()
"""


@pytest.mark.timeout(600)
def test_after_one_login_in_a_terminal_a_hosts_hung_write_is_done_once(tmp_path):
    with closing(ClaudeCode(tmp_path)) as host, server_with_login(host.sandbox) as web:
        host.write(".config/unhang/unhang.toml", "tools.silent.budget = 2\n")
        browser = host.write("browser", BROWSER)
        browser.chmod(0o755)
        host.env["BROWSER"] = str(browser)
        bridge = [need("hosts/bin/mcp-remote"), web.url]

        host.unhang("health", "--timeout", "5m", "--", *bridge)
        host.add_server("web", bridge, limit=120)
        host.unhang("wrap", "--yes")
        with host.session() as model:
            assert "hello" in model.call("echo", text="hello")
            assert "may have been carried out" in model.call("silent", text="pay")
            assert "may have been carried out" in model.call("silent", text="pay")
        assert (web.logins, len(web.stub.effects)) == (1, 1)
