"""The servers of the table. Each has a `port` and a `count()` of the writes that it has done.

Each turns down a write that is marked as bad, in its protocol's ordinary way. The databases and the queue are the real
programs. HTTP, SMTP, SSH and gRPC are served from this process.
"""

import asyncio
import contextlib
import json
import os
import socket
import socketserver
import subprocess
import tempfile
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler
from pathlib import Path

from tests.support import postgres
from tests.support.tools import need
from tests.support.waiting import eventually

TABLE = "CREATE TABLE payments (amount integer CHECK (amount > 0))"


class Server:
    writes = 0

    def __init__(self):
        self.exits = contextlib.ExitStack()
        self.port = postgres.free_port()

    def count(self):
        return self.writes

    def launch(self, command):
        tools = Path(need("servers/installed")).parent
        directory = self.exits.enter_context(tempfile.TemporaryDirectory(prefix="unhang-server-"))
        program, *arguments = command.format(port=self.port, tools=tools, directory=directory).split()
        environment = {"LD_LIBRARY_PATH": str(tools / "libraries")} if program.startswith("usr") else {}
        with Path(directory, ".log").open("w") as log:
            process = subprocess.Popen([tools / program, *arguments], env=environment, stdout=log, stderr=log)
        self.exits.callback(process.wait)
        self.exits.callback(process.kill)

        def listens():
            assert process.poll() is None, Path(log.name).read_text()
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
                return True

        eventually(listens, 90)

    def serve(self, handler):
        listener = self.exits.enter_context(socketserver.ThreadingTCPServer(("127.0.0.1", self.port), handler))
        listener.daemon_threads, listener.owner, listener.handle_error = True, self, lambda *_: None
        threading.Thread(target=listener.serve_forever, args=(0.05,), daemon=True).start()
        self.exits.callback(listener.shutdown)


class Http(Server):
    def __init__(self):
        super().__init__()
        self.serve(_HttpHandler)


class _HttpHandler(BaseHTTPRequestHandler):
    """One reply that every SDK takes for a success."""

    protocol_version, wbufsize = "HTTP/1.1", -1

    def do_POST(self):
        request = self.path.encode() + self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if b"bad-write" in request:
            status, body = 400, {"ok": False, "error": {"type": "invalid_request_error", "message": "no such account"}}
        else:
            self.server.owner.writes += 1
            status, body = 201 if self.command == "PUT" else 200, {"ok": True, "id": "1", "name": "good-write"}
        content = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.send_header("X-Elastic-Product", "Elasticsearch")
        self.end_headers()
        self.wfile.write(content)

    do_PUT = do_POST

    def log_message(self, *_):
        pass


class Smtp(Server):
    def __init__(self):
        super().__init__()
        self.serve(_SmtpHandler)


class _SmtpHandler(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"220 ready\r\n")
        for line in self.rfile:
            if line.upper().startswith(b"DATA"):
                self.wfile.write(b"354 go on\r\n")
                next(line for line in self.rfile if line == b".\r\n")
                self.server.owner.writes += 1
            if line.upper().startswith(b"QUIT"):
                self.wfile.write(b"221 bye\r\n")
                return
            self.wfile.write(b"550 no such mailbox\r\n" if b"bad-write" in line else b"250 done\r\n")


class Ssh(Server):
    def __init__(self):
        import asyncssh

        class AnyPassword(asyncssh.SSHServer):
            def password_auth_supported(self):
                return True

            def validate_password(self, username, password):
                return True

        def run(process):
            is_good = "bad-write" not in process.command
            self.writes += is_good
            process.exit(0 if is_good else 1)

        async def listen():
            key = asyncssh.generate_private_key("ssh-ed25519")
            options = {"server_factory": AnyPassword, "process_factory": run, "server_host_keys": [key], "config": None}
            return await asyncssh.listen("127.0.0.1", self.port, **options)

        super().__init__()
        loop = asyncio.new_event_loop()
        threading.Thread(target=loop.run_forever, daemon=True).start()
        self.exits.callback(loop.call_soon_threadsafe, asyncio.run_coroutine_threadsafe(listen(), loop).result().close)


class Grpc(Server):
    def __init__(self):
        import grpc

        def pay(request, context):
            if request == b"bad-write":
                context.abort(grpc.StatusCode.INVALID_ARGUMENT, "no such account")
            self.writes += 1
            return b"paid"

        super().__init__()
        handlers = [grpc.method_handlers_generic_handler("Bank", {"Pay": grpc.unary_unary_rpc_method_handler(pay)})]
        server = grpc.server(ThreadPoolExecutor(2), handlers)
        server.add_insecure_port(f"127.0.0.1:{self.port}")
        server.start()
        self.exits.callback(server.stop, 0)


class Postgres(Server):
    def __init__(self):
        import psycopg

        super().__init__()
        server = self.exits.enter_context(postgres.Postgres(fsync="off"))
        self.port = server.port
        self._own = self.exits.enter_context(psycopg.connect(server.url(), autocommit=True))
        self._own.execute(TABLE)

    def count(self):
        return self._own.execute("SELECT count(*) FROM payments").fetchone()[0]


class MariaDb(Server):
    def __init__(self):
        import pymysql

        super().__init__()
        self.launch(
            "usr/sbin/mariadbd --no-defaults --datadir={directory} --socket={directory}/socket --port={port}"
            " --bind-address=127.0.0.1 --skip-grant-tables --skip-name-resolve --innodb-log-file-size=4M"
            " --lc-messages-dir={tools}/usr/share/mysql" + (" --user=root" if os.geteuid() == 0 else "")
        )
        self._lock = threading.Lock()
        self._own = pymysql.connect(host="127.0.0.1", port=self.port, user="test", autocommit=True).cursor()
        for statement in ("CREATE DATABASE bank", "USE bank", TABLE):
            self._own.execute(statement)

    def count(self):
        with self._lock:
            self._own.execute("SELECT count(*) FROM payments")
            return self._own.fetchone()[0]


class Redis(Server):
    def __init__(self):
        import redis

        super().__init__()
        self.launch("usr/bin/redis-server --bind 127.0.0.1 --port {port} --dir {directory}")
        self._own = redis.Redis("127.0.0.1", self.port)
        self._own.set("bad-write", "no number")

    def count(self):
        return int(self._own.get("good-write") or 0)


class Memcached(Server):
    def __init__(self):
        from pymemcache.client.base import PooledClient

        super().__init__()
        self.launch("usr/bin/memcached --listen=127.0.0.1 --port={port} --user=nobody")
        self._own = PooledClient(("127.0.0.1", self.port))
        self._own.set_many({"good-write": 0, "bad-write": "no number"}, noreply=False)

    def count(self):
        return int(self._own.get("good-write"))


class MongoDb(Server):
    def __init__(self):
        import pymongo

        super().__init__()
        self.launch("mongodb/bin/mongod --bind_ip 127.0.0.1 --port {port} --dbpath {directory} --nounixsocket")
        self._own = self.exits.enter_context(pymongo.MongoClient("127.0.0.1", self.port)).bank.payments
        self._own.insert_one({"_id": "bad-write"})

    def count(self):
        return self._own.count_documents({})


class Nats(Server):
    def __init__(self):
        import nats

        async def add_stream():
            async with await nats.connect(f"nats://127.0.0.1:{self.port}") as connection:
                await connection.jetstream().add_stream(name="payments", subjects=["good-write"])

        super().__init__()
        self._monitor = postgres.free_port()
        self.launch("usr/sbin/nats-server -js -a 127.0.0.1 -p {port} -sd {directory}" + f" -m {self._monitor}")
        asyncio.run(add_stream())

    def count(self):
        with urllib.request.urlopen(f"http://127.0.0.1:{self._monitor}/jsz") as reply:
            return json.load(reply)["messages"]
