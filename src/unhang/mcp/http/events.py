"""Server-sent events. No I/O."""

from collections.abc import Iterator

from unhang.mcp import wire
from unhang.mcp.wire import Body, Parsed

CONTENT_TYPE = "text/event-stream"
KEEP_ALIVE = b": open\n\n"
MAX_FIELD_BYTES = 4096

_BOM = b"\xef\xbb\xbf"
_DATA = b"data:"


def encode_event(message: wire.Message) -> bytes:
    return b"event: message\ndata: %b\n\n" % message.raw


class EventReader:
    """Reads one stream of events, cut into chunks anywhere. An event that the stream ends in is dropped."""

    def __init__(self, last_id: bytes = b"", retry: float | None = None) -> None:
        # Where to resume, and how many seconds the server asked us to wait first.
        self.last_id = last_id
        self.retry = retry
        self._id = last_id
        self._type = b""
        self._data = Body()
        self._line = b""  # Up to the point where it proves to be data, which goes straight to `_data`.
        self._in_data = False
        self._after_cr = False

    def feed(self, chunk: bytes) -> Iterator[Parsed]:
        # A CRLF may be split between two chunks.
        if chunk:
            after_cr, self._after_cr = self._after_cr, chunk.endswith(b"\r")
            chunk = chunk.removeprefix(b"\n") if after_cr else chunk
        for part in chunk.splitlines(keepends=True):
            self._add(part.rstrip(b"\r\n"))
            if part.endswith((b"\r", b"\n")):
                yield from self._end_line()

    def _add(self, part: bytes) -> None:
        if self._in_data:
            self._data.add(part)
            return
        line = (self._line + part).removeprefix(_BOM)
        self._in_data = line.startswith(_DATA)
        self._line = line[:MAX_FIELD_BYTES]
        if self._in_data:
            self._data.add(line[len(_DATA) :])  # with the space after the colon, which JSON ignores

    def _end_line(self) -> Iterator[Parsed]:
        line, self._line, self._in_data = self._line, b"", False
        name, _, value = line.partition(b":")
        value = value.removeprefix(b" ")
        if not line:
            yield from self._end_event()
        elif name == b"data":
            self._data.add(b"\n")
        elif name == b"event":
            self._type = value
        elif name == b"id" and b"\0" not in value:
            self._id = value
        elif name == b"retry" and value.isdigit():
            self.retry = int(value[:12]) / 1000

    def _end_event(self) -> Iterator[Parsed]:
        kind, data = self._type, self._data
        self._type, self._data, self.last_id = b"", Body(), self._id
        if kind in (b"", b"message") and not data.is_blank():
            yield data.parse()
