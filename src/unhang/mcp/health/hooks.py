"""Whether our hooks can fire in each host that has them, and when they last did."""

import os
import re
from collections.abc import Callable
from contextlib import suppress

from unhang.core.durations import format_duration
from unhang.core.problems import UnhangError
from unhang.journal.health import Check, Step
from unhang.mcp.hosts import catalog
from unhang.mcp.hosts.files import HostFile
from unhang.mcp.hosts.hooks import HOW_TO_TRUST, Hook, our_hooks


def check_hooks(since_fired: Callable[[str], float | None]) -> list[Check]:
    """`since_fired` gives the seconds since a host's hook last ran, or None if it never has."""
    checks = []
    for name, path in catalog.hook_files().items():
        title = f"hooks ({catalog.WITH_HOOKS[name].name})"
        try:
            file = HostFile.read(path, missing_ok=True)
            if not (hooks := list(our_hooks(file))):
                continue
            obstacle, seconds = _obstacle(file, hooks), since_fired(name)
        except UnhangError as problem:
            obstacle = str(problem)
        if obstacle:
            checks.append(Check(title, False, (Step("start", False, 0, obstacle),)))
        elif seconds is None:
            checks.append(Check(title, True, skipped="they have not fired yet. Restart the host, and give it a task"))
        else:
            checks.append(Check(title, True, (Step("start", True, 0, f"last fired {format_duration(seconds)} ago"),)))
    return checks


def _obstacle(file: HostFile, hooks: list[Hook]) -> str | None:
    root = file.tree.root
    if root.scalar_at("disableAllHooks") is True or root.scalar_at("hooksConfig", "enabled") is False:
        return f"hooks are switched off in {file.path}"
    if gone := [hook.program for hook in hooks if os.path.isabs(hook.program) and not os.path.exists(hook.program)]:
        return f"{gone[0]} is gone. Run unhang unwrap, then unhang wrap --hooks"
    return HOW_TO_TRUST if hooks[0].host == "codex" and not _codex_trusts(file, hooks) else None


def _codex_trusts(file: HostFile, hooks: list[Hook]) -> bool:
    """Codex files its trust under a key such as `PATH/hooks.json:pre_tool_use:0:0`."""
    trusted: list[str] = []
    with suppress(UnhangError, KeyError, TypeError, AttributeError):
        states = HostFile.read(file.path.with_name("config.toml")).tree.root.value()["hooks"]["state"]
        trusted = [key for key, state in states.items() if state.get("trusted_hash") and state.get("enabled", True)]
    for hook in hooks:
        event = re.sub(r"\B([A-Z])", r"_\1", hook.event).lower()
        if not any(key.endswith(f"{file.path.name}:{event}:{hook.place[0]}:{hook.place[1]}") for key in trusted):
            return False
    return True
