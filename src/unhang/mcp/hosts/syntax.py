"""Parses JSON (with comments and trailing commas) and TOML into trees that know their positions.

No library keeps positions for both, and `unwrap` must give back the very bytes that it found.
"""

import json
import re
import tomllib
from abc import ABC, abstractmethod
from typing import Any

from unhang.config import files
from unhang.core.problems import ConfigError
from unhang.mcp.hosts.tree import Node, Tree

MAX_DEPTH = 100
# Each takes some 300 bytes, however short it is in the file.
MAX_VALUES = 250_000


def parse_json(text: str) -> Tree:
    parser = _Json(text)
    root = Node(members={}) if parser.at_end() else parser.value(Node(), 0)
    if not parser.at_end():
        raise parser.problem("there is more text after the closing bracket")
    return Tree(text, root)


def parse_toml(text: str) -> Tree:
    files.parse_toml(text)  # tomllib judges the text, so our parser only has to find its way through a valid one.
    return Tree(text, _Toml(text).document())


def quoted(word: str) -> str:
    """A string literal that JSON and TOML read alike."""
    return json.dumps(word, ensure_ascii=False).replace("\x7f", "\\u007f")


class _Parser(ABC):
    """Arrays and braces, which the two languages share."""

    FILLER: re.Pattern[str]

    def __init__(self, text: str) -> None:
        self.text = text
        self.at = self.values = 0

    @abstractmethod
    def scalar(self) -> Any: ...

    @abstractmethod
    def pair(self, table: Node, depth: int) -> Node: ...

    def value(self, node: Node, depth: int) -> Node:
        """Reads the next value into `node`."""
        self.values += 1
        if depth > MAX_DEPTH or self.values > MAX_VALUES:
            raise self.problem(f"it is nested more than {MAX_DEPTH} deep, or has more than {MAX_VALUES:,} values")
        node.start = self.skip()
        if self.take("["):
            node.items = self.sequence(node, "]", depth + 1)
        elif self.take("{"):
            node.members = {}
            self.sequence(node, "}", depth + 1)
        else:
            node.scalar = self.scalar()
        node.end = self.at
        return node

    def sequence(self, parent: Node, closer: str, depth: int) -> list[Node]:
        seen: list[Node] = []
        while not self.take(closer):
            node = self.value(Node(pair_start=self.at), depth) if closer == "]" else self.pair(parent, depth)
            node.comma_before = seen[-1].comma_after if seen else None
            seen.append(node)
            if self.take(","):
                node.comma_after = self.at - 1
            elif not self.text.startswith(closer, self.at):
                raise self.problem(f'a comma or "{closer}" is missing')
        return seen

    def skip(self) -> int:
        while filler := self.FILLER.match(self.text, self.at):
            self.at = filler.end()
        return self.at

    def at_end(self) -> bool:
        return self.skip() == len(self.text)

    def take(self, mark: str) -> bool:
        found = self.text.startswith(mark, self.skip())
        self.at += found * len(mark)
        return found

    def problem(self, problem: str) -> ConfigError:
        line = self.text.count("\n", 0, self.at) + 1
        return ConfigError(f"cannot be read at line {line}: {problem}. Correct that, and try again.")


class _Json(_Parser):
    # The count is bounded because `re` keeps some memory for each turn of a group.
    FILLER = re.compile(r"(?:[ \t\r\n]++|//[^\r\n]*+|/\*.*?\*/){1,1000}", re.DOTALL)
    DECODER = json.JSONDecoder()

    def scalar(self) -> Any:
        try:
            value, self.at = self.DECODER.raw_decode(self.text, self.at)
        except ValueError:
            bad_string = "a string is not closed, or has a tab or a single backslash (write two)"
            raise self.problem(bad_string if self.take('"') else "a value is expected here") from None
        return value

    def pair(self, table: Node, depth: int) -> Node:
        assert table.members is not None
        start = self.skip()
        if not self.text.startswith('"', start):
            raise self.problem("a name in double quotes is expected here")
        key = self.scalar()
        node = table.members[key] = Node(pair_start=start, keys=[(start, self.at)])
        if not self.take(":"):
            raise self.problem("a colon is missing")
        return self.value(node, depth)


class _Toml(_Parser):
    FILLER = re.compile(r"[ \t\r\n]++|#[^\r\n]*+")
    # A repeated group is made atomic, not possessive: before Python 3.11.5, `(?:…)*+` can stop in the wrong place.
    STRING = r""""(?>(?:[^"\\\n]++|\\.)*)"|'[^']*+'"""
    SCALAR = re.compile(
        r'"""(?>(?:[^"\\]++|\\.|"{1,2}+(?!"))*)"{3,5}'
        r"|'''(?>(?:[^']++|'{1,2}+(?!'))*)'{3,5}"
        rf"|{STRING}|[\w:.+-]++(?: [0-9][\w:.+-]*+)?",  # A date may have a space before its time.
        re.DOTALL,
    )
    KEY = re.compile(rf"{STRING}|[\w-]++")

    def token(self, pattern: re.Pattern[str]) -> str:
        found = pattern.match(self.text, self.at)
        assert found
        self.at = found.end()
        return found[0]

    def scalar(self) -> Any:
        return tomllib.loads(f"x = {self.token(self.SCALAR)}")["x"]

    def document(self) -> Node:
        root = table = Node(members={})
        while not self.at_end():
            if self.take("[["):
                self.descend(root)
                self.take("]]")
                table = Node(members={})  # No host keeps its servers in an array of tables.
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
        node.pair_start = start
        self.take("=")
        return self.value(node, depth)

    def descend(self, node: Node) -> Node:
        """Follows a dotted key, making the tables on the way."""
        while True:
            start = self.skip()
            (key,) = tomllib.loads(f"{self.token(self.KEY)} = 0")
            node.members = node.members or {}
            node = node.members.setdefault(key, Node())
            node.keys.append((start, self.at))
            if not self.take("."):
                return node
