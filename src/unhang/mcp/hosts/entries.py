"""What a server's entry in a host's file says: the command that is run, or the URL that is reached."""

import re
from typing import Any

from unhang.mcp.hosts.files import Server
from unhang.mcp.hosts.tree import Node, Tree

URL_KEYS = ("url", "httpUrl", "serverUrl")
HTTP_TYPES = ("http", "streamable-http", "streamableHttp", "streamable_http")


class Left(Exception):
    """Why a server's entry stays as it is."""


def launch_table(entry: Node) -> tuple[Node, str]:
    """The table that holds the command, and its key there. Older Zed has `command: {path, args, env}`."""
    command = entry.get("command")
    return (command, "path") if command and command.members is not None else (entry, "command")


def target_of(server: Server) -> list[str]:
    """The command line, or else the URL, that an entry names."""
    holder, key = launch_table(server.entry)
    settings = holder.value()
    if key in settings:
        args = settings.get("args")
        return [str(word) for word in [settings[key], *(args if isinstance(args, list) else [])]]
    return [str(settings[key]) for key in URL_KEYS if key in settings][:1]


def check_streamable(settings: dict[str, Any], url: str) -> None:
    if settings.get("type", "http") not in HTTP_TYPES or re.search(r"/sse/?(\?|$)", url):
        raise Left("it does not use Streamable HTTP, which is the only kind of URL that unhang reaches")


def headers_key(tree: Tree) -> str:
    return "http_headers" if tree.root.get("mcp_servers") else "headers"
