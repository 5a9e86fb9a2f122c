"""The `unhang` program, as it is installed."""

import json
import subprocess
import sys
from pathlib import Path

from programs import FAMILY, HOSTILE, PERCENTS, PYTHON, UNHANG, assert_all_end, eventually, processes_in_file, unhang

from unhang.mcp.stub.ledger import Ledger

SERVER = """
import json, os, sys
from unhang.cli import main
json.dump(sys.argv[1:], open("arguments.json", "w"))
print(os.getpid(), file=open("pids", "a"), flush=True)
sys.argv[1:] = ["stub", "--ledger", "ledger"]
main()
"""


class Host:
    def __init__(self, command):
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.last_id = 0
        client = {"name": "check", "version": "1"}
        self.request("initialize", protocolVersion="2025-11-25", capabilities={}, clientInfo=client)
        self.send(method="notifications/initialized")

    def send(self, **message):
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        self.process.stdin.flush()

    def request(self, method, **params):
        self.last_id += 1
        self.send(id=self.last_id, method=method, params=params)
        return next(each for each in map(json.loads, self.process.stdout) if each.get("id") == self.last_id)["result"]

    def call(self, name, text):
        return self.request("tools/call", name=name, arguments={"text": text})


def test_the_demo_names_the_cause():
    for _ in range(3):  # A starved machine may take too few samples in the demo's one second. A wrong verdict is final.
        done = unhang("demo")
        assert done.returncode == 0, done.stdout + done.stderr
        verdict = " ".join(done.stdout.split()).partition(" verdict ")[2]
        if not verdict.startswith("cause not known"):
            break
    assert verdict.startswith("blocked on socket 127.0.0.1"), done.stdout
    assert "platform" not in done.stdout


def test_run_passes_on_arguments_bytes_and_the_code():
    words = HOSTILE + PERCENTS
    source = "import json, sys; print(json.dumps(sys.argv[1:])); print(input()[::-1], file=sys.stderr); sys.exit(7)"
    done = unhang("run", "--budget", 120, "--", *PYTHON, source, *words, input="olleh\n")
    assert (json.loads(done.stdout), done.stderr, done.returncode) == (words, "hello\n", 7)


def test_run_holds_back_a_repeat_but_not_another_file_on_stdin():
    crash = "import os, sys; os._exit(-0x3FFFFFFB) if sys.platform == 'win32' else os.kill(os.getpid(), 9)"
    codes = []
    for text in ("one", "one", "two"):
        Path("input").write_text(text)
        with open("input") as file:
            codes.append(unhang("run", "--budget", 120, "--", *PYTHON, crash, stdin=file).returncode)
    assert codes == [124, 125, 124]


def test_a_tree_dies_with_a_killed_program():
    source = "import os, unhang; print(os.getpid(), file=open('pids', 'w'), flush=True); "
    source += f"unhang.Guard().shell({[*PYTHON, FAMILY]}, budget=600)"
    with subprocess.Popen([sys.executable, "-c", source]):
        program, *tree = processes_in_file(3)
        program.kill()
    assert_all_end(tree)


def test_a_wrapped_npx_server_gets_its_arguments_writes_once_and_is_unwrapped(npx):
    Path("server.py").write_text(SERVER)
    Path("unhang.toml").write_text("[tools.silent]\nbudget = 2")
    entry = {"command": "npx", "args": ["server.py", *HOSTILE]}
    original = json.dumps({"mcpServers": {"stub": entry}}, indent=2).replace("\n", "\r\n").encode()
    Path("host.json").write_bytes(original)
    done = unhang("wrap", "host.json", "--yes")
    assert done.returncode == 0, done.stderr
    wrapped = json.loads(Path("host.json").read_bytes())["mcpServers"]["stub"]
    assert Path(wrapped["command"]).samefile(UNHANG)

    proxy, *rest = wrapped["args"]
    host = Host([wrapped["command"], proxy, "--config", "unhang.toml", *rest])
    with host.process:
        assert json.loads(Path("arguments.json").read_text()) == HOSTILE
        assert not Path("injected").exists()
        assert host.call("echo", "café\n€")["content"][0]["text"] == "café\n€"
        statuses = [host.call("silent", "pay")["_meta"]["unhang/outcome"]["status"] for _ in range(2)]
        assert statuses in (["unknown", "unknown"], ["unknown", "refused"])  # It joins the first, or is refused.
        host.call("echo", "so the server has read all that was sent")
        assert len(eventually(lambda: Ledger("ledger").effects)) == 1
        server = processes_in_file(1)
    assert_all_end(server)

    assert unhang("unwrap", "host.json", "--yes").returncode == 0
    assert Path("host.json").read_bytes() == original


def test_a_hook_holds_back_the_repeat_of_a_post_that_got_no_answer():
    def hook(name, call_id, **fields):
        event = {"session_id": "one", "cwd": str(Path.cwd()), "hook_event_name": name, "tool_use_id": call_id}
        call = {"tool_name": "Bash", "tool_input": {"command": "curl -m 5 -d café https://bank.example/pay"}}
        done = unhang("hook", "claude-code", input=json.dumps(event | call | fields, ensure_ascii=False))
        assert (done.returncode, done.stderr) == (0, "")
        return json.loads(done.stdout or "{}").get("hookSpecificOutput", {}).get("permissionDecision")

    assert hook("PreToolUse", "1") is None
    hook("PostToolUseFailure", "1", error="Exit code 28\n")
    assert hook("PreToolUse", "2") in ("ask", "deny")
    hook("SessionEnd", None)
