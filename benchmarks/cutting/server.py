"""An HTTP server in a process of its own, which counts what it is sent. It ends when its stdin closes.

/echo/TEXT     answers TEXT, or never while there is an outage
/pay/ID/DELAY  notes the payment, and answers ID after DELAY seconds
/outage/on|off
/counts
"""

import asyncio
import json
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager
from http.client import HTTPConnection

payments, state = Counter(), {"outage": False, "unanswered": 0}


class Connection(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        match data.split(b" ", 2)[1].decode().split("/")[1:]:
            case ["echo", _] if state["outage"]:
                state["unanswered"] += 1
            case ["echo", text]:
                self.answer(text)
            case ["pay", payment, delay]:
                payments[payment] += 1
                asyncio.get_running_loop().call_later(float(delay), self.answer, payment)
            case ["outage", switch]:
                state["outage"] = switch == "on"
                self.answer("null")
            case ["counts"]:
                twice = sum(count > 1 for count in payments.values())
                self.answer(json.dumps(state | {"payments": len(payments), "twice": twice}))

    def answer(self, text):
        if not self.transport.is_closing():
            self.transport.write(f"HTTP/1.1 200 OK\r\nContent-Length: {len(text)}\r\n\r\n{text}".encode())


async def serve():
    server = await asyncio.get_running_loop().create_server(Connection, "127.0.0.1", 0, backlog=1024)
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)


@contextmanager
def running():
    """Its port."""
    with subprocess.Popen([sys.executable, __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield int(process.stdout.readline())
        finally:
            process.kill()


def ask(port, path):
    connection = HTTPConnection("127.0.0.1", port, timeout=60)
    try:
        connection.request("GET", path)
        return json.load(connection.getresponse())
    finally:
        connection.close()


if __name__ == "__main__":
    asyncio.run(serve())
