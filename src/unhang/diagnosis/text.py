"""Makes a target's commands, paths and names safe to store and to show."""

from unhang.core.redaction import one_line

MAX_TEXT = 120


def clean(text: str) -> str:
    return one_line(text, MAX_TEXT)
