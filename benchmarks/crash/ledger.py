"""The only source of truth: a process that applies writes, is never disturbed, and knows nothing of unhang.

It reads one datagram socket, which is one queue for all senders. So a look sees every write sent before it.
"""

import asyncio
import json
import socket
import sys
import time
from contextlib import suppress

import msgspec

from benchmarks.crash.history import Arrival, Fate

LONGEST_WAIT = 30.0
LARGEST_MESSAGE = 1024


class Rejected(Exception):
    """The ledger says that it did nothing."""


class Book(asyncio.DatagramProtocol):
    def __init__(self, listener):
        self.arrivals = []
        self._listener = listener
        self._done = set()
        self._receipts_by_key = {}

    def datagram_received(self, data, sender):
        request = json.loads(data)
        if "look" in request:
            self._send(request["look"] in self._done, sender)
            return
        fate = Fate(*request["fate"])
        reply = self._apply(request, fate) if fate.arrives else None
        if fate.reply != "none":
            asyncio.get_running_loop().call_later(fate.after, self._send, reply, sender)

    def _apply(self, request, fate):
        operation, key, new = request["operation"], request["once"], None
        if fate.reply == "rejection" or time.monotonic() >= request["expires"]:
            reply = "rejection"
        elif key in self._receipts_by_key:
            reply = self._receipts_by_key[key]
        else:
            reply = new = len(self.arrivals)
            self._done.add(operation)
            if key is not None:
                self._receipts_by_key[key] = new
        self.arrivals.append(Arrival(operation, request["call"], new))
        return None if fate.reply == "reset" else reply

    def _send(self, reply, receiver):
        with suppress(OSError):  # It has given up, or is dead.
            self._listener.sendto(json.dumps(reply).encode(), receiver)


class Ledger:
    """The client's end. Its two `write` methods are the tool that the guard runs."""

    def __init__(self, address):
        self._address = address

    def write(self, operation, call, fate, expires, once=None):
        request, fate = _request(operation, call, fate, expires, once), Fate(*fate)
        time.sleep(fate.before)
        with self._connect() as connection:
            connection.send(request)
            connection.settimeout(_patience(fate))
            return _receipt(connection.recv(LARGEST_MESSAGE))

    async def awrite(self, operation, call, fate, expires, once=None):
        request, fate = _request(operation, call, fate, expires, once), Fate(*fate)
        await asyncio.sleep(fate.before)
        return _receipt(await self._ask(request, _patience(fate)))

    async def has(self, operation):
        return json.loads(await self._ask(json.dumps({"look": operation}).encode(), LONGEST_WAIT))

    async def _ask(self, request, patience):
        loop = asyncio.get_running_loop()
        with self._connect() as connection:
            connection.setblocking(False)
            await loop.sock_sendall(connection, request)
            async with asyncio.timeout(patience):
                return await loop.sock_recv(connection, LARGEST_MESSAGE)

    def _connect(self):
        connection = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        connection.bind("")  # Linux makes up an address for the reply.
        connection.connect(self._address)
        return connection


def _request(operation, call, fate, expires, once):
    return json.dumps({"operation": operation, "call": call, "fate": fate, "expires": expires, "once": once}).encode()


def _patience(fate):
    return fate.after if fate.reply == "none" else LONGEST_WAIT


def _receipt(data):
    reply = json.loads(data)
    if reply is None:
        raise ConnectionResetError("Connection closed")
    if reply == "rejection":
        raise Rejected("The ledger rejected the write.")
    return reply


async def serve(address):
    """Serves until stdin is closed, and then prints all that arrived."""
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    listener.bind(address)
    _, book = await asyncio.get_running_loop().create_datagram_endpoint(lambda: Book(listener), sock=listener)
    print("ready", flush=True)
    await asyncio.to_thread(sys.stdin.read)
    sys.stdout.buffer.write(msgspec.json.encode(book.arrivals))


if __name__ == "__main__":
    asyncio.run(serve(sys.argv[1]))
