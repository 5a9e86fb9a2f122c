"""Keeps the head and the tail of a stream, however long it gets.

Output is read as UTF-8, so a legacy code page, as `dir` writes on Windows, loses its letters outside ASCII.
"""

KEPT_AT_EACH_END = 512 * 1024  # Bytes.


class Capture:
    """One thread adds; any thread may read."""

    def __init__(self) -> None:
        self._head = bytearray()
        self._tail = bytearray()
        self._dropped = 0

    @property
    def truncated(self) -> bool:
        return self._dropped > 0

    def add(self, chunk: bytes) -> None:
        room = KEPT_AT_EACH_END - len(self._head)
        self._head += chunk[:room]
        self._tail += chunk[room:]
        if (excess := len(self._tail) - KEPT_AT_EACH_END) > 0:
            self._dropped += excess
            del self._tail[:excess]

    def text(self) -> str:
        if not self._tail:
            return self._head.decode(errors="replace")
        gap = f"\n[… {self._dropped:,} bytes left out …]\n" if self._dropped else ""
        # Joined first, so that a character that straddles the two halves stays whole.
        return b"".join((self._head, gap.encode(), self._tail)).decode(errors="replace")
