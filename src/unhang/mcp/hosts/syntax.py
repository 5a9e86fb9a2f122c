"""Parses JSON (with comments and trailing commas) and TOML into trees that know their positions.

No library keeps positions for both, and `unwrap` must give back the very bytes that it found.
"""

import json
import re
import tomllib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

from unhang.config.files import MOST_KEY_PARTS, find_long_key
from unhang.mcp.hosts.tree import MAX_DEPTH, Node, Tree, Unparsable


def parse_json(text: str) -> Tree:
    parser = _Json(text)
    root = Node(members={}) if parser.at_end() else parser.value(0)
    if not parser.at_end():
        raise parser.problem("there is more text after the closing bracket")
    return Tree(text, root)


def parse_toml(text: str) -> Tree:
    if (at := find_long_key(text)) is not None:  # tomllib would take gigabytes over it.
        raise Unparsable(f"a key has more than {MOST_KEY_PARTS} parts", text, at)
    # tomllib judges the text, so the parser below only has to find its way through a valid one.
    try:
        tomllib.loads(text.removeprefix("\ufeff"))
    except tomllib.TOMLDecodeError as error:
        problem, _, place = str(error).rpartition(" (at ")
        line = int(found[0]) if (found := re.search(r"\d+", place)) else text.count("\n") + 1
        raise Unparsable(problem, "\n" * line, line - 1) from None
    except (RecursionError, ValueError):
        raise Unparsable("a value is too long or nested too deeply", text, 0) from None
    return Tree(text, _Toml(text).document())


def quoted(word: str) -> str:
    """A string literal that JSON and TOML read alike."""
    return json.dumps(word, ensure_ascii=False).replace("\x7f", "\\u007f")


class _Parser(ABC):
    """Arrays and braces, which the two languages share."""

    FILLER: re.Pattern[str]
    SCALAR: re.Pattern[str]
    KEY: re.Pattern[str]

    def __init__(self, text: str) -> None:
        self.text = text
        self.at = int(text.startswith("\ufeff"))

    @abstractmethod
    def decode(self, source: str) -> Any: ...

    @abstractmethod
    def pair(self, table: Node, depth: int) -> Node: ...

    def value(self, depth: int) -> Node:
        if depth > MAX_DEPTH:
            raise self.problem(f"it is nested more than {MAX_DEPTH} deep")
        node = Node(start=self.skip())
        if self.take("["):
            node.items = self.sequence("]", (self.value(depth + 1) for _ in self.until("]")))
        elif self.take("{"):
            node.members = {}
            self.sequence("}", (self.pair(node, depth + 1) for _ in self.until("}")))
        else:
            node.scalar = self.decode(self.token(self.SCALAR, "a value"))
        node.end = self.at
        return node

    def until(self, closer: str) -> Iterator[None]:
        while not self.take(closer):
            yield

    def sequence(self, closer: str, nodes: Iterator[Node]) -> list[Node]:
        seen: list[Node] = []
        for node in nodes:
            node.comma_before = seen[-1].comma_after if seen else None
            seen.append(node)
            if self.take(","):
                node.comma_after = self.at - 1
            elif not self.text.startswith(closer, self.at):
                raise self.problem(f'a comma or "{closer}" is missing')
        return seen

    def skip(self) -> int:
        if filler := self.FILLER.match(self.text, self.at):
            self.at = filler.end()
        return self.at

    def at_end(self) -> bool:
        return self.skip() == len(self.text)

    def take(self, mark: str) -> bool:
        found = self.text.startswith(mark, self.skip())
        self.at += found * len(mark)
        return found

    def token(self, pattern: re.Pattern[str], expected: str) -> str:
        found = pattern.match(self.text, self.skip())
        if not found:
            raise self.problem(f"{expected} is expected here")
        self.at = found.end()
        return found[0]

    def problem(self, problem: str) -> Unparsable:
        return Unparsable(problem, self.text, self.at)


# A repeated group is made atomic, not possessive: before Python 3.11.5, `(?:…)*+` can stop in the wrong place.
_STRING = r'"(?>(?:[^"\\\n]++|\\.)*)"'


class _Json(_Parser):
    FILLER = re.compile(r"(?>(?:[ \t\r\n]++|//[^\r\n]*+|/\*.*?\*/)+)", re.DOTALL)
    SCALAR = re.compile(rf"{_STRING}|true|false|null|-?[0-9][0-9.eE+-]*+")
    KEY = re.compile(_STRING)

    def decode(self, source: str) -> Any:
        try:
            return json.loads(source)
        except ValueError:
            hint = "a string has a tab or a single backslash (write two)"
            raise self.problem(hint if source.startswith('"') else "a number is malformed") from None

    def pair(self, table: Node, depth: int) -> Node:
        assert table.members is not None
        start = self.skip()
        key = self.decode(self.token(self.KEY, "a name in double quotes"))
        end = self.at
        if not self.take(":"):
            raise self.problem("a colon is missing")
        node = table.members[key] = self.value(depth)
        node.pair_start, node.keys = start, [(start, end)]
        return node


class _Toml(_Parser):
    FILLER = re.compile(r"(?>(?:[ \t\r\n]++|#[^\r\n]*+)+)")
    SCALAR = re.compile(
        r'"""(?>(?:[^"\\]++|\\.|"{1,2}+(?!"))*)"{3,5}'
        r"|'''(?>(?:[^']++|'{1,2}+(?!'))*)'{3,5}"
        rf"|{_STRING}|'[^']*+'"
        r"|[\w:.+-]++(?: [0-9][\w:.+-]*+)?",  # a date may have a space before its time
        re.DOTALL,
    )
    KEY = re.compile(rf"{_STRING}|'[^']*+'|[\w-]++")

    def decode(self, source: str) -> Any:
        return tomllib.loads(f"x = {source}")["x"]

    def document(self) -> Node:
        root = table = Node(members={})
        while not self.at_end():
            if self.take("[["):
                self.descend(root)
                self.take("]]")
                table = Node(members={})  # no host keeps its servers in an array of tables
            elif self.take("["):
                table = self.descend(root)
                table.members = table.members or {}
                self.take("]")
            else:
                self.pair(table, 0).inline = False
        return root

    def pair(self, table: Node, depth: int) -> Node:
        start = self.skip()
        node = self.descend(table)
        self.take("=")
        vars(node).update(vars(self.value(depth)), keys=node.keys, pair_start=start)
        return node

    def descend(self, node: Node) -> Node:
        """Follows a dotted key, making the tables on the way."""
        while True:
            start = self.skip()
            key = self.token(self.KEY, "a name")
            node.members = node.members or {}
            node = node.members.setdefault(self.decode(key) if key[0] in "\"'" else key, Node())
            node.keys.append((start, self.at))
            if not self.take("."):
                return node
