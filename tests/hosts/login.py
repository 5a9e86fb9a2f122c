"""An MCP server that wants a login: a small OAuth server that says yes to anyone, in front of the stub."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode

import httpx

from unhang.testing import HttpStub

TOKEN = "dummy-access-token"


@contextmanager
def server_with_login(sandbox):
    """Gives an object with the `url` to use, the `stub` behind it, and a count of `logins`."""
    with HttpStub() as stub, ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.origin = f"http://127.0.0.1:{server.server_port}"
        server.url, server.stub, server.logins = f"{server.origin}/mcp", stub, 0
        sandbox.expose(server.server_port)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        origin, (path, _, query) = self.server.origin, self.path.partition("?")
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if path.startswith("/.well-known/oauth-protected-resource"):
            self.answer(200, {"resource": self.server.url, "authorization_servers": [origin]})
        elif path == "/.well-known/oauth-authorization-server":
            endpoints = {f"{name}_endpoint": f"{origin}/{name}" for name in ("authorization", "token", "registration")}
            supported = {"response_types_supported": ["code"], "code_challenge_methods_supported": ["S256"]}
            self.answer(200, {"issuer": origin, **endpoints, **supported})
        elif path == "/registration":
            self.answer(201, json.loads(body) | {"client_id": "test"})
        elif path == "/authorization":
            asked = dict(parse_qsl(query))
            self.server.logins += 1
            self.answer(302, {}, Location=f"{asked['redirect_uri']}?{urlencode({'code': 1, 'state': asked['state']})}")
        elif path == "/token":
            self.answer(200, {"access_token": TOKEN, "token_type": "Bearer", "expires_in": 3600})
        elif path != "/mcp":
            self.answer(404, {})
        elif self.headers["Authorization"] != f"Bearer {TOKEN}":
            self.answer(401, {}, **{"WWW-Authenticate": "Bearer"})
        else:
            self.pass_on(body)

    do_GET = do_DELETE = do_POST

    def pass_on(self, body):
        headers = {name: value for name, value in self.headers.items() if name.lower() != "host"}
        try:
            options = {"content": body, "headers": headers, "timeout": None, "trust_env": False}
            with httpx.stream(self.command, self.server.stub.url, **options) as reply:
                kept = {name: value for name, value in reply.headers.items() if name.startswith(("content-t", "mcp-"))}
                self.begin(reply.status_code, kept)
                for chunk in reply.iter_bytes():
                    self.wfile.write(chunk)
        except (OSError, httpx.TransportError):
            pass  # The test is over, and a call was still hanging.

    def answer(self, status, content, **headers):
        self.begin(status, {"Content-Type": "application/json", **headers})
        self.wfile.write(json.dumps(content).encode())

    def begin(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass
