"""Loopback servers that take a request and go silent."""

import socket
import ssl
import threading
from contextlib import suppress

from tests.support.waiting import eventually

HTTP_OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"


class Server:
    """Answers each request with `answer(request)`. Those that hold the word "hang" are only noted, in `hung`."""

    def __init__(self, answer=lambda _: HTTP_OK, greeting=b"", tls: ssl.SSLContext | None = None):
        self._answer, self._greeting, self._tls = answer, greeting, tls
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=256)
        self.address = self._listener.getsockname()
        self.port, self.hung, self.connections = self.address[1], [], []
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"
        threading.Thread(target=self._accept, daemon=True).start()

    def await_hung(self, count=1):
        eventually(lambda: len(self.hung) >= count)

    def close(self):
        for each in (self._listener, *self.connections):
            with suppress(OSError):
                socket.socket.shutdown(each, socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=(self._listener.accept()[0],), daemon=True).start()

    def _serve(self, connection):
        with suppress(OSError), self._tls.wrap_socket(connection, server_side=True) if self._tls else connection as end:
            self.connections.append(end)
            end.sendall(self._greeting)
            while request := end.recv(65536):
                if b"hang" in request:
                    self.hung.append(request)
                elif reply := self._answer(request):
                    end.sendall(reply)
