"""A process and all its descendants, stopped as one, and never left behind."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from unhang.runners.session import MARKER_PREFIX
from unhang.runners.sweep import KILL_PATIENCE, TERM_PATIENCE

if sys.platform == "win32":
    from unhang.runners.windows.job import Job as Group
else:
    from unhang.runners.session import Session as Group


class Tree:
    """Starts `command` away from our terminal. It dies with us, even if we are killed.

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
        # With our own markers too: if we are part of someone's tree, so is this one.
        whole = raw_environment() if env is None else _raw({**env, **markers()}.items())
        self._group = Group(command, whole | _usual_raw(tuple((extra_env or {}).items())), **options)
        self.process = self._group.process

    def send_signal(self, number: int) -> None:
        """Signals the root's process group, as a terminal would."""
        self._group.send_signal(number)

    def stop(self, patience: float = TERM_PATIENCE) -> None:
        """SIGTERM for all, and SIGKILL after `patience` seconds. Blocks until they are gone; the pipes stay open.

        Safe from any thread, more than once, and after the root has exited: it then stops what the root left.
        """
        self._group.stop(patience)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(KILL_PATIENCE)
        self.release()

    def release(self) -> None:
        """Lets whatever still runs live on."""
        self._group.release()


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
