"""Makes a target's commands, paths, names and addresses safe to store and to show."""

from unhang.core.redaction import one_line

MAX_TEXT = 120  # Characters of a command line or a path.


def clean(text: str) -> str:
    return one_line(text, MAX_TEXT)


def address(peer: object) -> str:
    """Of either end of a socket, as `getpeername` gives it."""
    if not isinstance(peer, tuple):
        return clean(str(peer))
    return f"[{peer[0]}]:{peer[1]}" if ":" in peer[0] else f"{peer[0]}:{peer[1]}"
