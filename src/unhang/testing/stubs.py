"""`unhang stub` for a test: how to reach it, what it was asked to do, and nothing left running afterwards."""

import contextlib
import os
import subprocess
import sys
import tempfile
import threading
from typing import Self

import psutil

from unhang.mcp.stub.ledger import Entry, Ledger

START_SECONDS = 60


class _Stub:
    def __init__(self) -> None:
        self._directory = tempfile.TemporaryDirectory(prefix="unhang-stub-", ignore_cleanup_errors=True)
        self._path = os.path.join(self._directory.name, "ledger.jsonl")
        self._command = [sys.executable, "-m", "unhang", "stub", "--ledger", self._path]

    @property
    def effects(self) -> list[Entry]:
        """The writes that were carried out, each with its `tool` and `arguments`."""
        return Ledger(self._path).effects

    @property
    def reads(self) -> list[Entry]:
        """The calls that changed nothing."""
        return Ledger(self._path).reads

    @property
    def cancels(self) -> list[Entry]:
        """The open calls that were told to stop."""
        return Ledger(self._path).cancels

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        # A harness that hangs never stops the stubs it started. They are our descendants, and name our ledger.
        for process in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.Error):
                if self._path in process.cmdline():
                    process.kill()
        self._directory.cleanup()


class StdioStub(_Stub):
    """The stub for a client that starts its own servers, with `command` and `args`. Use it in a `with` block."""

    def __init__(self) -> None:
        super().__init__()
        self.command, *self.args = self._command


class HttpStub(_Stub):
    """The stub, serving Streamable HTTP at `url` for the length of a `with` block."""

    url: str

    def __enter__(self) -> Self:
        self._process = subprocess.Popen([*self._command, "--http"], stdout=subprocess.PIPE, text=True)
        assert self._process.stdout
        give_up = threading.Timer(START_SECONDS, self._process.kill)
        give_up.start()
        try:
            with self._process.stdout as output:
                self.url = output.readline().strip()
        finally:
            give_up.cancel()
        if not self.url:
            self.__exit__()
            raise RuntimeError("The stub did not start. Run `unhang stub --http` to see why.")
        return self

    def __exit__(self, *exc_info: object) -> None:
        super().__exit__(*exc_info)
        self._process.kill()
        self._process.wait()
