"""The calls and runs that a text names. For links, and for a search with text pasted from an alert."""

import re
from typing import NamedTuple

CALL_ID = re.compile(r"\b[0-9a-f]{16}\b")
_RUN = re.compile(r"\bagent (?P<agent>.{1,200}?), run (?P<run>.{1,200}?)(?=, (?:step|scope|host) |\)|$)", re.MULTILINE)


class RunMention(NamedTuple):
    agent: str
    run: str
    span: tuple[int, int]  # Of the run's name.


def runs_in(text: str) -> list[RunMention]:
    return [RunMention(found["agent"], found["run"], found.span("run")) for found in _RUN.finditer(text)]
