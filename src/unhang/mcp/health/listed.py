"""The servers that the user's hosts list, as targets to check."""

import os
import re
from pathlib import Path
from typing import Any

from unhang.config import ServerSettings
from unhang.core.problems import UnhangError
from unhang.journal.health import Check, Step
from unhang.mcp.health.checking import Target
from unhang.mcp.hosts import catalog
from unhang.mcp.hosts.entries import Left, check_streamable, launch_table, target_of
from unhang.mcp.hosts.files import HostFile, Server

_PLACEHOLDER = re.compile(r"\$\{([^}]*)\}")


def servers_of_hosts() -> tuple[list[Target], list[Check]]:
    """Those to check, and a finding for each that cannot be.

    The working directory is not looked at: checking a project's file would run a stranger's commands.
    """
    targets, others = [], []
    for path in catalog.user_files():
        try:
            servers = HostFile.read(path).servers()
        except UnhangError as problem:
            others.append(Check(str(path), False, (Step("start", False, 0, str(problem)),)))
            continue
        for server in servers:
            name = f"{server.name} ({', '.join(filter(None, [server.host.name, server.project]))})"
            try:
                targets.append(_target(name, server))
            except Left as reason:
                others.append(Check(name, True, skipped=str(reason)))
    return targets, others


def _target(name: str, server: Server) -> Target:
    holder, key = launch_table(server.entry)
    entry = server.entry.value() | holder.value()
    if entry.get("disabled") is True or entry.get("enabled") is False:
        raise Left("it is turned off")
    if "envFile" in entry:
        raise Left("only its host reads its envFile")
    words = [_expand(word) for word in target_of(server)]
    if not words:
        raise Left("it has no command or URL, so the host itself provides it")
    if key in entry:
        cwd = _expand(entry["cwd"]) if isinstance(entry.get("cwd"), str) else server.project
        if cwd and not os.path.isdir(cwd):
            raise Left("its directory is gone")
        return Target(name, ServerSettings(command=tuple(words), env=_table(entry, "env")), cwd)
    check_streamable(entry, words[0])
    headers = _table(entry, "headers") | _table(entry, "http_headers")
    headers |= {header: _expand(f"${{{variable}}}") for header, variable in _table(entry, "env_http_headers").items()}
    if variable := entry.get("bearer_token_env_var"):
        headers["Authorization"] = _expand(f"Bearer ${{{variable}}}")
    return Target(name, ServerSettings(url=words[0], headers=headers), host_signs_in=not headers, is_expanded=True)


def _table(entry: dict[str, Any], key: str) -> dict[str, str]:
    table = entry.get(key)
    return {name: _expand(str(value)) for name, value in table.items()} if isinstance(table, dict) else {}


def _expand(text: str) -> str:
    def value_of(placeholder: re.Match[str]) -> str:
        name, has_default, default = placeholder[1].removeprefix("env:").partition(":-")
        value = str(Path.home()) if name == "userHome" else os.environ.get(name)
        if value is None and not has_default:
            raise Left(f"it needs ${{{name}}}, which has no value here")
        return value or default

    return _PLACEHOLDER.sub(value_of, text)
