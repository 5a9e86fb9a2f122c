"""A real `unhang proxy` process, with the test playing both the host and the server."""

import contextlib
import itertools
import json
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support.cli import UNHANG, python
from tests.support.waiting import eventually
from unhang.journal import Query, open_journal

PATIENCE = 30
# The probe goes out when a quarter of the budget is left, and a test must answer it in that time.
TIME_FOR_A_PROBE = 4
TOOLS = [
    {"name": "send", "inputSchema": {"type": "object"}},
    {"name": "look", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}},
    {"name": "put", "inputSchema": {"type": "object"}, "annotations": {"idempotentHint": True}},
]


def with_limit(module, name, value):
    """The command line, with one constant of the proxy lowered."""
    return python(f"import unhang.cli, unhang.mcp.{module} as m; m.{name}; m.{name} = {value}; unhang.cli.main()")


def modern(capabilities=None):
    return {
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": capabilities or {},
    }


def text(words, **more):
    return {"content": [{"type": "text", "text": words}], **more}


def words(reply):
    return " ".join(block["text"] for block in reply["result"]["content"])


def outcome(reply):
    return reply["result"]["_meta"]["unhang/outcome"]


def verdict(reply):
    return outcome(reply)["status"], outcome(reply)["reason"]


class Peer:
    """One end of a stdio connection. It reads only when asked to."""

    def __init__(self, reading, writing):
        self.reading, self.writing = reading, writing
        self._buffer = bytearray()
        self.ids = itertools.count(1)

    def write(self, data):
        view = memoryview(data)
        while view:
            view = view[os.write(self.writing, view) :]

    def send(self, **fields):
        self.write(json.dumps({"jsonrpc": "2.0", **fields}).encode() + b"\n")

    def ask(self, method, params=None, **fields):
        fields = {"id": next(self.ids), "method": method, "params": params or {}, **fields}
        self.send(**fields)
        return fields["id"]

    def reply(self, request, result):
        self.send(id=request["id"], result=result)

    def line(self):
        searched = 0
        while (end := self._buffer.find(b"\n", searched)) < 0:
            searched = len(self._buffer)
            assert select.select([self.reading], [], [], PATIENCE)[0], f"nothing came in {PATIENCE} s"
            chunk = os.read(self.reading, 1 << 20)
            if not chunk:
                raise EOFError
            self._buffer += chunk
        line = bytes(self._buffer[:end])
        del self._buffer[: end + 1]
        return line

    def read(self):
        return json.loads(self.line())


class Server(Peer):
    def __init__(self, pid, pipes):
        super().__init__(pipes[0], pipes[1])
        self.pid, self.stderr, self._pipes = pid, pipes[2], pipes

    def expect(self, method):
        """The next message, but for the proxy's probes, which are answered."""
        while (message := self.read()).get("method") != method:
            assert message.get("method") in ("ping", "tools/list", "server/discover"), message
            self.reply(message, {"tools": TOOLS} if message["method"] == "tools/list" else {})
        return message

    def greet(self):
        initialize = self.expect("initialize")
        self.reply(initialize, {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}})
        self.expect("notifications/initialized")
        return initialize

    def progress(self, call, done):
        token = call["params"]["_meta"]["progressToken"]
        self.send(method="notifications/progress", params={"progressToken": token, "progress": done})

    def crash(self):
        with contextlib.suppress(ProcessLookupError):
            os.kill(self.pid, signal.SIGKILL)
        self.close()

    def close(self):
        while self._pipes:
            os.close(self._pipes.pop())


class Stage:
    def __init__(self, directory):
        self._directory = directory
        self._cleanup = contextlib.ExitStack()
        # Not in `directory`: the path of a socket must be short.
        self._address = f"{self._cleanup.enter_context(tempfile.TemporaryDirectory())}/s"
        self._socket = self._cleanup.enter_context(socket.create_server(self._address, family=socket.AF_UNIX))
        self._socket.settimeout(PATIENCE)
        self.journal = directory / "journal.db"
        self.command = [sys.executable, "-S", str(Path(__file__).with_name("puppet.py")), self._address]

    def launch(self, *options, config="", env=None, command=None, program=UNHANG, **popen):
        """Starts the proxy alone."""
        (self._directory / "unhang.toml").write_text(config)
        self.process = subprocess.Popen(
            [*program, "proxy", *map(str, options), "--", *(command or self.command)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={
                **os.environ,
                "UNHANG_CONFIG": str(self._directory / "unhang.toml"),
                "UNHANG_JOURNAL": str(self.journal),
                **(env or {}),
            },
            **popen,
        )
        self._cleanup.enter_context(self.process)
        self._cleanup.callback(self.process.terminate)
        self.host = Peer(self.process.stdout.fileno(), self.process.stdin.fileno())
        return self.host

    def accept(self):
        """The next server that the proxy starts."""
        with self._socket.accept()[0] as connection:
            pid, pipes, _, _ = socket.recv_fds(connection, 100, 3)
        self.server = Server(int(pid), pipes)
        self._cleanup.callback(self.server.close)
        return self.server

    def start(self, *options, capabilities=None, listed=True, tools=TOOLS, name="test", **settings):
        """A session past its handshake."""
        host, server = self.launch(*options, **settings), self.accept()
        host.ask(
            "initialize",
            {"protocolVersion": "2025-11-25", "capabilities": capabilities or {}, "clientInfo": {"name": name}},
        )
        host.send(method="notifications/initialized")
        server.greet()
        host.read()
        if listed:
            host.ask("tools/list")
            server.reply(server.expect("tools/list"), {"tools": tools})
            self.listed = host.read()["result"]["tools"]
        return host, server

    def call(self, tool="send", arguments=None, **params):
        return self.host.ask("tools/call", {"name": tool, "arguments": arguments or {"to": "ann"}, **params})

    def hang(self, tool="send", arguments=None, **params):
        """Makes a call that the server leaves open. Returns it as the server got it, and the host's reply."""
        self.call(tool, arguments, **params)
        call = self.server.expect("tools/call")
        return call, self.host.read()

    def miss(self, result, tool="send", arguments=None, **params):
        """Makes a call that the host gives up, and that the server then answers all the same."""
        id = self.call(tool, arguments, **params)
        call = self.server.expect("tools/call")
        self.host.send(method="notifications/cancelled", params={"requestId": id})
        self.server.expect("notifications/cancelled")
        self.server.reply(call, result)
        eventually(lambda: self.records()[-1].late)

    def assert_quiet(self):
        """Neither side has anything on its way: the next thing that each one gets is a marker sent after it."""
        id = self.host.ask("test/marker")
        self.server.reply(self.server.expect("test/marker"), {})
        assert self.host.read() == {"jsonrpc": "2.0", "id": id, "result": {}}

    def records(self):
        with contextlib.closing(open_journal(str(self.journal))) as journal, journal.reading() as store:
            return store.calls(Query())[::-1]

    def settled(self, check):
        """The first call's record, once it passes `check`."""
        return eventually(lambda: next(filter(check, self.records()[:1]), None))

    def close(self):
        self._cleanup.close()


def keep_reporting(server, call, seconds):
    end = time.monotonic() + seconds
    done = 0
    while time.monotonic() < end:
        server.progress(call, done := done + 1)
        time.sleep(0.05)
    return done
