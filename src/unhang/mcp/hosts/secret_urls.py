"""Keeps a URL that may hold a secret off the proxy's command line, which other users can read."""

import re

from unhang.mcp.hosts.entries import URL_KEYS, headers_key
from unhang.mcp.hosts.files import Server
from unhang.mcp.hosts.syntax import quoted
from unhang.mcp.hosts.tree import Edit, Tree

VARIABLE = "UNHANG_URL"
STAND_IN = f"env:{VARIABLE}"
# A query, a password, or a placeholder, which the host would fill in on the command line.
_MAY_HOLD_SECRET = re.compile(r"[?@$]")


def move_to_env(tree: Tree, server: Server) -> list[Edit]:
    """For an entry that has just been wrapped, so that its args begin `proxy --name N --budget B`."""
    args, env = server.entry.get("args"), server.entry.get("env")
    if not (args and args.items and args.items[5].scalar == "--url"):
        return []
    url = args.items[6]
    if not _MAY_HOLD_SECRET.search(url.scalar):
        return []
    pair = tree.pair_like(args, VARIABLE, tree.source(url))
    if env is None:
        # The space marks an `env` that we added, which unlike the user's empty table of headers has to go again.
        added = tree.add_after(args, "env", f"{{ {pair} }}")
    elif env.members:
        added = tree.add_after([*env.members.values()][-1], VARIABLE, tree.source(url))
    else:
        added = tree.add_to_empty(env, pair)
    return [tree.replace(url, quoted(STAND_IN)), added]


def move_back(tree: Tree, server: Server) -> list[Edit]:
    """For an entry that has just been unwrapped, so that its `env` is its table of headers again."""
    url = next(filter(None, map(server.entry.get, URL_KEYS)), None)
    headers = server.entry.get(headers_key(tree))
    if not (url and url.scalar == STAND_IN and headers and (kept := headers.get(VARIABLE))):
        return []
    is_ours = headers.has_braces and len(headers.value()) == 1 and kept.pair_start > headers.start + 1
    return [tree.replace(url, tree.source(kept)), *tree.remove(headers if is_ours else kept)]
