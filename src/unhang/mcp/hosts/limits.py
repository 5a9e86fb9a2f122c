"""How long a host waits for a server's tool, and the proxy's options that make our answer come first."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from unhang.core.problems import UnhangError
from unhang.mcp.hosts import catalog
from unhang.mcp.hosts.files import HostFile, Server
from unhang.mcp.proxy.settings import DEFAULT_MAX_BUDGET

MAX_BUDGET = 300
# Our answer must reach the host before the host's own clock runs out.
MARGIN = 5
CLAUDE_CODE_LIMIT = "MCP_TOOL_TIMEOUT"


def budget_options(file: HostFile, server: Server) -> list[str]:
    limit = next(_limits_set(file, server), server.host.limit)
    usable = max(limit - MARGIN, limit * 0.9)
    options = ["--budget", f"{min(usable, MAX_BUDGET):g}"]
    # Progress stretches a budget, but most hosts that ask for it do not stretch their own limit.
    if usable < DEFAULT_MAX_BUDGET and not server.host.restarts_clock:
        options += ["--max-budget", f"{usable:g}"]
    return options


def _limits_set(file: HostFile, server: Server) -> Iterator[float]:
    """In seconds, the strongest setting first."""
    host = server.host
    settings = [server.entry.scalar_at(host.limit_key), file.tree.root.scalar_at(*host.file_limit_key.split("."))]
    if host is catalog.CLAUDE_CODE:
        settings += _claude_code_limits(file.path, server)
    for setting in settings:
        with suppress(TypeError, ValueError, OverflowError):
            seconds = float(setting) * host.limit_unit  # type: ignore[arg-type]
            if seconds >= 1:  # Claude Code ignores less, and anywhere it is seconds mistaken for milliseconds.
                yield seconds


def _claude_code_limits(path: Path, server: Server) -> Iterator[object]:
    project = path.parent if path.name.lower() == ".mcp.json" else server.project
    of_project = [Path(project, ".claude", name) for name in ("settings.local.json", "settings.json") if project]
    for settings in [*of_project, catalog.directory_of(catalog.CLAUDE_CODE) / "settings.json"]:
        with suppress(UnhangError):
            yield HostFile.read(settings).tree.root.scalar_at("env", CLAUDE_CODE_LIMIT)
    yield os.environ.get(CLAUDE_CODE_LIMIT)
