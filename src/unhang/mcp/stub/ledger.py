"""What the stub was asked to do, as JSON lines in a file, so that it can be counted even after a crash."""

import json
import os
from dataclasses import dataclass
from typing import Any, Literal

Entry = dict[str, Any]


@dataclass(frozen=True)
class Ledger:
    path: str | os.PathLike[str]

    def add(self, event: Literal["effect", "read", "cancel"], tool: str, arguments: dict[str, Any]) -> None:
        line = json.dumps({"event": event, "tool": tool, "arguments": arguments}) + "\n"
        # One unbuffered append: lines of several threads and processes do not mix, and a crash loses none.
        with open(self.path, "ab", buffering=0) as file:
            file.write(line.encode())

    @property
    def effects(self) -> list[Entry]:
        """The writes that were carried out."""
        return self._entries("effect")

    @property
    def reads(self) -> list[Entry]:
        """The calls that changed nothing."""
        return self._entries("read")

    @property
    def cancels(self) -> list[Entry]:
        """The calls that were told to stop while they were still open."""
        return self._entries("cancel")

    def _entries(self, event: str) -> list[Entry]:
        try:
            with open(self.path, "rb") as file:
                entries = [json.loads(line) for line in file if line.endswith(b"\n")]
        except FileNotFoundError:
            return []
        return [entry for entry in entries if entry["event"] == event]
