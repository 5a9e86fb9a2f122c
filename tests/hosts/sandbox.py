"""Namespaces for programs that are not ours: they see no network but their own loopback, and none outlives its test."""

import contextlib
import os
import socket
import subprocess
import sys
import threading

from tests.support.tools import need

# Process 1 of the namespaces. It opens a listening socket there for each port that it is sent, and hands it out.
_FIRST_PROCESS = """
import fcntl, signal, socket, struct
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 1))  # SIOCSIFFLAGS, IFF_UP
line = socket.socket(fileno=0)
line.send(b".")
while port := line.recv(16):
    with socket.create_server(("127.0.0.1", int(port))) as listener:
        socket.send_fds(line, [b"."], [listener.fileno()])
"""
_IS_ROOT = os.geteuid() == 0


class Sandbox:
    def __init__(self):
        self._line, theirs = socket.socketpair()
        self._line.settimeout(60)
        self._listeners = []
        kinds = ["--net", "--pid", "--mount-proc", *([] if _IS_ROOT else ["--map-root-user"])]
        with theirs:
            self._holder = subprocess.Popen(
                [need("unshare"), *kinds, "--kill-child", sys.executable, "-ISc", _FIRST_PROCESS], stdin=theirs, env={}
            )
        assert self._line.recv(1), "this user may not make namespaces here"

    def expose(self, port):
        """Makes a server on our loopback answer at the same port inside."""
        self._line.send(str(port).encode())
        listener = socket.socket(fileno=socket.recv_fds(self._line, 1, 1)[1][0])
        self._listeners.append(listener)
        threading.Thread(target=_forward, args=(listener, port), daemon=True).start()

    def command(self, words, directory):
        """The command that runs `words` inside."""
        pid = self._holder.pid
        kinds = ["--net", "--mount", f"--pid=/proc/{pid}/ns/pid_for_children"]
        user = [] if _IS_ROOT else ["--user", "--preserve-credentials"]
        return [need("nsenter"), f"--target={pid}", *kinds, *user, "env", f"--chdir={directory}", *map(str, words)]

    def close(self):
        self._line.close()  # Process 1 ends, and the kernel kills the rest.
        self._holder.wait(60)
        for listener in self._listeners:
            listener.shutdown(socket.SHUT_RDWR)
            listener.close()


def _forward(listener, port):
    with contextlib.suppress(OSError):
        while True:
            threading.Thread(target=_join, args=(listener.accept()[0], port), daemon=True).start()


def _join(inside, port):
    with inside, contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)) as outside:
        back = threading.Thread(target=_copy, args=(outside, inside), daemon=True)
        back.start()
        _copy(inside, outside)
        back.join()


def _copy(source, sink):
    with contextlib.suppress(OSError):
        while chunk := source.recv(65536):
            sink.sendall(chunk)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
