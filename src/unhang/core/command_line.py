"""Reads a shell line into the commands that it runs. A word in a pattern or a here-document is no command."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from tree_sitter import Node

LONGEST_LINE = 100_000
MOST_PIPES = 1000  # The parser's time grows with the square of a pipeline's length.
MOST_WRAPPERS = 20
MOST_NESTED = 4  # Of `sh -c` in `sh -c`.

_WRITE_VERBS = """add annotate apply approve cancel close comment confirm copy cp create delete deploy destroy dispatch
    drain edit import insert install invoke label launch load merge migrate modify move mv patch post promote publish
    push put reboot redeploy refund remove reopen replace rerun restart restore resume review rm rollback run scale send
    set start stop submit sync terminate transfer trigger undo uninstall up update upgrade upload write"""
WRITE_VERBS = frozenset(_WRITE_VERBS.split())  # Subcommands that change something.

# Programs that run another: their options that take a value, and how many words of their own follow the options.
_WRAPPERS = {
    "sudo": ("-u -g -h -p -C -D -R -T -U --user --group", 0),
    "doas": ("-u -C", 0),
    "env": ("-u -C --unset --chdir", 0),
    "timeout": ("-k -s --kill-after --signal", 1),
    "gtimeout": ("-k -s --kill-after --signal", 1),
    "nice": ("-n --adjustment", 0),
    "ionice": ("-c -n", 0),
    "stdbuf": ("-i -o -e", 0),
    "time": ("-f -o", 0),
    "exec": ("-a", 0),
    "xargs": ("-I -n -P -L -d -E -s -a", 0),
    "sshpass": ("-p -f -d", 0),
    "npx": ("-p --package", 0),
    **dict.fromkeys(("nohup", "setsid", "command", "builtin", "caffeinate", "unbuffer", "bunx", "uvx"), ("", 0)),
}
_SHELLS = frozenset({"sh", "bash", "zsh", "dash", "ksh", "ash"})
_ASSIGNMENT = r"[A-Za-z_]\w*="


class Command(NamedTuple):
    words: tuple[str, ...]  # Unquoted, and without its wrappers. Variables and substitutions are left as written.
    wrappers: tuple[str, ...] = ()  # Such as ("sudo", "timeout").
    variables: tuple[str, ...] = ()  # NAME=value, as set in front of it.
    stdin: str = ""  # A here-document, a here-string or "<file".
    is_piped: bool = False  # It reads what the command before it writes.
    ends_line: bool = True  # Its exit code can be the line's.
    in_background: bool = False  # The shell does not wait for it.

    @property
    def program(self) -> str:
        return _program(self.words[0]) if self.words else ""


def commands_in(line: str | Sequence[str]) -> list[Command]:
    """In the order in which they are written, substitutions first. Nothing for a line past the limits."""
    if isinstance(line, str):
        return list(_parse(line, Command(()), 0))
    return list(_unwrap(Command(tuple(line)), 0))


def _parse(line: str, outer: Command, depth: int) -> Iterator[Command]:
    if len(line) > LONGEST_LINE or line.count("|") > MOST_PIPES:
        return
    import tree_sitter
    import tree_sitter_bash

    parser = tree_sitter.Parser(tree_sitter.Language(tree_sitter_bash.language()))
    with suppress(RecursionError):
        for command in _walk(parser.parse(line.encode(errors="replace")).root_node, outer._replace(words=())):
            yield from _unwrap(command, depth)


def _walk(node: "Node", around: Command) -> Iterator[Command]:
    """`around` holds what the commands in `node` inherit from the line around it."""
    if node.type in ("command_substitution", "process_substitution"):
        around = Command((), ends_line=around.ends_line)  # `reply=$(curl …)` exits as curl does.
    if node.type == "redirected_statement":
        yield from _redirected(node, around)
    elif node.type in ("command", "declaration_command"):
        for child in node.children:
            yield from _walk(child, around._replace(ends_line=False))
        yield _simple(node, around)
    else:
        yield from _sequence(node.children, around)


def _sequence(nodes: list["Node"], around: Command) -> Iterator[Command]:
    nodes = [node for node in nodes if node.type != "comment"]
    last = max((index for index, node in enumerate(nodes) if node.is_named), default=0)
    kinds = ["", *(node.type for node in nodes), ""]
    for index, node in enumerate(nodes):
        before, after = kinds[index], kinds[index + 2]
        inner = around._replace(
            ends_line=around.ends_line and after != "&" and (index == last or after == "&&"),
            in_background=around.in_background or after == "&",
        )
        if node.child_count:
            yield from _walk(node, inner._replace(is_piped=True, stdin="") if before in ("|", "|&") else inner)


def _redirected(node: "Node", around: Command) -> Iterator[Command]:
    """The grammar hangs a redirection on the whole list before it, and what follows `<<EOF` on the here-document."""
    redirects = [child for child in node.children if child.type.endswith("_redirect")]
    parts = [part for redirect in redirects for part in redirect.children]
    goes_on = [part for part in parts if part.type in ("pipeline", "&&", "||")]
    body = node.child_by_field_name("body")
    inner = around._replace(ends_line=around.ends_line and all(part.type == "&&" for part in goes_on))
    commands = list(_walk(body, inner)) if body else []
    if commands:
        commands[-1] = _with_redirects(commands[-1], redirects)
    yield from commands
    for part in parts:
        yield from _walk(part, around)


def _simple(node: "Node", around: Command) -> Command:
    words, variables = [], list(around.variables)
    for child in node.children:
        if child.type == "variable_assignment" and node.type == "command":
            variables.append(_word(child))
        elif not child.type.endswith("_redirect"):
            words.append(_word(child))
    command = around._replace(words=tuple(words), variables=tuple(variables))
    return _with_redirects(command, [child for child in node.children if child.type.endswith("_redirect")])


def _with_redirects(command: Command, redirects: list["Node"]) -> Command:
    words, stdin = list(command.words), command.stdin
    for redirect in redirects:
        targets = redirect.children_by_field_name("destination")
        words += map(_word, [*targets[1:], *redirect.children_by_field_name("argument")])  # `git >log push`
        if redirect.type == "heredoc_redirect":
            stdin = "".join(_text(child) for child in redirect.children if child.type == "heredoc_body")
        elif redirect.type == "herestring_redirect":
            stdin = _word(redirect.children[-1])
        elif targets and redirect.children[0].type == "<":
            stdin = f"<{_word(targets[0])}"
    return command._replace(words=tuple(words), stdin=stdin)


def _text(node: "Node") -> str:
    return (node.text or b"").decode(errors="replace")


def _word(node: "Node") -> str:
    text = _text(node)
    if node.type in ("concatenation", "command_name", "variable_assignment"):
        return "".join(map(_word, node.children))
    if node.type == "raw_string":
        return text[1:-1]
    if node.type == "string":
        return re.sub(r'\\(?:\n|([$`"\\]))', r"\1", text[1:-1])
    return re.sub(r"\\(?:\n|(.))", r"\1", text) if node.type == "word" else text


def _program(word: str) -> str:
    return re.sub(r"(?is)^.*[/\\]|\.(?:exe|cmd)$|(?<=\w)@[\w.^~-]+$", "", word[-300:])


def _unwrap(command: Command, depth: int) -> Iterator[Command]:
    while command.program in _WRAPPERS and len(command.wrappers) < MOST_WRAPPERS and (inner := _wrapped_by(command)):
        command = inner
    script = _script(command) if depth < MOST_NESTED else None
    if script is not None:
        yield from _parse(script, command._replace(stdin="") if script is command.stdin else command, depth + 1)
    elif command.words:
        yield command


def _wrapped_by(wrapper: Command) -> Command | None:
    if wrapper.program == "command" and wrapper.words[1:2] in (("-v",), ("-V",)):
        return None
    with_value, own_words = _WRAPPERS[wrapper.program]
    words, at, variables = wrapper.words, 1, list(wrapper.variables)
    while at < len(words) and (words[at].startswith("-") or re.match(_ASSIGNMENT, words[at])):
        variables += [] if words[at].startswith("-") else [words[at]]
        at += 2 if words[at] in with_value.split() else 1
    if not (rest := words[at + own_words :]):
        return None
    return wrapper._replace(words=rest, wrappers=(*wrapper.wrappers, wrapper.program), variables=tuple(variables))


def _script(command: Command) -> str | None:
    """What a shell is given to run."""
    arguments = command.words[1:]
    if command.program == "eval":
        return " ".join(arguments)
    if command.program not in _SHELLS:
        return None
    for option, value in pairwise(arguments):
        if re.fullmatch(r"-[a-zA-Z]*c[a-zA-Z]*", option):
            return value
    reads_stdin = command.stdin and not command.stdin.startswith("<") and all(a.startswith("-") for a in arguments)
    return command.stdin if reads_stdin else None
