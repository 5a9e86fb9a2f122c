"""gevent and eventlet, patched before or after the guard is made, and gunicorn's workers."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.support.postgres import shared_server
from tests.support.receiver import Receiver


@pytest.mark.parametrize(
    ("when", "journal"), [("first", "sqlite"), ("after the guard", "postgres"), ("after calls", "sqlite")]
)
@pytest.mark.parametrize("library", ["gevent", "eventlet"])
def test_calls_commands_diagnosis_and_alerts_work(stack, library, when, journal):
    if journal == "postgres":
        stack.env["UNHANG_JOURNAL"] = shared_server().new_database()
    with Receiver() as receiver:
        stack.env |= receiver.env
        ran = stack.run("python", "-m", "green_calls", library, when)
    assert ran.returncode == 0 and "Traceback" not in ran.stderr, ran.stderr
    assert ran.stderr.count(f"{library} has replaced threads with greenlets") == 1
    seen = json.loads(ran.stdout)
    assert seen["ok"][:2] == seen["process"][:2] == ["ok", "7"], seen
    assert seen["command"][0] == "ok" and "hi there" in seen["command"][1], seen
    assert seen["socket"][0] == seen["sleep"][0] == seen["hung command"][0] == "unknown", seen
    assert f"socket 127.0.0.1:{seen['port']}, at green_calls.py" in seen["socket"][2]
    assert seen["repeat"][:2] == ["refused", "already_done"], seen
    assert [alert.title for alert in receiver.received] == ["Tool look is hanging (3 timeouts)"], ran.stderr
    assert "on sleep" in seen["sleep"][2] and "(sleep 60)" in seen["hung command"][2]


@pytest.mark.parametrize("kind", ["gevent", "gthread"])
def test_gunicorn_with_a_preloaded_guard(stack, kind):
    options = ["--preload", "-k", kind, "-w", "2", "--threads", "8", "-b", "127.0.0.1:{}"]
    address = stack.serve("gunicorn", *options, "web_app")
    with socket.create_server(("127.0.0.1", 0)) as bank, httpx.Client(timeout=60, trust_env=False) as client:

        def get(order):
            return client.get(f"http://{address}/{bank.getsockname()[1]}/{order}").text

        assert get("none") == "ok None"
        with ThreadPoolExecutor(8) as pool:
            assert set(pool.map(get, range(8))) == {"unknown deadline"}
            assert set(pool.map(get, range(8))) == {"refused unsafe_repeat"}
            assert set(pool.map(get, ["none"] * 100)) == {"ok None"}
