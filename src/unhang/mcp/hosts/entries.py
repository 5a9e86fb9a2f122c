"""What a server's entry in a host's file says: the command that is run, or the URL that is reached."""

import re
from itertools import pairwise
from typing import Any

from unhang.mcp.hosts.files import URL_KEYS, Server
from unhang.mcp.hosts.tree import Node

HTTP_TYPES = ("http", "streamable-http", "streamableHttp", "streamable_http")
# What follows the bracket of a list or table that we added. Unlike an empty one of the user's, it has to go again.
OUR_MARK = " "


class Left(Exception):
    """Why a server's entry stays as it is."""


def launch_table(entry: Node) -> tuple[Node, str]:
    """The table that holds the command, and its key there. Older Zed has `command: {path, args, env}`."""
    command = entry.get("command")
    return (command, "path") if command and command.members is not None else (entry, "command")


def target_of(server: Server) -> list[str]:
    """The command line, or else the URL, that an entry names. opencode has all its words in `command`."""
    holder, key = launch_table(server.entry)
    settings = holder.value()
    if key in settings:
        command, args = settings[key], settings.get("args")
        words = command if isinstance(command, list) else [command, *(args if isinstance(args, list) else [])]
        return [str(word) for word in words]
    return [str(settings[key]) for key in URL_KEYS if key in settings][:1]


def is_unhang(word: str) -> bool:
    return bool(re.search(r"(^|[/\\])unhang(\.exe)?$", word, re.IGNORECASE))


def runs_proxy(words: list[str]) -> bool:
    return any(is_unhang(word) and after == "proxy" for word, after in pairwise(words))


def check_runs_here(settings: dict[str, Any]) -> None:
    """Raises `Left` for a command that its host does not start as a plain program on this machine."""
    if settings.get("sandboxEnabled") is True:
        raise Left("it runs in the host's sandbox, from which unhang could neither write its journal nor alert you")
    if settings.get("remote") is True:
        raise Left("the host starts it on another machine")


def check_streamable(settings: dict[str, Any], url: str) -> None:
    other_scheme = re.match(r"(?!https?:)[\w+.-]+:", url.strip(), re.IGNORECASE)
    if settings.get("type", "http") not in (*HTTP_TYPES, "remote") or other_scheme or re.search(r"/sse/?(\?|$)", url):
        raise Left("it does not use Streamable HTTP, which is the only kind of URL that unhang reaches")
