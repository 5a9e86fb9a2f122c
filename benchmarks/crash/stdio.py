"""One JSON message a line, for the two programs that the test drives."""

import asyncio
import sys

import msgspec


async def serve(handle):
    """Runs `handle(line)` as a task for each line on stdin, until that is closed. If one raises, so does this."""
    reader = asyncio.StreamReader()
    await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), sys.stdin)
    async with asyncio.TaskGroup() as handlers:
        async for line in reader:
            handlers.create_task(handle(line))


class Lines:
    """Sends in one write all that one turn of the event loop has to say."""

    def __init__(self, write):
        self._write, self._waiting = write, []

    def send(self, message):
        if not self._waiting:
            asyncio.get_running_loop().call_soon(self._flush)
        self._waiting.append(message)

    def _flush(self):
        messages, self._waiting = self._waiting, []
        self._write(_encoder.encode_lines(messages))


def _to_stdout(data):
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


_encoder = msgspec.json.Encoder()
send = Lines(_to_stdout).send
