"""Moves a command's input and output until the command itself exits, whoever else still holds its pipes."""

import contextlib
import os
import select
import subprocess
import sys
import threading
from collections.abc import Callable
from typing import IO

CHUNK = 64 * 1024
LAST_OUTPUT = 1024 * 1024  # The most that a pipe holds. Anything after that much is a background job's.
EXIT_CHECK = 0.02  # Seconds between looks at the process, where the system cannot announce its exit.
LINGER = 0.5  # Seconds for the last output, where there is no telling whether a background job holds the pipe.

# Takes a chunk of output, and returns False if it wants no more.
Sink = Callable[[bytes], bool]


def pump(process: subprocess.Popen[bytes], sinks: dict[IO[bytes], Sink], data: bytes | None) -> list[IO[bytes]]:
    """Returns, once the process has exited, the pipes that others still hold. The rest are closed."""
    if not hasattr(select, "poll"):
        _pump_with_threads(process, sinks, data)
        return []
    pipes = {pipe.fileno(): pipe for pipe in sinks}
    unsent = memoryview(data or b"")
    watch = select.poll()
    for descriptor in pipes:
        watch.register(descriptor, select.POLLIN)
    if process.stdin:
        os.set_blocking(process.stdin.fileno(), False)
        watch.register(process.stdin, select.POLLOUT)
    if (exit_notice := _exit_notice(process.pid)) is not None:
        watch.register(exit_notice, select.POLLIN)
    try:
        while process.returncode is None:
            for descriptor, _ in watch.poll(EXIT_CHECK * 1000 if exit_notice is None else None):
                if descriptor == exit_notice:
                    process.wait()
                elif descriptor in pipes:
                    if not _pass_on(descriptor, sinks[pipes[descriptor]]):
                        watch.unregister(descriptor)
                        pipes.pop(descriptor).close()
                elif process.stdin and not (unsent := _feed(descriptor, unsent)):
                    watch.unregister(descriptor)
                    process.stdin.close()
            if exit_notice is None:
                process.poll()
    finally:
        if exit_notice is not None:
            os.close(exit_notice)
        if process.stdin:
            process.stdin.close()
    return [pipe for pipe in pipes.values() if _still_held(pipe, sinks[pipe])]


def discard_from_now_on(pipe: IO[bytes]) -> None:
    """Gives a background job a reader that outlives us: without one it would block, or die of SIGPIPE."""
    os.set_blocking(pipe.fileno(), True)
    with pipe, contextlib.suppress(OSError):
        subprocess.call(
            ["/bin/sh", "-c", "exec 3<&0; command -p cat <&3 &"],
            stdin=pipe,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            start_new_session=True,
        )


def _exit_notice(pid: int) -> int | None:
    if sys.platform == "linux":
        with contextlib.suppress(AttributeError, OSError):  # Before Linux 5.3, or in a sandbox.
            return os.pidfd_open(pid)
    return None


def _pass_on(descriptor: int, sink: Sink) -> bool:
    chunk = os.read(descriptor, CHUNK)
    return bool(chunk) and sink(chunk)


def _feed(descriptor: int, unsent: memoryview) -> memoryview:
    try:
        return unsent[os.write(descriptor, unsent[:CHUNK]) :]
    except BlockingIOError:
        return unsent
    except BrokenPipeError:  # The command wants no more.
        return unsent[:0]


def _still_held(pipe: IO[bytes], sink: Sink) -> bool:
    """Takes what the command left in the pipe."""
    os.set_blocking(pipe.fileno(), False)
    with contextlib.suppress(BlockingIOError):
        for _ in range(LAST_OUTPUT // CHUNK + 1):
            if not _pass_on(pipe.fileno(), sink):
                pipe.close()
                return False
    return True


def _pump_with_threads(process: subprocess.Popen[bytes], sinks: dict[IO[bytes], Sink], data: bytes | None) -> None:
    """Windows cannot poll a pipe."""

    def write(pipe: IO[bytes]) -> None:
        with contextlib.suppress(OSError), pipe:
            pipe.write(data or b"")

    readers = [_Reader(pipe, sink) for pipe, sink in sinks.items()]
    if process.stdin:
        threading.Thread(target=write, args=(process.stdin,), name="unhang-pipe", daemon=True).start()
    process.wait()
    for reader in readers:
        reader.take_the_rest()


class _Reader:
    """Its thread stays for as long as a background job holds the other end, and then drops what it reads."""

    def __init__(self, pipe: IO[bytes], sink: Sink) -> None:
        self._pipe, self._sink = pipe, sink
        self._taken, self._is_delivering = 0, False
        self._thread = threading.Thread(target=self._read, name="unhang-pipe", daemon=True)
        self._thread.start()

    def take_the_rest(self) -> None:
        """Waits a moment for the pipe to end. The time that a slow reader of our own output takes does not count."""
        limit, waited = self._taken + LAST_OUTPUT, 0.0
        while self._thread.is_alive() and self._taken < limit and waited < LINGER:
            self._thread.join(EXIT_CHECK)
            waited += 0 if self._is_delivering else EXIT_CHECK
        self._sink = bool

    def _read(self) -> None:
        with self._pipe:
            while _pass_on(self._pipe.fileno(), self._deliver):
                pass

    def _deliver(self, chunk: bytes) -> bool:
        self._is_delivering = True
        wants_more = self._sink(chunk)
        self._taken += len(chunk)
        self._is_delivering = False
        return wants_more
