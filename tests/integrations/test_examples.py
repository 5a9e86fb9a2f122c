"""The programs in examples/, as far as they run offline."""

import http.server
import importlib
import json
import os
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.integrations.harness.base import LATE, MAY_HAVE_HAPPENED, Script, ask
from tests.support.tools import ROOT, need
from unhang.testing import StdioStub

pytestmark = pytest.mark.timeout(300)

CREWAI_OFFLINE = {"CREWAI_TESTING": "true", "CREWAI_TRACING_ENABLED": "false", "CREWAI_DISABLE_VERSION_CHECK": "true"}


def output_of(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=180, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_strands_4403_hangs_alone_with_a_stack_and_comes_back_with_the_one_line():
    def sections(python):
        parts = re.split(
            r"^== (.*): (HANGS|comes back)$", output_of(python, ROOT / "examples/strands_4403.py"), flags=re.M
        )
        return {title: (verdict, text) for title, verdict, text in zip(*[iter(parts[1:])] * 3, strict=True)}

    with ThreadPoolExecutor() as pool:
        reported, latest = pool.map(sections, [need("mcp1/bin/python"), sys.executable])

    for verdict, text in (reported["HTTP, alone"], reported["stdio, alone"], latest["stdio, alone"]):
        assert verdict == "HANGS" and "in call_tool" in text
    assert "may have been" not in latest["HTTP, alone"][1]
    for found in (reported, latest):
        for transport in ("HTTP", "stdio"):
            verdict, text = found[f"{transport}, with unhang"]
            assert verdict == "comes back" and MAY_HAVE_HAPPENED in text


@pytest.mark.parametrize("recipe", ["crewai", "claude_agent"])
def test_the_decorator_and_proxy_recipes_do_each_write_once(recipe, tmp_path):
    environment = os.environ | CREWAI_OFFLINE | {"PYTHONPATH": str(ROOT), "HOME": str(tmp_path)}
    driver = ROOT / f"tests/integrations/recipes/drive_{recipe}.py"
    with StdioStub() as stub:
        output = output_of(need("recipes/bin/python"), driver, stub.command, *stub.args, cwd=tmp_path, env=environment)
        assert len(stub.effects) == 1

    report = json.loads(output.splitlines()[-1])
    mail, mail_again, payment, payment_again = report["shown"]
    assert MAY_HAVE_HAPPENED in mail and LATE in mail_again and report["sent"] == ["ann"]
    assert MAY_HAVE_HAPPENED in payment and "been carried out" in payment_again


def as_openai(script, messages):
    results = {message["tool_call_id"]: message["content"] for message in messages if message["role"] == "tool"}
    calls = [
        {"id": one.id, "type": "function", "function": {"name": one.tool, "arguments": json.dumps(one.arguments)}}
        for one in script.reply(results, None)
    ]
    return {"choices": [{"message": {"role": "assistant", "content": "finished", "tool_calls": calls}}]}


def as_anthropic(script, messages):
    blocks = [block for message in messages[2::2] for block in message["content"]]
    asks = script.reply({block["tool_use_id"]: block["content"] for block in blocks}, None)
    calls = [{"type": "tool_use", "id": one.id, "name": one.tool, "input": one.arguments} for one in asks]
    return {"role": "assistant", "content": calls or [{"type": "text", "text": "finished"}]}


@pytest.fixture
def model_api():
    """Serves a scripted model on loopback."""
    with http.server.HTTPServer(("127.0.0.1", 0), ModelApi) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


class ModelApi(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        reply = as_anthropic if self.path.endswith("/messages") else as_openai
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply(self.server.script, request["messages"])).encode())


@pytest.mark.parametrize(("name", "client"), [("openai_loop", "OpenAI"), ("anthropic_loop", "Anthropic")])
def test_a_hand_written_loop_gets_the_late_result(name, client, model_api, mailer, monkeypatch):
    for variable in [variable for variable in os.environ if variable.startswith(("OPENAI_", "ANTHROPIC_"))]:
        monkeypatch.delenv(variable)
    example = importlib.import_module(f"examples.{name}")
    monkeypatch.setattr(example, "deliver", lambda to, text: mailer.tool()(to))
    first, repeat = (ask("send_mail", to="ann", text="hi") for _ in range(2))
    model_api.script = Script(first, mailer.release, repeat)

    with getattr(example, client)(base_url=f"http://127.0.0.1:{model_api.server_port}", api_key="none") as sdk:
        assert example.run(sdk, "scripted", "go") == "finished"

    assert MAY_HAVE_HAPPENED in first.shown
    assert LATE in repeat.shown and mailer.sent == ["ann"]
