"""The commands of the real servers and clients."""

import os
import sys
from pathlib import Path

from tests.mcp.http.running import serving
from tests.support.tools import need

HERE = Path(__file__).parent
SDK_SERVER = [sys.executable, str(HERE / "sdk_server.py")]


def node(program, *options):
    return [need("node/bin/node"), *options, need(f"node/node_modules/.bin/{program}")]


def everything_over_http():
    command = [*node("mcp-server-everything", "-r", str(HERE / "loopback.cjs")), "streamableHttp"]
    return serving(command, env=os.environ | {"GZIP_ALLOWED_DOMAINS": "none.invalid"})


def sdk_server_over_http():
    return serving([*SDK_SERVER, "http"])
