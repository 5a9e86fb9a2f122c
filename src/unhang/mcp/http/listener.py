"""`unhang proxy --listen`: serves Streamable HTTP until it is told to stop."""

import os
from importlib.util import find_spec

from unhang.core.problems import UnhangError, missing_extra
from unhang.mcp.http import serving
from unhang.mcp.http.endpoint import is_loopback
from unhang.mcp.proxy.session import OpenSession

TOKEN_VARIABLE = "UNHANG_TOKEN"


def serve(address: str, open_session: OpenSession) -> None:
    """Blocks until SIGINT or SIGTERM, and closes every session before it returns."""
    host, port = serving.parse_address(address)
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if not token and not is_loopback(host):
        raise UnhangError(
            f"Anyone who can reach {host} could use the server's tools. "
            f"Set {TOKEN_VARIABLE} to a long random secret, which hosts then send as a bearer token."
        )
    if not (find_spec("starlette") and find_spec("uvicorn")):
        raise missing_extra("--listen", "web")
    from unhang.mcp.http.app import App

    app = App(open_session, token, is_loopback(host))
    serving.run(app, host, port, app.while_serving)
