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


def send(message):
    sys.stdout.buffer.write(msgspec.json.encode(message) + b"\n")
    sys.stdout.buffer.flush()
