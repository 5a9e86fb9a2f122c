"""Where the user's files are."""

import os
import sys


def config_directory() -> str:
    if plain := _on_linux("XDG_CONFIG_HOME", ".config"):
        return plain
    import platformdirs

    return platformdirs.user_config_dir("unhang", appauthor=False)


def state_directory() -> str:
    if plain := _on_linux("XDG_STATE_HOME", ".local/state"):
        return plain
    import platformdirs

    usual = platformdirs.user_state_dir("unhang", appauthor=False)
    return outside_app_data(usual, os.path.expanduser("~")) if sys.platform == "win32" else usual


def _on_linux(variable: str, in_home: str) -> str | None:
    """The plain case, since importing platformdirs takes a sixth of a hook's time."""
    base = os.environ.get(variable) or os.path.join(os.environ.get("HOME", ""), in_home)
    return os.path.join(base, "unhang") if sys.platform == "linux" and os.path.isabs(base) else None


def outside_app_data(usual: str, home: str) -> str:
    """Windows gives all that a packaged app starts a private copy of AppData, where no terminal would find a journal.

    A journal that release 0.1.0 made there, or in Claude Desktop's copy, stays in use.
    """
    from glob import escape, glob

    shared = os.path.join(home, ".unhang")
    private = glob(
        os.path.join(escape(os.path.dirname(usual)), "Packages", "Claude_*", "LocalCache", "Local", "unhang")
    )
    in_use = (each for each in (shared, usual, *private) if os.path.exists(os.path.join(each, "journal.db")))
    return next(in_use, shared)


def is_path(location: str) -> bool:
    """Whether the location of a journal names a file."""
    return location.lower() != "memory" and "://" not in location
