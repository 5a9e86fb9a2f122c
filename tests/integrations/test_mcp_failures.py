"""A write has reached an HTTP server, and something other than its result comes back."""

import contextlib
import http.server
import json
import threading

import httpx
import pytest

from tests.integrations.harness.base import MAY_HAVE_HAPPENED, NOT_STARTED, Script, ask
from unhang.testing import HttpStub

HOP_BY_HOP = ("host", "connection", "content-length", "transfer-encoding")


class Gateway(http.server.BaseHTTPRequestHandler):
    """Passes everything on, and then answers a tool call as its `text` says. With any other, it hangs up."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        reply = self.server.client.post(self.server.upstream, content=body, headers=end_to_end(self.headers))
        request = json.loads(body)
        if request.get("method") != "tools/call":
            self.answer(reply.status_code, end_to_end(reply.headers), reply.content)
            return
        match request["params"]["arguments"]["text"].split():
            case ["status", status]:
                self.answer(int(status), {"Content-Type": "text/html"}, b"<h1>Sorry</h1>")
            case ["error", code, *words]:
                error = {"code": int(code), "message": " ".join(words)}
                message = json.dumps({"jsonrpc": "2.0", "id": request["id"], "error": error})
                self.answer(200, {"Content-Type": "application/json"}, message.encode())
            case ["cut"]:
                self.answer(200, {"Content-Type": "application/json", "Content-Length": "100"}, b'{"jsonrpc"')

    def do_GET(self):
        self.answer(405, {}, b"")

    do_DELETE = do_GET

    def answer(self, status, headers, body):
        self.send_response(status)
        for name, value in ({"Content-Length": str(len(body))} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)


def end_to_end(headers):
    return {name: value for name, value in headers.items() if name.lower() not in HOP_BY_HOP}


@pytest.fixture(scope="module")
def behind_a_gateway():
    with HttpStub() as stub, http.server.ThreadingHTTPServer(("127.0.0.1", 0), Gateway) as gateway:
        gateway.upstream, stub.url = stub.url, f"http://127.0.0.1:{gateway.server_port}/mcp"
        with httpx.Client(timeout=60, trust_env=False) as gateway.client:
            threading.Thread(target=gateway.serve_forever, args=(0.01,), daemon=True).start()
            yield stub
            gateway.shutdown()


async def run_over(stub, harness, script, guard):
    """Some clients raise a broken connection's error once more as they close, with or without a guard."""
    async with contextlib.AsyncExitStack() as client:
        tools = await client.enter_async_context(harness.mcp(stub, timeout=60))
        assert await harness(script, tools, guard).run() == "finished"
        with contextlib.suppress(Exception):
            await client.aclose()


@pytest.mark.parametrize("reply", ["status 504", "error -32603 upstream request timed out", "cut", "hang-up"])
async def test_a_reply_that_proves_nothing_is_unknown_and_blocks_the_repeat(harness, guard, behind_a_gateway, reply):
    first, repeat, before = ask("write", text=reply), ask("write", text=reply), len(behind_a_gateway.effects)

    await run_over(behind_a_gateway, harness, Script(first, repeat), guard)

    assert MAY_HAVE_HAPPENED in first.shown and NOT_STARTED in repeat.shown
    assert "retry or continue" not in first.shown
    assert len(behind_a_gateway.effects) == before + 1


async def test_a_protocol_error_that_is_an_answer_stays_failed(harness, guard, behind_a_gateway):
    guarded, alone = (ask("write", text="error -32602 no such order") for _ in range(2))
    await run_over(behind_a_gateway, harness, Script(guarded), guard)
    await run_over(behind_a_gateway, harness, Script(alone), None)
    assert guarded.shown == alone.shown
    assert guard.first("failed")
