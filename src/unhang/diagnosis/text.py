"""Makes a target's commands, paths and names safe to store and to show."""

from unhang.core.redaction import printable, redact_text

MAX_TEXT = 120


def clean(text: str) -> str:
    return printable(redact_text(text, MAX_TEXT))[:MAX_TEXT]  # escapes make it longer again
