"""A server's error may quote the key that it was given. The host gets it whole, and the journal does not."""

import pytest

from tests.mcp.proxy.stage import text
from tests.support.waiting import eventually
from unhang.mcp.proxy import program

KEY = "Zq7Wm2Kx9Rv4Tn8L"


@pytest.mark.parametrize(
    "answer",
    [{"result": text(f"{KEY} has expired", isError=True)}, {"error": {"code": 1, "message": f"{KEY} timed out"}}],
    ids=["result", "error"],
)
def test_a_key_that_an_error_quotes_is_not_stored(stage, answer):
    host, server = stage.start(env={"MAIL_API_KEY": KEY})
    id = stage.call()
    server.send(id=server.expect("tools/call")["id"], **answer)
    assert host.read() == {"jsonrpc": "2.0", "id": id, **answer}
    record = stage.settled(lambda record: record.error)
    assert "[redacted]" in record.error
    assert KEY not in f"{record.error} {record.result}"


def test_a_key_in_a_stray_line_is_not_logged(stage, tmp_path):
    with open(tmp_path / "log", "wb") as log:
        _, server = stage.start(env={"MAIL_API_KEY": KEY}, stderr=log)
    server.write(f"signing in with {KEY}\n".encode())
    eventually(lambda: "signing in" in (tmp_path / "log").read_text())
    assert "signing in with [redacted]" in (tmp_path / "log").read_text()


def test_the_value_of_a_header_is_a_secret_whatever_its_name():
    server = program.remote(None, "http://127.0.0.1/mcp", [f"X-Acme: {KEY}"])
    assert server.credentials.hide_in(f"{KEY} has expired") == "[redacted] has expired"
