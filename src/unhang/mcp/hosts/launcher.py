"""Finds the `unhang` program that a host will be able to start, today and next month."""

import os
import sys
import sysconfig
from pathlib import Path

from unhang.core.problems import UnhangError

_REMEDY = "Install unhang for good, with `uv tool install` or `pipx install`, and run that copy."
# What a desktop app starts may not read these, unless the user has let that app in.
_GUARDED_ON_MACOS = ("Desktop", "Documents", "Downloads", "Library/Mobile Documents", "Library/CloudStorage")


def find_launcher() -> str:
    """An absolute path, as desktop hosts start their servers with a bare PATH.

    A link is not followed: pipx and uv keep the link in place when they upgrade what it leads to.
    """
    if cache := _cache_around(Path(sys.prefix)):
        raise UnhangError(f"This unhang runs from the cache {cache}, which may be emptied at any time. {_REMEDY}")
    if sys.platform == "darwin" and (folder := _guarded_folder()):
        raise UnhangError(f"This unhang is in {folder}, which macOS may not let a host's servers read. {_REMEDY}")
    for directory in (Path(sys.argv[0]).absolute().parent, sysconfig.get_path("scripts")):
        program = Path(directory, "unhang.exe" if sys.platform == "win32" else "unhang")
        if os.path.isfile(program) and os.access(program, os.X_OK):
            return str(program)
    raise UnhangError(f"The unhang program is not installed beside {sys.executable}. {_REMEDY}")


def _cache_around(environment: Path) -> Path | None:
    # uv and pipx tag their caches. The environment itself does not count: uv tags every one that it makes.
    for directory in environment.resolve().parents:
        if (directory / "CACHEDIR.TAG").exists() or directory.name.startswith(("archive-v", "environments-v")):
            return directory
    return None


def _guarded_folder() -> Path | None:
    above_us = {*Path(sys.prefix).resolve().parents, *Path(__file__).resolve().parents}
    return next((folder for name in _GUARDED_ON_MACOS if (folder := Path.home().resolve() / name) in above_us), None)
