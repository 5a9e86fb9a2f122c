"""Adds `unhang hook` to a host's hooks, and takes it out. Three hosts share one shape:

{"hooks": {"EVENT": [{"hooks": [{"type": "command", "command": "...", "timeout": 10}]}]}}
"""

import json
import re
import shlex
import sys
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import PureWindowsPath

from unhang.mcp.hosts.files import HostFile
from unhang.mcp.hosts.tree import Edit, Node
from unhang.mcp.hosts.wrapping import Change

NAME = "hooks"
HOW_TO_TRUST = "Codex skips hooks that you have not trusted: start codex, type /hooks, and trust each of unhang's"

_LABEL = "The table of hooks"
_OURS = re.compile(r"(?:& )?(?P<program>(?:.*[/\\])?unhang(?:\.exe)?['\"]?) hook (?P<host>[\w-]+)", re.IGNORECASE)


@dataclass(frozen=True)
class Hook:
    """One of ours, as it stands in a file."""

    event: str
    program: str
    host: str
    # The numbers of its group among the event's, and of itself in the group.
    place: tuple[int, int]
    # From the root down: the table of events, the event's list, the group, the group's list, and the hook itself.
    nodes: tuple[Node, ...]


def our_hooks(file: HostFile) -> Iterator[Hook]:
    root = file.tree.root
    events = root.get(NAME) or Node()
    for event, groups in (events.members or {}).items():
        for group_number, group in enumerate(groups.items or ()):
            hooks = group.get(NAME) or Node()
            for number, hook in enumerate(hooks.items or ()):
                if ours := _OURS.match(str(hook.scalar_at("command"))):
                    program = ours["program"].strip("'\"").replace("'\"'\"'", "'")
                    nodes = (root, events, groups, group, hooks, hook)
                    yield Hook(event, program, ours["host"], (group_number, number), nodes)


def add_hooks(file: HostFile, launcher: str, host: str, events: Collection[str], timeout: float) -> Change:
    """Ours go last, as Codex knows the hooks that a user has trusted by their places."""
    present = {hook.event for hook in our_hooks(file)}
    missing = [event for event in events if event not in present]
    if not missing:
        return Change(file, left=[(_LABEL, "unhang is in it already")])
    if not _has_usual_shape(file.tree.root, missing):
        return Change(file, left=[(_LABEL, "it does not have the shape that unhang knows, a list for each event")])
    group = {NAME: [{"type": "command", "command": f"{_for_shell(launcher, host)} hook {host}", "timeout": timeout}]}
    if file.tree.root.get(NAME):
        for event in missing:
            table = file.tree.root.get(NAME)
            assert table
            groups = table.get(event)
            file = file.edited([file.tree.append(groups, group) if groups else file.tree.append(table, [group], event)])
    elif file.tree.root.has_braces:
        file = file.edited([file.tree.append(file.tree.root, {event: [group] for event in missing}, NAME)])
    else:  # There is nothing in it, or only comments.
        whole = json.dumps({NAME: {event: [group] for event in missing}}, indent=2, ensure_ascii=False)
        file = file.edited([Edit(0, 0, f"{whole}\n")])
    return Change(file, [(_named(missing), [], [launcher, "hook", host])])


def remove_hooks(file: HostFile) -> Change:
    found = list(our_hooks(file))
    # One at a time, and the last first, because two neighbours share a comma.
    for _ in found:
        *_, last = our_hooks(file)
        ours = _outermost_that_we_added(last.nodes)
        if ours is file.tree.root:
            rest = file.edited([Edit(ours.start, ours.end + file.tree.text.startswith("\n", ours.end))])
            file = rest if rest.tree.text.strip() else HostFile.parse(file.path, b"")
        else:
            file = file.edited(file.tree.remove(ours))
    events = [hook.event for hook in found]
    return Change(file, [(_named(events), [hook.program, "hook", hook.host], []) for hook in found[:1]])


def _has_usual_shape(root: Node, events: Collection[str]) -> bool:
    table = root.get(NAME) or Node(members={})
    lists = filter(None, map(table.get, events))
    return root.members is not None and table.members is not None and all(each.items is not None for each in lists)


def _outermost_that_we_added(nodes: tuple[Node, ...]) -> Node:
    """What holds only our hook goes with it, unless the user had it there empty: then ours touches its bracket."""
    *parents, ours = nodes
    for parent in reversed(parents):
        is_group = parent is nodes[3]  # Its other keys, such as a matcher, are only about our hook.
        was_empty = ours.pair_start == parent.start + 1 and parent is not nodes[4]
        if not is_group and (len(parent.children) > 1 or was_empty):
            break
        ours = parent
    return ours


def _for_shell(launcher: str, host: str) -> str:
    if sys.platform != "win32":
        return shlex.quote(launcher)
    # The hook may be run by Git's bash, cmd or PowerShell. Each takes a bare path with forward slashes.
    path = PureWindowsPath(launcher).as_posix()
    if re.fullmatch(r"[\w:/.-]+", path):
        return path
    return f'& "{path}"' if host == "gemini-cli" else f'"{path}"'


def _named(events: Collection[str]) -> str:
    return f"{NAME} for {', '.join(events)}"
