"""Opens the official client of whichever SDK is installed. These tests run under both."""

import contextlib
import sys
from datetime import timedelta
from importlib.metadata import version
from types import SimpleNamespace

import mcp
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

from tests.support.cli import python

SDK = int(version("mcp").partition(".")[0])
# A ClientSession shakes hands. The Client of 2.x speaks the stateless revision where the server does.
KINDS = ["session"] if SDK == 1 else ["session", "client"]


def seconds(length):
    return timedelta(seconds=length) if SDK == 1 else length


def script(source):
    """A server written with the SDK, where `app` is the server and `Context` its context."""
    header = (
        "from mcp.server.fastmcp import Context, FastMCP as Server"
        if SDK == 1
        else "from mcp.server.mcpserver import Context, MCPServer as Server"
    )
    body = python(source)[-1]
    return SimpleNamespace(command=sys.executable, args=["-c", f"{header}\napp = Server('test')\n{body}\napp.run()"])


@contextlib.asynccontextmanager
async def connect(server, kind="session", **options):
    """`server` has a `url`, or a `command` and `args`."""
    address = getattr(server, "url", None) or mcp.StdioServerParameters(command=server.command, args=server.args)
    if kind == "client":
        async with mcp.Client(address, **options) as client:
            yield client
        return
    transport = streamable_http_client(address) if isinstance(address, str) else stdio_client(address)
    async with transport as streams, mcp.ClientSession(*streams[:2], **options) as session:
        await session.initialize()
        yield session


def wire(result):
    return result.model_dump(by_alias=True, mode="json", exclude_none=True)


def text(result):
    return "\n".join(block.text for block in result.content)


def outcome(result):
    return result.meta["unhang/outcome"]


def verdict(result):
    return outcome(result)["status"], outcome(result)["reason"]
