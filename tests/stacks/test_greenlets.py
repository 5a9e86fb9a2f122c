"""gevent and eventlet, patched before or after the guard is made, and gunicorn's workers."""

import socket
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest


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
