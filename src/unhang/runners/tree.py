"""A process and all its descendants, stopped as one, and never left behind."""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from unhang.runners import sweep
from unhang.runners.reaper import ledger
from unhang.system.processes import clock

MARKER_PREFIX = "UNHANG_TREE_"


class Tree:
    """Starts `command` in a session of its own, so with no terminal. It dies with us, even if we get SIGKILL.

    `env` and `options` are those of `subprocess.Popen`, and so are the errors. `extra_env` is set on top of `env`, or
    of ours. End with `stop()` or `release()`.
    """

    def __init__(
        self,
        command: str | Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        extra_env: Mapping[str, str] | None = None,
        **options: Any,
    ) -> None:
        marker = MARKER_PREFIX + os.urandom(8).hex().upper()
        self._family = sweep.Family(marker, clock())
        # With our own markers too: if we are part of someone's tree, so is this one.
        whole = raw_environment() if env is None else _raw({**env, **markers()}.items())
        whole = {**whole, **_usual_raw(tuple((extra_env or {}).items())), **_raw([(marker, "1")])}
        ledger.write(self._family)  # Before the start, or our death just after it would leave the tree unlisted.
        try:
            self.process: subprocess.Popen[bytes] = subprocess.Popen(
                command, env=whole, start_new_session=True, **options
            )
        except BaseException:
            self.release()
            raise
        self._family.root, self._family.latest = self.process.pid, clock()
        ledger.write(self._family)

    def send_signal(self, number: int) -> None:
        """Signals the root's process group, as a terminal would."""
        with contextlib.suppress(OSError):
            if sys.platform == "win32":
                self.process.terminate()
            elif self.process.returncode is None:
                os.killpg(self.process.pid, number)

    def stop(self, patience: float = sweep.TERM_PATIENCE) -> None:
        """SIGTERM for all, and SIGKILL after `patience` seconds. Blocks until they are gone; the pipes stay open.

        Safe from any thread, more than once, and after the root has exited: it then stops what the root left.
        """
        sweep.stop([self._family], patience)
        if self.process.returncode is None:  # In case /proc could not be read.
            self.send_signal(getattr(signal, "SIGKILL", signal.SIGTERM))
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(sweep.KILL_PATIENCE)
        self.release()

    def release(self) -> None:
        """Lets whatever still runs live on."""
        ledger.erase(self._family)


def markers() -> dict[str, str]:
    """The environment variables that make this process part of other processes' trees."""
    return {name: "1" for name in os.environ if name.startswith(MARKER_PREFIX)}


def working_directory() -> str | None:
    try:
        return os.getcwd()
    except OSError:  # It was deleted, which does not stop a process from running.
        return None


def raw_environment() -> dict[Any, Any]:
    """The environment as the system has it, only to be read. Going through `os.environ` would decode every variable."""
    return os.environ._data  # type: ignore[attr-defined, no-any-return]


def _raw(variables: Iterable[tuple[str, str]]) -> dict[Any, Any]:
    return {os.environ.encodekey(name): os.environ.encodevalue(value) for name, value in variables}


_usual_raw = lru_cache(maxsize=8)(_raw)


def describe_exit(returncode: int) -> str:
    if returncode >= 0:
        return f"exited with code {returncode}"
    try:
        return f"was killed by {signal.Signals(-returncode).name}"
    except ValueError:
        return f"was killed by signal {-returncode}"
