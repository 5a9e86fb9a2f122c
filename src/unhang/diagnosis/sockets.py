"""Looks up a socket in the kernel's tables: who is at the other end, and how much has gone through.

Bytes are counted only for TCP in our own network namespace. Elsewhere, a wait with a short timeout is `inconclusive`.
"""

import functools
import os
import socket
import struct
import sys
from collections.abc import Iterator
from typing import NamedTuple

from unhang.diagnosis.procfs import Proc
from unhang.diagnosis.text import address

# From linux/netlink.h, sock_diag.h, inet_diag.h, unix_diag.h and tcp.h.
NETLINK_SOCK_DIAG, SOCK_DIAG_BY_FAMILY = 4, 20
NLM_F_REQUEST, NLM_F_DUMP = 0x1, 0x300
INET_DIAG_INFO, UNIX_DIAG_PEER, UDIAG_SHOW_PEER = 2, 2, 4
OPEN_STATES = 0xFFF & ~(1 << 6)  # all but TIME_WAIT, which belong to no process
HEADER = struct.Struct("=IHHII")
INET_MESSAGE_SIZE, UNIX_MESSAGE_SIZE = 72, 16
TCP_INFO = struct.Struct("=52xI64xQQ")  # last_data_recv, bytes_acked, bytes_received

KERNEL_TIMEOUT = 0.2


class Socket(NamedTuple):
    address: str  # empty for one end of a socketpair
    listening: bool = False
    moved: int | None = None
    silent_for: float | None = None
    own_port: int = 0


class SocketTable:
    """One look at the tables. Each is read once, and only if it is needed."""

    def __init__(self) -> None:
        self._listings: dict[tuple[int, str], dict[int, list[bytes]]] = {}

    def find(self, proc: Proc, fd: int, inode: int) -> Socket:
        protocol = "tcp" if inode in vars(self).get("_tcp", ()) else _protocol(proc, fd)  # saves a call in a crowd
        if protocol.startswith("unix"):
            rows = self._listing(proc, "unix", inode_column=6)
            if path := _unix_path(rows.get(inode)):
                return Socket(path, listening=rows[inode][5] == b"01")
            return Socket(_unix_path(rows.get(_unix_peer(inode))))
        if protocol.startswith("tcp") and inode in self._tcp:
            return _counted(self._tcp[inode])
        # UDP, or another network namespace: these tables have addresses but no byte counts.
        row = self._listing(proc, protocol.replace("v6", "6"), inode_column=9).get(inode)
        return _listed(row) if row else Socket("")

    @functools.cached_property
    def _tcp(self) -> dict[int, bytes]:
        table = {}
        for family in (socket.AF_INET, socket.AF_INET6):
            request = struct.pack("=BBBxI48x", family, socket.IPPROTO_TCP, 1 << (INET_DIAG_INFO - 1), OPEN_STATES)
            for message in _ask_kernel(request, NLM_F_DUMP):
                table[int.from_bytes(message[68:72], sys.byteorder)] = message
        return table

    def _listing(self, proc: Proc, name: str, inode_column: int) -> dict[int, list[bytes]]:
        if name not in ("tcp", "tcp6", "udp", "udp6", "unix"):
            return {}
        if (proc.pid, name) not in self._listings:
            rows = (line.split(None, inode_column + 1) for line in proc.read(f"net/{name}").splitlines()[1:])
            self._listings[proc.pid, name] = {
                int(row[inode_column]): row for row in rows if len(row) > inode_column and row[inode_column].isdigit()
            }
        return self._listings[proc.pid, name]


def _protocol(proc: Proc, fd: int) -> str:
    try:
        return os.getxattr(f"{proc.root}fd/{fd}", "system.sockprotoname").rstrip(b"\0").decode().lower()
    except OSError:
        return "tcp"


def _ask_kernel(request: bytes, flags: int) -> Iterator[bytes]:
    header = HEADER.pack(HEADER.size + len(request), SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST | flags, 1, 0)
    try:
        with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, NETLINK_SOCK_DIAG) as kernel:
            kernel.settimeout(KERNEL_TIMEOUT)
            kernel.send(header + request)
            while data := kernel.recv(65_536):
                offset = 0
                while offset < len(data):
                    size, kind, *_ = HEADER.unpack_from(data, offset)
                    if kind != SOCK_DIAG_BY_FAMILY:  # the end, or an error
                        return
                    yield data[offset + HEADER.size : offset + size]
                    offset += _aligned(size)
                if not flags:
                    return
    except OSError:  # a sandbox may forbid the question
        return


def _aligned(size: int) -> int:
    return max(4, (size + 3) & ~3)


def _attribute(message: bytes, offset: int, wanted: int) -> bytes:
    while offset + 4 <= len(message):
        size, kind = struct.unpack_from("=HH", message, offset)
        if kind == wanted:
            return message[offset + 4 : offset + size]
        offset += _aligned(size)
    return b""


def _counted(message: bytes) -> Socket:
    width = 4 if message[0] == socket.AF_INET else 16
    own_port, peer_port = struct.unpack_from("!HH", message, 4)
    if not peer_port:
        return Socket(_address(message[8 : 8 + width], own_port), listening=True)
    peer = _address(message[24 : 24 + width], peer_port)
    info = _attribute(message, INET_MESSAGE_SIZE, INET_DIAG_INFO)
    if len(info) < TCP_INFO.size:
        return Socket(peer, own_port=own_port)
    silent_ms, sent, received = TCP_INFO.unpack_from(info)
    return Socket(peer, False, sent + received, silent_ms / 1000 if received else None, own_port)


def _listed(row: list[bytes]) -> Socket:
    listening = row[2].endswith(b":0000")
    host, port = row[1 if listening else 2].split(b":")
    words = (int(host[start : start + 8], 16).to_bytes(4, sys.byteorder) for start in range(0, len(host), 8))
    return Socket(_address(b"".join(words), int(port, 16)), listening)


def _address(host: bytes, port: int) -> str:
    return address((socket.inet_ntop(socket.AF_INET if len(host) == 4 else socket.AF_INET6, host), port))


def _unix_path(row: list[bytes] | None) -> str:
    return os.fsdecode(row[7]) if row and len(row) > 7 else ""


def _unix_peer(inode: int) -> int:
    """A client's end has no path: that is on the server's end."""
    no_cookie = 0xFFFFFFFF
    request = struct.pack("=B3xIIIII", socket.AF_UNIX, OPEN_STATES, inode, UDIAG_SHOW_PEER, no_cookie, no_cookie)
    replies = list(_ask_kernel(request, 0))
    return int.from_bytes(_attribute(replies[0], UNIX_MESSAGE_SIZE, UNIX_DIAG_PEER), sys.byteorder) if replies else 0
