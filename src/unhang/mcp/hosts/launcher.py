"""Finds the `unhang` program that a host will be able to start, today and next month."""

import shutil
import sys
import sysconfig
from pathlib import Path

from unhang.core.problems import UnhangError

_REMEDY = "Install unhang for good, with `uv tool install` or `pipx install`, and run that copy."


def find_launcher() -> str:
    """An absolute path, as desktop hosts start their servers with a bare PATH."""
    if cache := _cache_around(Path(sys.prefix)):
        raise UnhangError(f"This unhang runs from the cache {cache}, which may be emptied at any time. {_REMEDY}")
    started = Path(sys.argv[0]).absolute()
    for directory in (started.parent, sysconfig.get_path("scripts")):
        if program := shutil.which(Path(directory, "unhang")):
            return str(program)
    raise UnhangError(f"The unhang program is not installed beside {sys.executable}. {_REMEDY}")


def _cache_around(environment: Path) -> Path | None:
    # uv and pipx tag their caches. The environment itself does not count: uv tags every one that it makes.
    for directory in environment.resolve().parents:
        if (directory / "CACHEDIR.TAG").exists() or directory.name.startswith(("archive-v", "environments-v")):
            return directory
    return None
