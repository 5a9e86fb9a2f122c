"""A TCP relay that spoils the first reply after its server has done a write. It needs to know no protocol."""

import contextlib
import select
import socket
import struct
import threading


def gateway_page(status, title):
    body = f"<html><head><title>{status} {title}</title></head><body><h1>{status} {title}</h1></body></html>"
    head = f"HTTP/1.1 {status} {title}\r\nContent-Type: text/html\r\nContent-Length: {len(body)}\r\nConnection: close"
    return f"{head}\r\n\r\n{body}".encode()


PAGES = {"502": gateway_page(502, "Bad Gateway"), "504": gateway_page(504, "Gateway Time-out")}


class Relay:
    """The faults are "hang", "reset", "close", "cut", "502", "504" and "die", which also refuses from then on."""

    def __init__(self, server, fault=None):
        self.server, self.fault = server, fault
        self.struck = False
        self._before = server.count()
        self._closed = threading.Event()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    @property
    def effects(self):
        return self.server.count() - self._before

    def refuse(self):
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._closed.set()
        self.refuse()
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._carry, args=(self._listener.accept()[0],), daemon=True).start()

    def _carry(self, client):
        with contextlib.suppress(OSError), client, socket.create_connection(("127.0.0.1", self.server.port)) as server:
            while not self._closed.is_set():
                for source in select.select([client, server], [], [], 0.2)[0]:
                    if not (data := source.recv(65536)):
                        return
                    if source is server and self.fault and not self.struck and self.effects:
                        self.struck = True
                        self._spoil(client, data)
                        return
                    (server if source is client else client).sendall(data)

    def _spoil(self, client, reply):
        match self.fault:
            case "hang":
                self._closed.wait()
            case "reset":
                client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            case "cut":  # Within the body of an HTTP reply. Of any other, early enough that it says nothing yet.
                client.sendall(reply[:-5] if reply.startswith(b"HTTP/") else reply[:2])
            case "502" | "504":
                client.sendall(PAGES[self.fault])
            case "die":
                self.refuse()
