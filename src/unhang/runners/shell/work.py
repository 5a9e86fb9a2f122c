"""A command as the guard's work."""

import os
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from functools import partial
from typing import IO, Any

from unhang.core.command_secrets import redact_command
from unhang.core.commands import ShellResult
from unhang.core.ending import Ending
from unhang.core.exit_codes import describe_exit, judge_exit
from unhang.core.status import Reason, Status
from unhang.core.targets import ProcessTarget
from unhang.runners.context import CallContext
from unhang.runners.shell.capture import Capture
from unhang.runners.shell.environment import unattended
from unhang.runners.shell.pump import discard_from_now_on, pump
from unhang.runners.tree import Tree, working_directory
from unhang.runners.work import Work

Path = str | os.PathLike[str]

_SHELL = "cmd.exe" if sys.platform == "win32" else "/bin/sh"


class Launch:
    """One run of the command. A retry gets a new one while this may still be dying."""

    def __init__(self) -> None:
        self.stdout, self.stderr = Capture(), Capture()
        self.tree: Tree | None = None
        # Raced for by `run`, when the command exits, and by the guard's order to stop. So a late order spares the
        # background jobs of a command that ended by itself, and an exit that we provoked is never believed.
        self.undecided = threading.Lock()
        self.stopping = threading.Lock()

    def stop(self) -> None:
        with self.stopping:
            if self.tree and self.undecided.acquire(blocking=False):
                self.tree.stop()

    def result(self, returncode: int | None) -> ShellResult:
        truncated = self.stdout.truncated or self.stderr.truncated
        return ShellResult(returncode, self.stdout.text(), self.stderr.text(), truncated)


class ShellWork(Work):
    """A string is run by the system's shell, and a list as it is. `env` replaces the environment."""

    default_grace = 0.0
    killable = True
    parameters = frozenset({"command", "cwd", "env", "input"})
    shares_identity = True
    redact = staticmethod(redact_command)

    def __init__(
        self,
        command: str | Sequence[Path],
        *,
        cwd: Path | None = None,
        env: Mapping[str, str] | None = None,
        input: str | bytes | None = None,
    ) -> None:
        if not isinstance(input, str | bytes | None):
            raise TypeError(f"input must be str or bytes, not {type(input).__name__}.")
        self.command = _checked_command(command)
        self._cwd = None if cwd is None else os.path.realpath(cwd)
        self._env = None if env is None else _checked_env(env)
        self._input = input
        self._launch: Launch | None = None
        where = self._cwd or working_directory()
        self.arguments = {"command": self.command, "cwd": where, "env": self._env, "input": input}

    def run(self, context: CallContext) -> Ending:
        launch = self._launch = Launch()
        try:
            data = self._input.encode(errors="surrogateescape") if isinstance(self._input, str) else self._input
            tree = launch.tree = self._start()
        except (OSError, ValueError) as error:
            return Ending(Status.FAILED, error=self._explain(error), never_began=True)
        context.on_cancel(launch.stop)
        streams = ((1, tree.process.stdout, launch.stdout), (2, tree.process.stderr, launch.stderr))
        sinks = {pipe: partial(self._take, context, number, kept) for number, pipe, kept in streams if pipe}
        try:
            held = pump(tree.process, dict(sinks), data)
        except BaseException:
            launch.stop()
            _close(list(sinks))
            raise
        return self._finish(launch, tree, held)

    def target(self) -> ProcessTarget | None:
        tree = self._launch and self._launch.tree
        return ProcessTarget(tree.process.pid) if tree else None

    def partial(self) -> ShellResult:
        return (self._launch or Launch()).result(None)

    def _streams(self) -> dict[str, Any]:
        stdin = subprocess.PIPE if self._input else subprocess.DEVNULL
        return {"stdin": stdin, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}

    def _start(self) -> Tree:
        return Tree(
            self.command,
            shell=isinstance(self.command, str),
            cwd=self._cwd,
            env=self._env,
            extra_env=unattended(self._env),
            bufsize=0,
            **self._streams(),
        )

    def _take(self, context: CallContext, stream: int, kept: Capture, chunk: bytes) -> bool:
        kept.add(chunk)
        context.progress()
        return True

    def _finish(self, launch: Launch, tree: Tree, held: list[IO[bytes]]) -> Ending:
        if not launch.undecided.acquire(blocking=False):
            with launch.stopping:  # Waits for the rest of the tree, for no longer than the patience of `Tree.stop`.
                _close(held)
            return Ending(Status.UNKNOWN, reason=Reason.CANCELLED, detail="The command was stopped.")
        ending = self._ending(launch.result(tree.process.returncode), tree.process.returncode)
        if ending.reason in (Reason.CRASHED, Reason.CANCELLED):
            tree.stop()  # What a killed shell leaves is the unfinished work, and no background job.
            _close(held)
        else:
            tree.release()
            for pipe in held:
                discard_from_now_on(pipe)
        return ending

    def _ending(self, result: ShellResult, code: int) -> Ending:
        if code == 0:
            return Ending(Status.OK, result, text=None if result.stderr else result.stdout)
        if doubt := judge_exit(self.command, code):
            return Ending(Status.UNKNOWN, result, doubt.reason, detail=doubt.detail)
        return Ending(Status.FAILED, result, detail=f"The command {describe_exit(code)}.")

    def _explain(self, error: OSError | ValueError) -> Exception:
        if isinstance(error, ValueError):
            return ValueError(f"The command was not started: {error}. Correct the command, its env or its input.")
        program = _SHELL if isinstance(self.command, str) else self.command[0]
        if self._cwd is not None and (error.filename == self._cwd or not os.path.isdir(self._cwd)):
            text = f"The working directory {self._cwd} cannot be used: {error.strerror}. Create it, or correct cwd."
        elif isinstance(error, FileNotFoundError) and " " in program and not os.path.exists(program):
            text = f"The program {program} was not found. No shell splits it: give each word by itself, or use sh -c."
        elif isinstance(error, FileNotFoundError):
            text = f"The program {program} was not found. Check its name, its #! line if it is a script, and PATH."
        elif isinstance(error, PermissionError):
            text = f"The program {program} may not be run: {error.strerror}. Check that it is an executable file."
        else:
            text = f"The program {program} could not be started: {error.strerror}."
        explained = type(error)(text)
        explained.errno = error.errno
        return explained


def _checked_command(command: str | Sequence[Path]) -> str | list[str]:
    if not isinstance(command, str | list | tuple) or not all(isinstance(word, str | os.PathLike) for word in command):
        raise TypeError("The command must be a string, or a list of strings and paths.")
    if not command or not command[0]:
        raise ValueError('The command is empty. Give a string such as "make test", or a list of words.')
    return command if isinstance(command, str) else [os.fspath(word) for word in command]


def _checked_env(env: Mapping[str, str]) -> dict[str, str]:
    if not hasattr(env, "items"):
        raise TypeError(f'env must be a mapping such as {{"NAME": "value"}}, not {type(env).__name__}.')
    for name, value in env.items():
        if not isinstance(name, str) or not isinstance(value, str | os.PathLike):
            raise TypeError(f"env[{name!r}] must be a string with a string for its name, not {type(value).__name__}.")
    return {name: os.fspath(value) for name, value in env.items()}


def _close(pipes: list[IO[bytes]]) -> None:
    for pipe in pipes:
        pipe.close()
