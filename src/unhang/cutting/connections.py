"""A tool that is blocked on a socket: its query is cancelled, or the socket is shut down.

If the answer arrives during the cut itself, the client may put a closed connection back in its pool, as it does when a
server hangs up just after answering. The tested HTTP and Redis clients notice that before they use it.
"""

import os
import socket
import stat
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress

from unhang.config.model import DatabaseSettings
from unhang.cutting import interpreter, libpq
from unhang.cutting.look import SHARED, Look, NotCut
from unhang.cutting.sharing import Layers, Survey
from unhang.diagnosis import databases
from unhang.diagnosis.sockets import TCP_INFO, SocketTable
from unhang.diagnosis.text import address, clean

NEAR = 3  # frames, from the innermost, of which one must hold the socket
REPLACED = "its socket was closed, or belongs to a library that unhang does not know"


def find(look: Look, known: Mapping[str, DatabaseSettings]) -> "Connection | None":
    """Only a wait on one descriptor counts. A thread that waits on several may be serving several calls."""
    if look.descriptors is None or len(set(look.descriptors)) != 1:
        return None
    link = look.proc.descriptor(fd := look.descriptors[0])
    return Connection(look, fd, link, known) if link.startswith("socket:[") else None


class Connection:
    was_answered = False

    def __init__(self, look: Look, fd: int, link: str, known: Mapping[str, DatabaseSettings]) -> None:
        self._look, self._fd, self._link, self._known = look, fd, link, known
        self._driver = libpq.find(look.frames, fd)
        self.is_query, self.is_quick = bool(self._driver), not (self._driver or known)
        # The kernel gives only a number, which is another socket's by now if another thread has closed the tool's.
        if not (self._driver or any(interpreter.holds_socket(frame, fd) for frame in look.frames[::-1][:NEAR])):
            raise NotCut(REPLACED)
        with self._duplicate() as end:
            is_stream = end.getsockopt(socket.SOL_SOCKET, socket.SO_TYPE) == socket.SOCK_STREAM
            if fd <= 2 or not is_stream or end.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
                raise NotCut("its socket is no connection to a server")
            self._received = _bytes_received(end)
            self.mark: object = link, self._progress(end)

    def _progress(self, end: socket.SocketType) -> object:
        if end.family != socket.AF_UNIX:
            return _bytes_moved(end)
        # No bytes are counted here, but only data can wake a thread whose wait has no timeout that runs out.
        look = self._look
        counters = look.proc.counters(look.tid)
        return look.place, None if self._driver else counters and counters.wakeups

    def users(self, survey: Survey) -> set[int]:
        if survey.waiting_on(self._link) - {self._look.tid}:
            raise NotCut(SHARED)
        layers = Layers(self._driver.is_it if self._driver else self._is_it, self._look.frames)
        if layers.are_http2:
            raise NotCut("its connection is HTTP/2, which any other call may use at any moment")
        return survey.in_methods_of(layers) | (survey.calling(self._driver.is_it) if self._driver else set())

    def _is_it(self, held: object) -> bool:
        return issubclass(type(held), socket.SocketType) and socket.SocketType.fileno(held) == self._fd  # type: ignore[arg-type]

    def cut(self, again: bool) -> str:
        with self._duplicate() as end:
            peer = self._peer(end)
            if self._driver and not again and self._driver.cancel():
                return f"cancelled its query on {peer}"
            # If the server is slow to act on a cancel, that must not find a later query on this connection.
            pid = databases.cancel(self._known, end)
            with suppress(OSError):  # The peer has gone just now.
                end.shutdown(socket.SHUT_RDWR)
            self.was_answered = _bytes_received(end) > self._received + 1  # The peer's FIN counts as one.
        shut = f"shut down its connection to {peer}"
        return f"cancelled its query (server pid {pid}) and {shut}" if pid else shut

    def _peer(self, end: socket.SocketType) -> str:
        try:
            peer = end.getpeername()
        except OSError:  # It is still connecting, and only the kernel's table knows where to.
            return SocketTable().find(self._look.proc, self._fd, os.fstat(end.fileno()).st_ino).address or "its peer"
        if end.family == socket.AF_UNIX:
            return clean(os.fsdecode(peer).replace("\0", "@")) or "another process"
        return address(peer)

    @contextmanager
    def _duplicate(self) -> Iterator[socket.SocketType]:
        """A descriptor of our own, which stays this socket whatever other threads close or open."""
        fd = os.dup(self._fd)
        status = os.fstat(fd)
        if self._link != f"socket:[{status.st_ino}]" or not stat.S_ISSOCK(status.st_mode):
            if not stat.S_ISREG(status.st_mode):  # Closing a file would drop the program's locks on it.
                os.close(fd)
            raise NotCut(REPLACED)
        # With that flag Python leaves the socket's mode alone, which is the tool's too.
        with closing(socket.SocketType(-1, socket.SOCK_STREAM | socket.SOCK_NONBLOCK, -1, fd)) as end:
            yield end


def _bytes_received(end: socket.SocketType) -> int:
    """0 for a Unix socket, which counts none."""
    return 0 if end.family == socket.AF_UNIX else _bytes_moved(end)[1]


def _bytes_moved(end: socket.SocketType) -> tuple[int, int]:
    _, sent, received = TCP_INFO.unpack(end.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, TCP_INFO.size))
    return sent, received
