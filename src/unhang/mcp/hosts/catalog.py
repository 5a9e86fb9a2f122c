"""The hosts that we know: where each keeps its servers, and how long it waits for a tool."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path

# The shortest limit of any host, which is also that of the TypeScript SDK that most hosts are built on.
SHORTEST_LIMIT = 60


@dataclass(frozen=True)
class Host:
    name: str
    key: str = "mcpServers"
    limit: float = SHORTEST_LIMIT
    # The key in a server's entry that replaces `limit`, and the seconds in its unit.
    limit_key: str | None = None
    limit_unit: float = 1
    # The same at the top of the file, in seconds.
    file_limit_key: str | None = None


CLAUDE_DESKTOP = Host("Claude Desktop")
CLAUDE_CODE = Host("Claude Code", limit=1800, limit_key="timeout", limit_unit=0.001)
CURSOR = Host("Cursor", limit=300)
VS_CODE = Host("VS Code", "servers", limit=float("inf"))
CODEX = Host("Codex", "mcp_servers", limit=300, limit_key="tool_timeout_sec")
GEMINI = Host("Gemini CLI", limit=600, limit_key="timeout", limit_unit=0.001)
WINDSURF = Host("Windsurf")
ZED = Host("Zed", "context_servers", limit_key="timeout", file_limit_key="context_server_timeout")
COPILOT = Host("Copilot")
UNKNOWN = Host("an unknown host")

# How a host's file ends, wherever it is. The first that fits counts.
_ENDINGS = {
    "/claude_desktop_config.json": CLAUDE_DESKTOP,
    "/.claude.json": CLAUDE_CODE,
    "/.mcp.json": CLAUDE_CODE,
    "/.cursor/mcp.json": CURSOR,
    "/.gemini/settings.json": GEMINI,
    "/mcp_config.json": WINDSURF,
    "/.copilot/mcp-config.json": COPILOT,
}
_PROJECT_FILES = (
    ".mcp.json",
    ".cursor/mcp.json",
    ".vscode/mcp.json",
    ".codex/config.toml",
    ".gemini/settings.json",
    ".zed/settings.json",
)


def hosts_of(path: Path) -> list[Host]:
    """The host that reads each of the keys under which this file may list servers."""
    name = path.absolute().as_posix().lower()
    by_path = next((host for ending, host in _ENDINGS.items() if name.endswith(ending)), UNKNOWN)
    return [by_path, VS_CODE, CODEX, ZED]


def user_files() -> list[Path]:
    home, apps = Path.home(), _app_directory()
    config = Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config")
    store = Path(os.environ.get("LOCALAPPDATA") or home) / "Packages/Claude_pzs8sxrjxfjjc/LocalCache/Roaming"
    candidates = [
        apps / "Claude/claude_desktop_config.json",
        store / "Claude/claude_desktop_config.json",
        home / ".claude.json",
        home / ".cursor/mcp.json",
        apps / "Code/User/mcp.json",
        home / ".copilot/mcp-config.json",
        Path(os.environ.get("CODEX_HOME") or home / ".codex") / "config.toml",
        home / ".gemini/settings.json",
        home / ".codeium/windsurf/mcp_config.json",
        *(directory / name for directory in (config, apps) for name in ("devin/mcp_config.json", "zed/settings.json")),
    ]
    return _existing(candidates)


def all_files() -> list[Path]:
    """The user's files, then those of the project in the working directory."""
    projects = [Path(name).absolute() for name in _PROJECT_FILES if os.path.isfile(name)]  # The directory may be gone.
    return _existing([*user_files(), *projects])


def is_shared(path: Path) -> bool:
    """Whether this is a project's file, which other people get with the project."""
    name = path.absolute().as_posix().lower()
    mine = {file.resolve() for file in user_files()}
    return name.endswith(tuple(f"/{ending}" for ending in _PROJECT_FILES)) and path.resolve() not in mine


def _existing(paths: list[Path]) -> list[Path]:
    unique: dict[str, Path] = {}
    for path in filter(os.path.isfile, paths):
        unique.setdefault(os.path.realpath(path), path)
    return list(unique.values())


def _app_directory() -> Path:
    defaults = {"darwin": "Library/Application Support", "win32": "AppData/Roaming"}
    variables = {"darwin": "", "win32": "APPDATA"}
    chosen = os.environ.get(variables.get(sys.platform, "XDG_CONFIG_HOME"))
    return Path(chosen) if chosen else Path.home() / defaults.get(sys.platform, ".config")
