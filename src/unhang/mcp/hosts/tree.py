"""A parsed JSON or TOML text that remembers where each part stands, so that it can be edited in place."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

_BLANKS = " \t\r\n"


class Edit(NamedTuple):
    start: int
    end: int
    text: str = ""


@dataclass(slots=True)
class Node:
    start: int = 0
    end: int = 0
    scalar: Any = None
    items: list["Node"] | None = None
    members: dict[str, "Node"] | None = None
    # Each place where its key is written: TOML repeats the name of a table in headers and dotted keys.
    keys: list[tuple[int, int]] = field(default_factory=list)
    # Where `key = value` or a list's item begins. For a dotted key, that is before the node's own name.
    pair_start: int = 0
    # False for a line of a TOML table, which no commas set apart.
    inline: bool = True
    comma_before: int | None = None
    comma_after: int | None = None

    @property
    def has_braces(self) -> bool:
        """False for a TOML table that a header or a dotted key makes."""
        return self.members is not None and self.end > self.start

    @property
    def children(self) -> list["Node"]:
        return self.items or [*(self.members or {}).values()]

    def get(self, key: str) -> "Node | None":
        return (self.members or {}).get(key)

    def scalar_at(self, *keys: str) -> object:
        node = self
        for key in keys:
            node = node.get(key) or Node()
        return node.scalar

    def value(self) -> Any:
        if self.members is not None:
            return {key: member.value() for key, member in self.members.items()}
        if self.items is not None:
            return [item.value() for item in self.items]
        return self.scalar


@dataclass
class Tree:
    """Makes edits in the style of the text around them. Each kind of edit has an exact inverse."""

    text: str
    root: Node

    def source(self, node: Node) -> str:
        return self.text[node.start : node.end]

    def replace(self, node: Node, source: str) -> Edit:
        return Edit(node.start, node.end, source)

    def rename(self, node: Node, key: str) -> list[Edit]:
        return [Edit(start, end, self._key_like(start, key)) for start, end in node.keys]

    def pair_like(self, member: Node, key: str, source: str) -> str:
        """`key = source`, spelt as that member is."""
        key_start, key_end = member.keys[-1]
        assign = self.text[key_end : member.start]
        if assign.strip(" \t") not in (":", "="):  # Only JSON lets a comment or a line end stand there.
            assign = ": "
        return f"{self._key_like(key_start, key)}{assign}{source}"

    def add_to_empty(self, table: Node, pair: str) -> Edit:
        if table.has_braces:
            return Edit(table.start + 1, table.start + 1, pair)
        header_end = self.text.index("]", table.keys[-1][1]) + 1
        return Edit(header_end, header_end, self._line_end() + pair)

    def add_after(self, sibling: Node, key: str, source: str) -> Edit:
        dotted = self.text[sibling.pair_start : sibling.keys[-1][0]]
        pair = dotted + self.pair_like(sibling, key, source)
        gap = self._gap_before(sibling.pair_start)
        if sibling.inline:
            return Edit(sibling.end, sibling.end, f",{gap}{pair}")
        return Edit(sibling.end, sibling.end, (gap if "\n" in gap else self._line_end()) + pair)

    def append(self, parent: Node, value: object, key: str | None = None) -> Edit:
        """Adds to the end of a JSON list, or with `key`, of a JSON table."""
        last = max(parent.children, key=lambda child: child.end, default=None)
        line = self._line_break_before(last.pair_start) if last else ""
        source = (f"{json.dumps(key)}: " if key else "") + json.dumps(value, indent=2, ensure_ascii=False)
        if last and not line:  # Its neighbours share a line.
            return Edit(last.end, last.end, ", " + re.sub(r"\n *", " ", source))
        source = source.replace("\n", line or self._line_end())
        if last:
            return Edit(last.end, last.end, f",{line}{source}")
        return Edit(parent.start + 1, parent.start + 1, source)

    def remove(self, member: Node) -> list[Edit]:
        """Comments that stand around the member stay."""
        start = member.pair_start
        if not member.inline:
            return [Edit(start - len(self._line_break_before(start)), member.end)]
        if (comma := member.comma_before) is not None:
            if self.text[comma + 1 : start].strip(_BLANKS):
                return [Edit(comma, comma + 1), Edit(start, member.end)]
            return [Edit(comma, member.end)]
        return self._remove_with_comma(start, member)

    def prepend(self, array: Node, source: str) -> Edit:
        if not array.items:
            return Edit(array.start + 1, array.start + 1, source)
        first = array.items[0].start
        return Edit(first, first, f"{source},{self._gap_before(first)}")

    def remove_item(self, item: Node) -> list[Edit]:
        return self._remove_with_comma(item.start, item)

    def edited(self, edits: Iterable[Edit]) -> str:
        parts, position = [], 0
        for edit in sorted(edits):
            parts += [self.text[position : edit.start], edit.text]
            position = edit.end
        return "".join([*parts, self.text[position:]])

    def _remove_with_comma(self, start: int, node: Node) -> list[Edit]:
        if node.comma_after is None:
            return [Edit(start, node.end)]
        end = node.comma_after + 1
        while self.text[end] in _BLANKS:
            end += 1
        return [Edit(start, node.end), Edit(node.comma_after, end)]

    def _key_like(self, key_start: int, key: str) -> str:
        quote = self.text[key_start] if self.text[key_start] in "\"'" else ""
        return f"{quote}{key}{quote}"

    def _line_break_before(self, position: int) -> str:
        """The line end and indent before `position`, or nothing if other text is on its line."""
        newline = self.text.rfind("\n", 0, position)
        if newline < 0 or self.text[newline + 1 : position].strip(" \t"):
            return ""
        return self.text[newline - (self.text[newline - 1 : newline] == "\r") : position]

    def _gap_before(self, position: int) -> str:
        return self._line_break_before(position) or " "

    def _line_end(self) -> str:
        return "\r\n" if "\r\n" in self.text else "\n"
