"""The only source of truth: a process that applies writes, is never disturbed, and knows nothing of unhang.

It reads one datagram socket, which is one queue for all senders. So a look sees every write sent before it.
"""

import asyncio
import heapq
import itertools
import select
import socket
import sys
import time
from contextlib import suppress
from pathlib import Path

from msgspec import json

from benchmarks.crash.history import Arrival, Fate
from benchmarks.crash.spool import Spool

LONGEST_WAIT = 30.0
LARGEST_MESSAGE = 1024


class Rejected(Exception):
    """The ledger says that it did nothing."""


class CommitReplyLost(Exception):
    """For the tool to report in its driver's own way."""


class Book:
    def __init__(self, listener, spool):
        self._listener, self._spool = listener, spool
        self._done = set()
        self._receipts_by_key = {}
        self._receipts = itertools.count()
        self._delayed = []

    def serve(self):
        """Until stdin is closed."""
        while True:
            while self._delayed and self._delayed[0][0] <= time.monotonic():
                self._send(*heapq.heappop(self._delayed)[1:])
            wait = max(self._delayed[0][0] - time.monotonic(), 0) if self._delayed else None
            ready, _, _ = select.select([self._listener, sys.stdin], [], [], wait)
            if self._listener in ready:
                self._take(*self._listener.recvfrom(LARGEST_MESSAGE))
            elif ready:
                return

    def _take(self, data, sender):
        request = json.decode(data)
        if "look" in request:
            self._send(json.encode(request["look"] in self._done), sender)
            return
        fate = Fate(*request["fate"])
        reply = self._apply(request, fate) if fate.arrives else None
        if fate.reply != "none":
            heapq.heappush(self._delayed, (time.monotonic() + fate.after, json.encode(reply), sender))

    def _apply(self, request, fate):
        operation, key, new = request["operation"], request["once"], None
        if fate.reply == "rejection" or time.monotonic() >= request["expires"]:
            reply = "rejection"
        elif key in self._receipts_by_key:
            reply = self._receipts_by_key[key]
        else:
            reply = new = next(self._receipts)
            self._done.add(operation)
            if key is not None:
                self._receipts_by_key[key] = new
        self._spool.part_for(operation).arrivals.append(Arrival(operation, request["call"], new))
        return fate.reply if fate.reply in ("reset", "lost commit") else reply

    def _send(self, reply, receiver):
        with suppress(OSError):  # It has given up, or is dead.
            self._listener.sendto(reply, receiver)


class Ledger:
    """The client's end. Its two `write` methods are the tool that the guard runs."""

    def __init__(self, address):
        self._address = address

    def write(self, operation, call, fate, expires, once=None):
        request, fate = _request(operation, call, fate, expires, once), Fate(*fate)
        if fate.before:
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
        return json.decode(await self._ask(json.encode({"look": operation}), LONGEST_WAIT))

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
    return json.encode({"operation": operation, "call": call, "fate": fate, "expires": expires, "once": once})


def _patience(fate):
    return fate.after if fate.reply == "none" else LONGEST_WAIT


def _receipt(data):
    reply = json.decode(data)
    if reply == "lost commit":
        raise CommitReplyLost
    if reply in (None, "reset"):
        raise ConnectionResetError("Connection closed")
    if reply == "rejection":
        raise Rejected("The ledger rejected the write.")
    return reply


def main(directory):
    spool = Spool(directory, "ledger")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(str(directory / "ledger"))
        listener.setblocking(False)
        print("ready", flush=True)
        Book(listener, spool).serve()
    spool.flush()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
