"""Puts the proxy in front of the servers in a host's file, and takes it away.

Nothing is remembered outside the file. The original words are moved, not rewritten, so `unwrap` gives back the same
bytes on any machine, and keeps whatever the user has changed since.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from unhang.mcp.hosts import secret_urls
from unhang.mcp.hosts.entries import HTTP_TYPES, URL_KEYS, Left, check_streamable, headers_key, launch_table, target_of
from unhang.mcp.hosts.files import HostFile, Server
from unhang.mcp.hosts.syntax import quoted
from unhang.mcp.hosts.tree import Edit, Node, Tree
from unhang.mcp.http.endpoint import MOVED_HEADER, host_in, is_loopback

MAX_BUDGET = 300
# Our answer must reach the host before the host's own clock runs out.
MARGIN = 5

_OAUTH_KEYS = {"oauth", "auth", "authProviderType", "oauth_resource", "scopes"}
_HOST_ONLY_KEYS = {"headersHelper", "env_http_headers", "env", "env_vars", "args"}
_CREDENTIAL = re.compile(r"auth|key|token|secret", re.IGNORECASE)
_OAUTH = "the host may sign in to it (OAuth), which it cannot do through a proxy"
# Marks an `args` that we added, which unlike an empty one of the user's has to go again.
_ADDED = "[ "

_Editor = Callable[[Tree, Server], list[Edit]]


@dataclass
class Change:
    file: HostFile
    # For each server that changes: its name, and what the host runs or reaches before and after.
    changed: list[tuple[str, list[str], list[str]]] = field(default_factory=list)
    left: list[tuple[str, str]] = field(default_factory=list)


def wrap(file: HostFile, launcher: str) -> Change:
    def edits(tree: Tree, server: Server) -> list[Edit]:
        seconds = min(MAX_BUDGET, max(server.limit - MARGIN, server.limit * 0.9))
        options = ["proxy", "--name", server.name, "--budget", f"{seconds:g}"]
        return _wrap_entry(tree, server, launcher, [quoted(word) for word in options])

    return _change(file, edits, secret_urls.move_to_env)


def unwrap(file: HostFile) -> Change:
    return _change(file, _unwrap_entry, secret_urls.move_back)


def _check_wrappable(settings: dict[str, Any], url: str, headers_at: str) -> None:
    """Raises `Left` for a URL entry that only the host itself can reach."""
    check_streamable(settings, url)
    headers = settings.get(headers_at, {})
    if not isinstance(headers, dict) or not all(isinstance(value, str) for value in headers.values()):
        raise Left("its headers are not a table of strings")
    if keys := _HOST_ONLY_KEYS & settings.keys():
        raise Left(f"only the host can act on its {min(keys)}")
    names = " ".join([*headers, *settings, *re.findall(r"[?&]([^=&]*)=", url)])
    if _OAUTH_KEYS & settings.keys() or not (_CREDENTIAL.search(names) or is_loopback(host_in(url))):
        raise Left(_OAUTH)
    # Hosts take these, but the proxy would not start.
    if " " in url.strip() or not url.strip().isprintable():
        raise Left("its URL has a space or a control character in it: write a space as %20, and wrap again")
    if not all(value.isascii() and value.strip().isprintable() for value in headers.values()):
        raise Left("one of its headers has a character that is not plain ASCII, which the proxy cannot send")


def _change(file: HostFile, first: _Editor, then: _Editor) -> Change:
    """`then` gets the entries that `first` has changed, parsed anew: in one pass their edits would overlap."""
    edits, left, taken = [], [], []
    for number, server in enumerate(file.servers()):
        try:
            edits += first(file.tree, server)
            taken.append(number)
        except Left as reason:
            left.append((server.name, str(reason)))
    between = file.edited(edits)
    servers = between.servers()
    after = between.edited([edit for number in taken for edit in then(between.tree, servers[number])])
    pairs = zip(file.servers(), after.servers(), strict=True)
    targets = [(old.name, target_of(old), target_of(new)) for old, new in pairs]
    return Change(after, [(name, old, new) for name, old, new in targets if old != new], left)


def _runs_proxy(words: list[str]) -> bool:
    return any(_is_unhang(word) and after == "proxy" for word, after in pairwise(words))


def _is_unhang(word: str) -> bool:
    return bool(re.search(r"(^|[/\\])unhang(\.exe)?$", word, re.IGNORECASE))


def _wrap_entry(tree: Tree, server: Server, launcher: str, options: list[str]) -> list[Edit]:
    if _runs_proxy(target_of(server)):
        raise Left("it is already behind the proxy")
    if not server.name.isprintable():
        raise Left("its name has characters that cannot be printed")
    holder, key = launch_table(server.entry)
    if command := holder.get(key):
        return _wrap_command(tree, command, holder.get("args"), launcher, options)
    for key in URL_KEYS:
        if (url := server.entry.get(key)) and isinstance(url.scalar, str):
            return _wrap_url(tree, server.entry, key, url, launcher, options)
    raise Left("it has no command or URL, so the host itself provides it")


def _wrap_command(tree: Tree, command: Node, args: Node | None, launcher: str, options: list[str]) -> list[Edit]:
    if not isinstance(command.scalar, str) or not command.scalar or (args and args.items is None):
        raise Left("its command is not a string, or its args are not a list")
    if re.match(r"[^\s/\\$]+\s", command.scalar):
        raise Left("its command holds arguments too: move them to args, and wrap again")
    words = ", ".join([*options, '"--"', tree.source(command)])
    moved = tree.prepend(args, words) if args else tree.add_after(command, "args", f"{_ADDED}{words} ]")
    return [tree.replace(command, quoted(launcher)), moved]


def _wrap_url(tree: Tree, entry: Node, key: str, url: Node, launcher: str, options: list[str]) -> list[Edit]:
    _check_wrappable(entry.value(), url.scalar, headers_key(tree))
    edits = [*tree.rename(url, "command"), tree.replace(url, quoted(launcher))]
    words = [*options, '"--url"', tree.source(url)]
    spellings = [key] if key != "url" else []
    if kind := entry.get("type"):
        edits.append(_respell(kind, "stdio"))
        spellings += [kind.scalar] if kind.scalar != "http" else []
    # Header values are secrets: they go through the environment, as other users can read a command line.
    if headers := entry.get(headers_key(tree)):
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
    return [*edits, tree.add_after(url, "args", f"{_ADDED}{', '.join(words)} ]")]


def _respell(string: Node, word: str) -> Edit:
    return Edit(string.start + 1, string.end - 1, word)


def _unwrap_entry(tree: Tree, server: Server) -> list[Edit]:
    holder, key = launch_table(server.entry)
    command, args = holder.get(key), holder.get("args")
    words = target_of(server)
    if not (command and args and args.items and _runs_proxy(words)):
        raise Left("it is not behind the proxy")
    match words:
        case [program, "proxy", "--name", _, "--budget", _, "--", _, *_] if _is_unhang(program):
            return _unwrap_command(tree, command, args, args.items)
        case [program, "proxy", "--name", _, "--budget", _, "--url", _, *rest] if _is_unhang(program):
            if len(rest) % 2 == 0 and set(rest[::2]) <= {"--header", "--was"}:
                return _unwrap_url(tree, holder, command, args, args.items[6], rest[1::2])
    raise Left("its proxy was set up or changed by hand, so take it out by hand")


def _unwrap_command(tree: Tree, command: Node, args: Node, items: list[Node]) -> list[Edit]:
    ours, theirs = items[:7], items[7:]
    restored = tree.replace(command, tree.source(ours[-1]))
    if not theirs and tree.source(args).startswith(_ADDED):
        return [restored, *tree.remove(args)]
    return [restored, *(edit for item in ours for edit in tree.remove_item(item))]


def _unwrap_url(tree: Tree, entry: Node, command: Node, args: Node, url: Node, values: list[str]) -> list[Edit]:
    key, kind = "url", "http"
    edits = [tree.replace(command, tree.source(url)), *tree.remove(args)]
    env, passed = entry.get("env"), entry.get("env_vars")
    variables = dict(env.members or {}) if env else {}
    if url.scalar == secret_urls.STAND_IN and not variables.pop(secret_urls.VARIABLE, None):
        raise Left(f"its env has lost {secret_urls.VARIABLE}: put that back, and unwrap again")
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
        edits += tree.rename(env, headers_key(tree))
    if (node := entry.get("type")) and node.scalar == "stdio":
        edits.append(_respell(node, kind))
    return [*edits, *tree.rename(command, key)]
