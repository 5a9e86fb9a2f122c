"""What a new process would inherit, and a warm worker must be told: directory, environment and import path."""

import importlib
import os
import sys
from typing import Any, NamedTuple

from unhang.runners.tree import markers, raw_environment, working_directory


class Surroundings(NamedTuple):
    cwd: str | None
    environment: dict[Any, Any]
    path: list[str]
    argv: list[str]

    @classmethod
    def here(cls) -> "Surroundings":
        return cls(working_directory(), dict(raw_environment()), sys.path[:], sys.argv[:])

    def still_hold(self) -> bool:
        return self == (working_directory(), raw_environment(), sys.path, sys.argv)

    def adopt(self) -> None:
        if self.cwd and self.cwd != working_directory():
            os.chdir(self.cwd)
        wanted = {os.fsdecode(name): os.fsdecode(value) for name, value in self.environment.items()} | markers()
        for name in os.environ.keys() - wanted.keys():
            del os.environ[name]
        os.environ.update({name: value for name, value in wanted.items() if os.environ.get(name) != value})
        sys.path[:], sys.argv[:] = self.path, self.argv
        importlib.invalidate_caches()
