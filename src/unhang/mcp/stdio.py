"""A server that runs as our child and speaks on its stdin and stdout."""

import os
import subprocess
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from unhang.core.exit_codes import describe_exit
from unhang.core.problems import UnhangError
from unhang.mcp import wire
from unhang.mcp.pipes import Outlet, chunks, messages
from unhang.mcp.transport import Failure, UpstreamEvents
from unhang.runners.tree import Tree

# Seconds that a server gets to exit once its stdin is closed, and again after SIGTERM. Hosts give us 2 s for each.
EXIT_PATIENCE = 1.0
# Seconds between the end of the process and the end of its output, whichever comes first.
SETTLE_PATIENCE = 0.5


def spawn(command: Sequence[str], env: Mapping[str, str], cwd: str | None = None) -> Tree:
    pipes: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    try:
        return Tree(list(command), env=env, cwd=cwd, bufsize=0, **pipes)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise UnhangError(
            f"Cannot start the server {command[0]!r}: {cause}. Check the command, or give its full path."
        ) from None


class StdioUpstream:
    """An `Upstream`. The server's stderr goes to `stderr`, which must not block.

    If `started` holds a process of this command, that is taken out and used.
    """

    def __init__(
        self,
        command: Sequence[str],
        events: UpstreamEvents,
        env: Mapping[str, str],
        stderr: Callable[[bytes], object],
        cwd: str | None = None,
        started: list[Tree] | None = None,
    ) -> None:
        self._started = started
        self._command = list(command)
        self._events = events
        self._env = env
        self._cwd = cwd
        self._stderr = stderr
        self._tree: Tree | None = None
        self._stdin: Outlet
        self._ending = threading.Lock()  # Taken, and never given back, by the first of a loss and `close`.
        self._trouble = "the server is not reading its input"  # Why a request cannot be sent.
        self._output_ended = threading.Event()
        self._exited = threading.Event()

    @property
    def pid(self) -> int | None:
        return self._tree.process.pid if self._tree else None

    def start(self) -> None:
        tree = self._started.pop() if self._started else spawn(self._command, self._env, self._cwd)
        process = tree.process
        self._stdin = Outlet(_detach(process.stdin), self._lose_stdin, owned=True)
        self._tree = tree
        _run(self._read_stdout, _detach(process.stdout))
        _run(self._read_stderr, _detach(process.stderr))
        _run(self._await_exit, process)

    def send(self, message: wire.Message) -> None:
        tag = message if message.kind == "request" else None
        if not self._stdin.put(message.raw + b"\n", tag) and tag is not None:
            self._events.on_failure(Failure(tag.id, "server_down", self._trouble))

    def withdraw(self, id: Any) -> bool:
        return self._stdin.withdraw(lambda request: request.key == wire.id_key(id))

    def cancel(self, notification: wire.Message) -> None:
        self.send(notification)

    def close(self) -> None:
        self._ending.acquire(blocking=False)
        if self._tree:
            self._stdin.flush(SETTLE_PATIENCE)
            self._stdin.close()
            if self._exited.wait(EXIT_PATIENCE):
                self._output_ended.wait(SETTLE_PATIENCE)  # Its last answers may still be in the pipe.
            self._tree.stop(EXIT_PATIENCE)

    def _read_stdout(self, descriptor: int) -> None:
        try:
            for parsed in messages(descriptor):
                for item in wire.items_of(parsed):
                    if isinstance(item, wire.Message):
                        self._events.on_message(item)
                    else:
                        self._events.on_invalid(item)
        finally:
            os.close(descriptor)
            self._output_ended.set()
            self._exited.wait(SETTLE_PATIENCE)
            self._lose("closed its output")

    def _read_stderr(self, descriptor: int) -> None:
        for chunk in chunks(descriptor):
            self._stderr(chunk)
        os.close(descriptor)

    def _await_exit(self, process: subprocess.Popen[bytes]) -> None:
        # The end of stdout is not enough to go by: a helper that the server started may hold the pipe open.
        process.wait()
        self._exited.set()
        self._output_ended.wait(SETTLE_PATIENCE)
        self._lose("exited")

    def _lose_stdin(self) -> None:
        self._output_ended.wait(SETTLE_PATIENCE)
        self._lose("closed its input")

    def _lose(self, symptom: str) -> None:
        if not self._ending.acquire(blocking=False):
            return
        status = self._tree.process.returncode if self._tree else None
        self._trouble = detail = f"the server {symptom if status is None else describe_exit(status)}"
        for request in self._stdin.close():
            self._events.on_failure(Failure(request.id, "server_down", detail))
        self._events.on_lost(detail)


def _detach(pipe: Any) -> int:
    """A descriptor of our own for one of Popen's pipes, which only the thread that uses it will close."""
    with pipe:
        return os.dup(pipe.fileno())


def _run(function: Callable[..., None], *args: object) -> None:
    threading.Thread(target=function, args=args, name="unhang-server", daemon=True).start()
