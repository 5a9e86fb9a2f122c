"""What `unhang proxy` costs beside mcp-proxy, FastMCP's proxy and supergateway: time per call, start-up and memory.

Install the peers first, with benchmarks/install-proxy-peers.sh. The server answers at once, the tool is a write and the
SQLite journal is on. mcp-proxy and supergateway have no stdio-to-stdio mode, so for calls each runs as two copies
joined over loopback. Start-up and memory are compared with one mcp-proxy: the copy that starts the server.
The time to the tool list is also compared with that of a server alone, which computes for 0.6 s as it starts.
"""

import contextlib
import http.client
import itertools
import json
import os
import socket
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

ROUNDS, CALLS, WARM_UP, STARTS = 10, 50, 30, 5
SLOW_START = 0.6
PEERS = Path(__file__).resolve().parents[1] / ".tools" / "peers"
MCP_PROXY = str(PEERS / "mcp-proxy/bin/mcp-proxy")
SUPERGATEWAY = str(PEERS / "supergateway/node_modules/.bin/supergateway")
HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "benchmark", "version": "1"}}

SERVER = """
import json, sys, time
while time.process_time() < float(sys.argv[1]):
    pass
for line in sys.stdin:
    request = json.loads(line)
    if "id" not in request:
        continue
    params = request.get("params") or {}
    match request["method"]:
        case "initialize":
            info = {"name": "instant", "version": "1"}
            result = {"protocolVersion": params["protocolVersion"], "capabilities": {"tools": {}}, "serverInfo": info}
            reply = {"result": result}
        case "tools/list":
            reply = {"result": {"tools": [{"name": "write", "inputSchema": {"type": "object"}}]}}
        case "tools/call":
            reply = {"result": {"content": [{"type": "text", "text": params["arguments"]["text"]}]}}
        case _:
            reply = {"error": {"code": -32601, "message": "Method not found"}}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
"""
FASTMCP = """
import sys
from fastmcp.client.transports import StdioTransport
from fastmcp.server import create_proxy
create_proxy(StdioTransport(sys.argv[1], sys.argv[2:])).run(show_banner=False)
"""
# supergateway has no option for the address that it listens on.
LOOPBACK = """
const { Server } = require("net");
const original = Server.prototype.listen;
Server.prototype.listen = function (port, ...more) {
  return original.call(this, { port: Number(port), host: "127.0.0.1" }, more.find((x) => typeof x === "function"));
};
"""


@contextlib.contextmanager
def running(command: list[str], stdout: int = subprocess.PIPE) -> Iterator[subprocess.Popen]:
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=stdout, stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            for member in [*psutil.Process(process.pid).children(recursive=True), process]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    member.kill()


class Host:
    def __init__(self, process: subprocess.Popen) -> None:
        self.process, self.ids = process, itertools.count(1)
        self.ask("initialize", HELLO)
        self.send(method="notifications/initialized")
        assert self.ask("tools/list", {})["tools"]

    def send(self, **fields: object) -> None:
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0", **fields}).encode() + b"\n")
        self.process.stdin.flush()

    def ask(self, method: str, params: dict) -> dict:
        id = next(self.ids)
        self.send(id=id, method=method, params=params)
        while (reply := json.loads(self.process.stdout.readline())).get("id") != id:
            pass
        return reply["result"]

    def time_call(self) -> float:
        text = os.urandom(8).hex()
        start = time.perf_counter()
        result = self.ask("tools/call", {"name": "write", "arguments": {"text": text}})
        elapsed = time.perf_counter() - start
        assert result["content"][0]["text"] == text, result
        return elapsed


def free_port() -> str:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return str(listener.getsockname()[1])


def await_port(port: str) -> None:
    deadline = time.monotonic() + 60
    while True:
        with contextlib.suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", int(port))):
            return
        assert time.monotonic() < deadline, "a peer did not start"
        time.sleep(0.005)


def list_tools_over_http(port: str) -> None:
    headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", int(port), timeout=60)) as connection:
        for message in (
            {"id": 1, "method": "initialize", "params": HELLO},
            {"method": "notifications/initialized"},
            {"id": 2, "method": "tools/list"},
        ):
            connection.request("POST", "/mcp", json.dumps({"jsonrpc": "2.0", **message}), headers)
            response = connection.getresponse()
            headers["Mcp-Session-Id"] = response.getheader("Mcp-Session-Id") or headers["Mcp-Session-Id"]
            body = response.read()
    assert b'"write"' in body, body


def mcp_proxy_back(port: str, server: list[str]) -> list[str]:
    return [MCP_PROXY, "--host", "127.0.0.1", "--port", port, "--", *server]


def time_calls(directory: Path, server: list[str], ours: list[str]) -> dict[str, float]:
    """The median seconds of a call, each way."""
    python_port, node_port = free_port(), free_port()
    (directory / "loopback.cjs").write_text(LOOPBACK)
    node = ["node", "-r", str(directory / "loopback.cjs"), SUPERGATEWAY, "--logLevel", "none"]
    node_back = [*node, "--stdio", " ".join(server), "--outputTransport", "streamableHttp", "--stateful"]
    commands = {
        "direct": server,
        "unhang": ours,
        "mcp-proxy": [MCP_PROXY, "--transport", "streamablehttp", f"http://127.0.0.1:{python_port}/mcp"],
        "FastMCP": [str(PEERS / "fastmcp/bin/python"), "-c", FASTMCP, *server],
        "supergateway": [*node, "--streamableHttp", f"http://127.0.0.1:{node_port}/mcp"],
    }
    with contextlib.ExitStack() as stack:
        stack.enter_context(running(mcp_proxy_back(python_port, server), subprocess.DEVNULL))
        stack.enter_context(running([*node_back, "--port", node_port], subprocess.DEVNULL))
        await_port(python_port)
        await_port(node_port)
        hosts = {name: Host(stack.enter_context(running(command))) for name, command in commands.items()}
        times = {name: [] for name in hosts}
        for count in [WARM_UP, *[CALLS] * ROUNDS]:
            for name, host in hosts.items():
                times[name] += [host.time_call() for _ in range(count)]
    with contextlib.closing(sqlite3.connect(directory / "journal.db")) as journal:
        assert journal.execute("SELECT count(*) FROM calls").fetchone()[0] == len(times["unhang"])
    return {name: statistics.median(values[WARM_UP:]) for name, values in times.items()}


def start_ours(command: list[str]) -> tuple[float, int]:
    """Seconds from launch to the tool list, and resident bytes once calls have been made, with our helper shell's."""
    start = time.perf_counter()
    with running(command) as process:
        host = Host(process)
        elapsed = time.perf_counter() - start
        for _ in range(WARM_UP):
            host.time_call()
        mine = os.environ["UNHANG_JOURNAL"]
        shells = [
            other for other in psutil.process_iter(["cmdline"]) if "unhang-reaper" in (other.info["cmdline"] or ())
        ]
        helpers = [shell.memory_info().rss for shell in shells if _journal_of(shell) == mine]
        return elapsed, psutil.Process(process.pid).memory_info().rss + max(helpers, default=0)


def time_to_list(command: list[str]) -> float:
    start = time.perf_counter()
    with running(command) as process:
        Host(process)
        return time.perf_counter() - start


def _journal_of(process: psutil.Process) -> str | None:
    with contextlib.suppress(psutil.Error):
        return process.environ().get("UNHANG_JOURNAL")


def start_mcp_proxy(server: list[str]) -> tuple[float, int]:
    port = free_port()
    start = time.perf_counter()
    with running(mcp_proxy_back(port, server), subprocess.DEVNULL) as process:
        await_port(port)
        list_tools_over_http(port)
        return time.perf_counter() - start, psutil.Process(process.pid).memory_info().rss


def report(
    calls: dict[str, float],
    listed: list[tuple[float, float]],
    ours: list[tuple[float, int]],
    theirs: list[tuple[float, int]],
) -> None:
    added = {name: seconds - calls["direct"] for name, seconds in calls.items() if name != "direct"}
    print("| way | median call, ms | added, ms |\n|---|---|---|")
    for name, seconds in calls.items():
        print(f"| {name} | {seconds * 1e3:.3f} | {added.get(name, 0) * 1e3:.3f} |")
    best = min(added.keys() - {"unhang"}, key=added.get)
    (our_start, our_memory), (their_start, their_memory) = (
        map(statistics.median, zip(*samples, strict=True)) for samples in (ours, theirs)
    )
    through, alone = map(statistics.median, zip(*listed, strict=True))
    print("\n| measure | unhang | peer | ratio | target |\n|---|---|---|---|---|")
    for measure, us, peer, them, target in (
        ("added to a call, ms", added["unhang"] * 1e3, best, added[best] * 1e3, 0.1),
        ("to a slow server's tool list, s", through, "the server alone", alone, 1.15),
        ("start-up, s", our_start, "mcp-proxy", their_start, 0.25),
        ("resident memory, MiB", our_memory / 2**20, "mcp-proxy", their_memory / 2**20, 0.6),
    ):
        print(f"| {measure} | {us:.3g} | {them:.3g} ({peer}) | {us / them:.2f} | at most {target} |")


def main() -> None:
    if not PEERS.exists():
        sys.exit("The peers are not installed. Run benchmarks/install-proxy-peers.sh first.")
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        (directory / "unhang.toml").touch()
        (directory / "server.py").write_text(SERVER)
        os.environ.pop("NOTIFLY_URL", None)
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # The peers' bytecode is compiled too.
        os.environ.update(
            UNHANG_CONFIG=str(directory / "unhang.toml"),
            UNHANG_JOURNAL=str(directory / "journal.db"),
            FASTMCP_CHECK_FOR_UPDATES="off",
            OTEL_SDK_DISABLED="true",
        )
        server = [sys.executable, "-S", str(directory / "server.py"), "0"]
        ours = [str(Path(sys.executable).with_name("unhang")), "proxy", "--", *server]
        calls = time_calls(directory, server, ours)
        starts = [(start_ours(ours), start_mcp_proxy(server)) for _ in range(STARTS)]
        listed = [tuple(time_to_list([*way[:-1], str(SLOW_START)]) for way in (ours, server)) for _ in range(STARTS)]
    report(calls, listed, *zip(*starts, strict=True))


if __name__ == "__main__":
    main()
