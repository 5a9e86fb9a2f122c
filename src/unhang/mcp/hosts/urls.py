"""Turns an entry with a URL into one that starts the proxy, and back.

Other users can read a command line, so whatever may be a secret goes through the entry's `env`.
"""

import re

from unhang.mcp.hosts import catalog
from unhang.mcp.hosts.entries import HTTP_TYPES, OUR_MARK, Left, check_streamable, target_of
from unhang.mcp.hosts.files import URL_KEYS, Server
from unhang.mcp.hosts.syntax import quoted
from unhang.mcp.hosts.tree import Edit, Node, Tree
from unhang.mcp.http.endpoint import MOVED_HEADER, host_in, is_loopback

_VARIABLE = "UNHANG_URL"
_STAND_IN = f"env:{_VARIABLE}"
# A query, a password, or a placeholder, which the host would fill in on the command line.
_MAY_HOLD_SECRET = re.compile(r"[?@$]")
_OAUTH_KEYS = {"oauth", "auth", "authProviderType", "oauth_resource", "scopes"}
_HOST_ONLY_KEYS = {"headersHelper", "env_http_headers", "env", "env_vars", "args"}
_CREDENTIAL = re.compile(r"auth|key|token|secret", re.IGNORECASE)
_BRIDGE = 'To guard it, start it as `npx -y mcp-remote URL`: see "A server that needs a login" in docs/mcp-hosts.md'


def wrap_url(tree: Tree, server: Server, key: str, launcher: str, options: list[str]) -> list[Edit]:
    """`key` is that of the URL. `launcher` and `options` are quoted."""
    entry, url = server.entry, server.entry.get(key)
    assert url
    _check_wrappable(server, key, url.scalar)
    edits = [*tree.rename(url, "command"), tree.replace(url, launcher)]
    words = [*options, '"--url"', tree.source(url)]
    spellings = [key] if key != "url" else []
    if kind := entry.get("type"):
        edits.append(_respell(kind, "stdio"))
        spellings += [kind.scalar] if kind.scalar != "http" else []
    if headers := entry.get(_headers_key(server)):
        edits += tree.rename(headers, "env")
        for number, (name, value) in enumerate((headers.members or {}).items(), 1):
            if not re.fullmatch(r"[\w-]+", name):
                raise Left("one of its headers has an unusual name")
            edits += tree.rename(value, f"{MOVED_HEADER}{number}")
            words += ['"--header"', quoted(f"{name}: env:{MOVED_HEADER}{number}")]
    if (token := entry.get("bearer_token_env_var")) and isinstance(token.scalar, str):
        edits += [*tree.rename(token, "env_vars"), tree.replace(token, f"[{tree.source(token)}]")]
        words += ['"--header"', quoted(f"Authorization: Bearer env:{token.scalar}")]
    for spelling in spellings:
        words += ['"--was"', quoted(spelling)]
    return [*edits, tree.add_after(url, "args", f"[{OUR_MARK}{', '.join(words)} ]")]


def unwrap_url(tree: Tree, server: Server, command: Node, args: Node, url: Node, values: list[str]) -> list[Edit]:
    """`values` are those of `--header` and `--was`."""
    key, kind = "url", "http"
    edits = [tree.replace(command, tree.source(url)), *tree.remove(args)]
    env, passed = server.entry.get("env"), server.entry.get("env_vars")
    variables = dict(env.members or {}) if env else {}
    if url.scalar == _STAND_IN and not variables.pop(_VARIABLE, None):
        raise Left(f"its env has lost {_VARIABLE}: put that back, and unwrap again")
    for value in values:
        name, _, variable = value.partition(": env:")
        if value in URL_KEYS:
            key = value
        elif value in HTTP_TYPES:
            kind = value
        elif variable in variables and re.fullmatch(r"[\w-]+", name):
            edits += tree.rename(variables.pop(variable), name)
        elif passed and passed.items and passed.value() == [value.removeprefix("Authorization: Bearer env:")]:
            edits += [*tree.rename(passed, "bearer_token_env_var"), tree.replace(passed, tree.source(passed.items[0]))]
        else:
            raise Left("its headers were changed by hand, so take the proxy out by hand")
    if variables:  # They would be sent to the server as headers.
        raise Left("its env was added to by hand: take that out, and unwrap again")
    if env:
        edits += tree.rename(env, _headers_key(server))
    if (node := server.entry.get("type")) and node.scalar == "stdio":
        edits.append(_respell(node, kind))
    return [*edits, *tree.rename(command, key)]


def move_url_to_env(tree: Tree, server: Server) -> list[Edit]:
    """For any entry that has just been wrapped."""
    args, env, words = server.entry.get("args"), server.entry.get("env"), target_of(server)
    at = next(at for at in range(4, len(words)) if words[at] in ("--", "--url"))  # The name may be either.
    if words[at] == "--" or not _MAY_HOLD_SECRET.search(words[at + 1]):
        return []
    assert args and args.items
    url = args.items[at]
    pair = tree.pair_like(args, _VARIABLE, tree.source(url))
    if env is None:
        added = tree.add_after(args, "env", f"{{{OUR_MARK}{pair} }}")
    elif env.members:
        added = tree.add_after(env.children[-1], _VARIABLE, tree.source(url))
    else:
        added = tree.add_to_empty(env, pair)
    return [tree.replace(url, quoted(_STAND_IN)), added]


def move_url_back(tree: Tree, server: Server) -> list[Edit]:
    """For any entry that has just been unwrapped, so that its `env` is its table of headers again."""
    url = next(filter(None, map(server.entry.get, URL_KEYS)), None)
    headers = server.entry.get(_headers_key(server))
    if not (url and url.scalar == _STAND_IN and headers and (kept := headers.get(_VARIABLE))):
        return []
    is_ours = headers.has_braces and len(headers.children) == 1 and kept.pair_start > headers.start + 1
    return [tree.replace(url, tree.source(kept)), *tree.remove(headers if is_ours else kept)]


def _check_wrappable(server: Server, key: str, url: str) -> None:
    """Raises `Left` for an entry that only the host itself can reach."""
    settings = server.entry.value()
    check_streamable(settings, url)
    headers = settings.get(_headers_key(server), {})
    if not isinstance(headers, dict) or not all(isinstance(value, str) for value in headers.values()):
        raise Left("its headers are not a table of strings")
    if keys := _HOST_ONLY_KEYS & settings.keys():
        raise Left(f"only the host can act on its {min(keys)}")
    names = " ".join([*headers, *settings, *re.findall(r"[?&]([^=&]*)=", url)])
    if _OAUTH_KEYS & settings.keys() or not (_CREDENTIAL.search(names) or is_loopback(host_in(url))):
        raise Left(f"the host may sign in to it (OAuth), which it cannot do through a proxy. {_BRIDGE}")
    if server.host is catalog.OPENCODE or settings.get("type") == "remote":
        raise Left(f"opencode may reach it by the older SSE, which the proxy cannot. {_BRIDGE}")
    if server.host is catalog.GEMINI and key == "url" and "type" not in settings:
        raise Left('Gemini CLI may reach it by the older SSE: if it does not, add "type": "http", and wrap again')
    # Hosts take these, but the proxy would not start.
    if " " in url.strip() or not url.strip().isprintable():
        raise Left("its URL has a space or a control character in it: write a space as %20, and wrap again")
    if not all(value.isascii() and value.strip().isprintable() for value in headers.values()):
        raise Left("one of its headers has a character that is not plain ASCII, which the proxy cannot send")


def _headers_key(server: Server) -> str:
    return "http_headers" if server.host is catalog.CODEX else "headers"


def _respell(string: Node, word: str) -> Edit:
    return Edit(string.start + 1, string.end - 1, word)
