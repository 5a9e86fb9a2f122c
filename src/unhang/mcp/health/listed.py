"""The servers that the user's hosts list, as targets to check."""

import os
import re
from functools import partial
from pathlib import Path

from unhang.config import ServerSettings
from unhang.core.problems import UnhangError
from unhang.journal.health import Check, Step
from unhang.mcp.credentials import Credentials
from unhang.mcp.health.checking import Target
from unhang.mcp.hosts import catalog
from unhang.mcp.hosts.entries import Left, check_runs_here, check_streamable, launch_table, target_of
from unhang.mcp.hosts.files import UNKNOWN_SHAPE, HostFile, Server
from unhang.mcp.hosts.tree import Node

# What Codex and the MCP SDKs hand a server, on any of the three systems.
_BASICS = re.compile(
    r"HOME|LANG|LC_ALL|LOGNAME|PATH|SHELL|TERM|TMPDIR|TZ|USER|(LOCAL)?APPDATA|COMSPEC|HOME(DRIVE|PATH)|PATHEXT"
    r"|PROCESSOR_ARCHITECTURE|PROGRAMFILES|SYSTEM(DRIVE|ROOT)|TE?MP|USER(NAME|PROFILE)"
)
# Gemini CLI withholds a variable whose name has one of these in it, or whose value looks like a secret.
_WITHHELD = re.compile(
    r"AUTH|CERT|CRED(S|ENTIAL)|KEY|PASSW(OR)?D|PRIVATE|SECRET|TOKEN|(CLIENT|TENANT)_ID|CONNECTION_STRING"
    r"|^(DATABASE_URL|DB_URI|SLACK_WEBHOOK_URL)$",
    re.IGNORECASE,
)


def servers_of_hosts() -> tuple[list[Target], list[Check]]:
    """Those to check, and a finding for each that cannot be.

    The working directory is not looked at: checking a project's file would run a stranger's commands.
    """
    targets, others = [], []
    for path in catalog.user_files():
        try:
            file = HostFile.read(path)
        except UnhangError as problem:
            others.append(Check(str(path), False, (Step("start", False, 0, str(problem)),)))
            continue
        others += [Check(f"{keys} ({path})", True, skipped=UNKNOWN_SHAPE) for keys in file.unknown_shapes()]
        for server in file.servers():
            name = f"{server.name} ({', '.join(filter(None, [server.host.name, server.project]))})"
            try:
                targets.append(_target(name, server))
            except Left as reason:
                others.append(Check(name, True, skipped=str(reason)))
    return targets, others


def _target(name: str, server: Server) -> Target:
    holder, key = launch_table(server.entry)
    entry = server.entry.value() | holder.value()
    expand = partial(_expand, server.host)

    def table(*keys: str) -> dict[str, str]:
        found = (entry[key] for key in keys if isinstance(entry.get(key), dict))
        return {name: expand(str(value)) for each in found for name, value in each.items()}

    if entry.get("disabled") is True or entry.get("enabled") is False:
        raise Left("it is turned off")
    if "envFile" in entry:
        raise Left("only its host reads its envFile")
    check_runs_here(entry)
    words = [expand(word) for word in target_of(server)]
    if not words:
        raise Left("it has no command or URL, so the host itself provides it")
    if key in entry:
        cwd = expand(entry["cwd"]) if isinstance(entry.get("cwd"), str) else server.project
        if cwd and not os.path.isdir(cwd):
            raise Left("its directory is gone")
        settings = ServerSettings(command=tuple(words), env=table("env", "environment"))
        return Target(name, settings, cwd, inherited=_inherited(server))
    check_streamable(entry, words[0])
    headers = table("headers", "http_headers")
    headers |= {header: _value_of(variable) for header, variable in table("env_http_headers").items()}
    if variable := entry.get("bearer_token_env_var"):
        headers["Authorization"] = f"Bearer {_value_of(str(variable))}"
    return Target(name, ServerSettings(url=words[0], headers=headers), host_signs_in=not headers, is_expanded=True)


def _inherited(server: Server) -> dict[str, str]:
    """The part of our environment that the server would get, if its host had been started from here."""
    asked_for = [node.scalar for node in (server.entry.get("env_vars") or Node()).children]  # Codex's.

    def is_passed_on(name: str, value: str) -> bool:
        if server.host.passes_on == "all" or name in asked_for or _BASICS.fullmatch(name):
            return True
        is_secret = _WITHHELD.search(name) or Credentials(value=value).secrets
        return server.host.passes_on == "all but secrets" and not is_secret

    return {name: value for name, value in os.environ.items() if is_passed_on(name, value)}


def _expand(host: catalog.Host, text: str) -> str:
    def filled_in(placeholder: re.Match[str]) -> str:
        if placeholder.lastgroup == "if_set":
            return os.environ.get(placeholder["if_set"], placeholder[0])
        name, has_default, default = placeholder[1].partition(":-")
        if name == "userHome":
            return str(Path.home())
        return os.environ.get(name) or default if has_default else _value_of(name)

    return re.sub(host.placeholder, filled_in, text) if host.placeholder else text


def _value_of(variable: str) -> str:
    if variable not in os.environ:
        raise Left(f"it needs ${{{variable}}}, which has no value here")
    return os.environ[variable]
