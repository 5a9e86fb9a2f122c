"""The hosts that we know: where each keeps its servers and hooks, and how it treats a server."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

# The shortest limit of any host, which is also that of the TypeScript SDK that most hosts are built on.
SHORTEST_LIMIT = 60


@dataclass(frozen=True)
class Host:
    name: str
    key: str = "mcpServers"
    # How long it waits for a tool, in seconds.
    limit: float = SHORTEST_LIMIT
    # The keys that replace `limit`, in a server's entry and for the whole file, and the seconds in their unit.
    limit_key: str = ""
    file_limit_key: str = ""
    limit_unit: float = 1
    # Whether a server's report of progress is known to start that time anew.
    restarts_clock: bool = False
    # Which of its own environment variables it hands to a server.
    passes_on: Literal["all", "all but secrets", "the basics"] = "the basics"
    # How its file names a variable that it is to fill in.
    placeholder: str | None = r"\$\{(?:env:)?([^}]*)\}"


CLAUDE_DESKTOP = Host("Claude Desktop")
CLAUDE_CODE = Host("Claude Code", limit=1800, limit_key="timeout", limit_unit=0.001, passes_on="all")
CURSOR = Host("Cursor", limit=300)
VS_CODE = Host("VS Code", "servers", limit=float("inf"), passes_on="all")
CODEX = Host("Codex", "mcp_servers", limit=300, limit_key="tool_timeout_sec", placeholder=None)
GEMINI = Host(
    "Gemini CLI",
    limit=600,
    limit_key="timeout",
    limit_unit=0.001,
    passes_on="all but secrets",
    placeholder=r"\$\{([^}]*)\}|\$(?P<if_set>\w+)",
)
OPENCODE = Host(
    "opencode",
    "mcp",
    limit_key="timeout",
    file_limit_key="experimental.mcp_timeout",
    limit_unit=0.001,
    restarts_clock=True,
    passes_on="all",
    placeholder=r"\{(?:env:|(?=file:))([^}]*)\}",
)
WINDSURF = Host("Windsurf")
ZED = Host("Zed", "context_servers", limit_key="timeout", file_limit_key="context_server_timeout", passes_on="all")
COPILOT = Host("Copilot", limit_key="timeout", limit_unit=0.001)
UNKNOWN = Host("an unknown host")

# The hosts that have hooks, by the name that `unhang hook` takes.
WITH_HOOKS = {"claude-code": CLAUDE_CODE, "codex": CODEX, "gemini-cli": GEMINI}

# How a host's file ends, wherever it is. The first that fits counts.
_ENDINGS = {
    "/claude_desktop_config.json": CLAUDE_DESKTOP,
    "/.claude.json": CLAUDE_CODE,
    "/.mcp.json": CLAUDE_CODE,
    "/.cursor/mcp.json": CURSOR,
    "/.gemini/settings.json": GEMINI,
    "/mcp_config.json": WINDSURF,
    "/mcp-config.json": COPILOT,
}
_PROJECT_FILES = (
    ".mcp.json",
    ".cursor/mcp.json",
    ".vscode/mcp.json",
    ".codex/config.toml",
    ".gemini/settings.json",
    ".zed/settings.json",
    *(f"{directory}opencode.{suffix}" for directory in ("", ".opencode/") for suffix in ("json", "jsonc")),
)
_HOOK_FILES = {
    ".claude/settings.json": "claude-code",
    ".claude/settings.local.json": "claude-code",
    ".codex/hooks.json": "codex",
    ".gemini/settings.json": "gemini-cli",
}


def hosts_of(path: Path) -> list[Host]:
    """The host that reads each of the keys under which this file may list servers."""
    name = path.absolute().as_posix().lower()
    by_path = next((host for ending, host in _ENDINGS.items() if name.endswith(ending)), UNKNOWN)
    return [by_path, VS_CODE, CODEX, ZED, OPENCODE]


def user_files() -> list[Path]:
    home, apps, config = Path.home(), _app_directory(), _path_in("XDG_CONFIG_HOME", ".config")
    store = _path_in("LOCALAPPDATA") / "Packages/Claude_pzs8sxrjxfjjc/LocalCache/Roaming"
    candidates = [
        apps / "Claude/claude_desktop_config.json",
        store / "Claude/claude_desktop_config.json",
        _path_in("CLAUDE_CONFIG_DIR") / ".claude.json",
        home / ".cursor/mcp.json",
        apps / "Code/User/mcp.json",
        *sorted(apps.glob("Code/User/profiles/*/mcp.json")),
        _path_in("COPILOT_HOME", ".copilot") / "mcp-config.json",
        directory_of(CODEX) / "config.toml",
        directory_of(GEMINI) / "settings.json",
        *(config / "opencode" / name for name in ("opencode.json", "opencode.jsonc", "config.json")),
        _path_in("OPENCODE_CONFIG"),
        home / ".codeium/windsurf/mcp_config.json",
        *(directory / name for directory in (config, apps) for name in ("devin/mcp_config.json", "zed/settings.json")),
    ]
    return _existing(candidates)


def all_files(*, with_hooks: bool) -> list[Path]:
    """The user's files, then those of the project in the working directory."""
    names = [*_PROJECT_FILES, *(_HOOK_FILES if with_hooks else ())]
    projects = [Path(name).absolute() for name in names if os.path.isfile(name)]  # The directory may be gone.
    return _existing([*user_files(), *(hook_files().values() if with_hooks else ()), *projects])


def is_shared(path: Path) -> bool:
    """Whether this is a project's file, which other people get with the project."""
    name = path.absolute().as_posix().lower()
    mine = {file.resolve() for file in [*user_files(), *hook_files().values()]}
    endings = [ending for ending in (*_PROJECT_FILES, *_HOOK_FILES) if ".local." not in ending]
    return name.endswith(tuple(f"/{ending}" for ending in endings)) and path.resolve() not in mine


def directory_of(host: Host) -> Path:
    """The user's own settings for one of `WITH_HOOKS`."""
    return {
        CLAUDE_CODE: _path_in("CLAUDE_CONFIG_DIR", ".claude"),
        CODEX: _path_in("CODEX_HOME", ".codex"),
        GEMINI: _path_in("GEMINI_CLI_HOME") / ".gemini",
    }[host]


def hook_files() -> dict[str, Path]:
    """Where the user's hooks belong, for each of `WITH_HOOKS` that has been used here. The file may not exist."""
    return {
        name: directory_of(host) / ("hooks.json" if host is CODEX else "settings.json")
        for name, host in WITH_HOOKS.items()
        if os.path.isdir(directory_of(host)) or (host is CLAUDE_CODE and os.path.isfile(Path.home() / ".claude.json"))
    }


def hook_host_of(path: Path) -> str | None:
    """Which of `WITH_HOOKS` reads hooks from this file."""
    name = path.absolute().as_posix().lower()
    by_ending = (host for ending, host in _HOOK_FILES.items() if name.endswith(f"/{ending}"))
    by_place = (host for host, file in hook_files().items() if file.resolve() == path.resolve())
    return next(by_ending, None) or next(by_place, None)


def each_once(paths: list[Path]) -> list[Path]:
    """Links may lead to one file by several paths."""
    unique: dict[str, Path] = {}
    for path in paths:
        unique.setdefault(os.path.realpath(path), path)
    return list(unique.values())


def _existing(paths: list[Path]) -> list[Path]:
    return each_once(list(filter(os.path.isfile, paths)))


def _path_in(variable: str, otherwise: str = "") -> Path:
    return Path(os.environ.get(variable) or Path.home() / otherwise)


def _app_directory() -> Path:
    if sys.platform == "darwin":
        return Path.home() / "Library/Application Support"
    return _path_in("APPDATA", "AppData/Roaming") if sys.platform == "win32" else _path_in("XDG_CONFIG_HOME", ".config")
