"""Puts the proxy in front of the servers in a host's file, and takes it away.

Nothing is remembered outside the file. The original words are moved, not rewritten, so `unwrap` gives back the same
bytes on any machine, and keeps whatever the user has changed since.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from unhang.mcp.hosts import urls
from unhang.mcp.hosts.entries import OUR_MARK, Left, check_runs_here, is_unhang, launch_table, runs_proxy, target_of
from unhang.mcp.hosts.files import URL_KEYS, HostFile, Server
from unhang.mcp.hosts.limits import budget_options
from unhang.mcp.hosts.syntax import quoted
from unhang.mcp.hosts.tree import Edit, Node, Tree

_BY_HAND = "its proxy was set up or changed by hand, so take it out by hand"

_Editor = Callable[[Tree, Server], list[Edit]]


@dataclass
class Change:
    file: HostFile
    # For each thing that changes: its name, and what the host runs or reaches before and after.
    changed: list[tuple[str, list[str], list[str]]] = field(default_factory=list)
    # The name of each thing that does not, and why.
    left: list[tuple[str, str]] = field(default_factory=list)
    # What the user should know before saying yes.
    advice: list[str] = field(default_factory=list)

    def then(self, edit: Callable[[HostFile], "Change"]) -> "Change":
        later = edit(self.file)
        return Change(later.file, self.changed + later.changed, self.left + later.left, self.advice + later.advice)


def wrap(file: HostFile, launcher: str) -> Change:
    def edits(tree: Tree, server: Server) -> list[Edit]:
        _check_unwrapped(target_of(server), launcher)
        options = ["proxy", "--name", server.name, *budget_options(file, server), "--similar"]
        return _wrap_entry(tree, server, quoted(launcher), [quoted(word) for word in options])

    return _change(file, edits, urls.move_url_to_env)


def unwrap(file: HostFile) -> Change:
    return _change(file, _unwrap_entry, urls.move_url_back)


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


def _check_unwrapped(words: list[str], launcher: str) -> None:
    if not runs_proxy(words):
        return
    if is_unhang(words[0]) and words[0] not in (launcher, "unhang"):
        raise Left("it is already behind the proxy of another copy of unhang: for this copy, unwrap and wrap again")
    raise Left("it is already behind the proxy")


def _wrap_entry(tree: Tree, server: Server, launcher: str, options: list[str]) -> list[Edit]:
    if not server.name.isprintable():
        raise Left("its name has characters that cannot be printed")
    check_runs_here(server.entry.value())
    holder, key = launch_table(server.entry)
    if command := holder.get(key):
        return _wrap_command(tree, command, holder.get("args"), launcher, ", ".join([*options, '"--"']))
    for key in URL_KEYS:
        if isinstance(server.entry.scalar_at(key), str):
            return urls.wrap_url(tree, server, key, launcher, options)
    raise Left("it has no command or URL, so the host itself provides it")


def _wrap_command(tree: Tree, command: Node, args: Node | None, launcher: str, options: str) -> list[Edit]:
    if command.items and not args:
        return [tree.prepend(command, f"{launcher}, {options}")]
    if not isinstance(command.scalar, str) or not command.scalar or (args and args.items is None):
        raise Left("its command is not a string, or its args are not a list")
    if re.match(r"[^\s/\\$]+\s", command.scalar):
        raise Left("its command holds arguments too: move them to args, and wrap again")
    words = f"{options}, {tree.source(command)}"
    moved = tree.prepend(args, words) if args else tree.add_after(command, "args", f"[{OUR_MARK}{words} ]")
    return [tree.replace(command, launcher), moved]


def _unwrap_entry(tree: Tree, server: Server) -> list[Edit]:
    holder, key = launch_table(server.entry)
    command, args, words = holder.get(key), holder.get("args"), target_of(server)
    if not (command and runs_proxy(words)):
        raise Left("it is not behind the proxy")
    at = _end_of_our_options(words)
    match words[at:]:
        case ["--", _, *_] if command.items:
            return _remove_items(tree, command.items[: at + 1])
        case ["--", _, *_] if args and args.items:
            restored = tree.replace(command, tree.source(args.items[at]))
            if len(args.items) == at + 1 and tree.source(args).startswith(f"[{OUR_MARK}"):
                return [restored, *tree.remove(args)]
            return [restored, *_remove_items(tree, args.items[: at + 1])]
        case ["--url", _, *rest] if args and args.items and not command.items:
            if len(rest) % 2 == 0 and set(rest[::2]) <= {"--header", "--was"}:
                return urls.unwrap_url(tree, server, command, args, args.items[at], rest[1::2])
    raise Left(_BY_HAND)


def _end_of_our_options(words: list[str]) -> int:
    """Earlier versions wrote only the name and the budget."""
    match words:
        case [program, "proxy", "--name", _, "--budget", _, *rest] if is_unhang(program):
            rest = rest[2:] if rest[:1] == ["--max-budget"] else rest
            rest = rest[1:] if rest[:1] == ["--similar"] else rest
            return len(words) - len(rest)
    raise Left(_BY_HAND)


def _remove_items(tree: Tree, items: list[Node]) -> list[Edit]:
    return [edit for item in items for edit in tree.remove_item(item)]
