"""`unhang wrap` and `unhang unwrap`: put the proxy and our hooks into a host's config, or take them out."""

import shlex
from collections.abc import Callable
from pathlib import Path

import click

from unhang.core.problems import UnhangError
from unhang.core.redaction import printable, redact_text
from unhang.hooks.hosts import HOSTS, TIMEOUT
from unhang.mcp.hosts import catalog, wrapping
from unhang.mcp.hosts.files import UNKNOWN_SHAPE, HostFile
from unhang.mcp.hosts.hooks import HOW_TO_TRUST, add_hooks, remove_hooks
from unhang.mcp.hosts.launcher import find_launcher
from unhang.mcp.hosts.wrapping import Change
from unhang.system.directories import state_directory

_file = click.argument("file", required=False, type=click.Path(path_type=Path, readable=False))
_dry_run = click.option("--dry-run", is_flag=True, help="Show the change, and write nothing.")
_yes = click.option("--yes", "-y", is_flag=True, help="Do not ask.")


@click.command()
@_file
@click.option("--hooks", is_flag=True, help="Also guard the built-in tools of Claude Code, Codex and Gemini CLI.")
@_dry_run
@_yes
def wrap(file: Path | None, hooks: bool, dry_run: bool, yes: bool) -> None:
    """Put the proxy in front of each server in an MCP host's config.

    With no FILE, finds the configs of the known hosts and asks about each.
    """
    launcher = find_launcher()
    hook_hosts = _hosts_by_hook_file(file) if hooks else {}

    def edit(found: HostFile) -> Change:
        change = wrapping.wrap(found, launcher)
        if host := hook_hosts.get(found.path):
            timeout = round(TIMEOUT * (1000 if host == "gemini-cli" else 1))  # Only that one counts in milliseconds.
            change = change.then(lambda wrapped: add_hooks(wrapped, launcher, host, HOSTS[host].events, timeout))
            if host == "codex" and change.changed:
                change.advice.append(f"{HOW_TO_TRUST}.")
        elif file and not found.servers() and (keys := found.unknown_shapes()):
            raise UnhangError(
                f"{file}: {keys[0]} is left as it is: {UNKNOWN_SHAPE}. To edit it by hand, see docs/mcp.md."
            )
        if change.changed and catalog.is_shared(found.path):
            warning = "a project's file is shared with others, and this path to unhang is only on your machine."
            change.advice.append(f"Warning: {warning}")
        return change

    paths = [file] if file else _listed([*hook_hosts, *catalog.all_files(with_hooks=False)])
    _edit_files(paths, lambda path: HostFile.read(path, missing_ok=path in hook_hosts), edit, dry_run, yes)


@click.command()
@_file
@_dry_run
@_yes
def unwrap(file: Path | None, dry_run: bool, yes: bool) -> None:
    """Undo `unhang wrap`, hooks included, and keep all other changes to the file.

    With no FILE, finds the configs of the known hosts and asks about each.
    """
    paths = [file] if file else _listed(catalog.all_files(with_hooks=True))
    _edit_files(paths, HostFile.read, lambda found: wrapping.unwrap(found).then(remove_hooks), dry_run, yes)


def _hosts_by_hook_file(given: Path | None) -> dict[Path, str]:
    if given is None:
        if found := {path: host for host, path in catalog.hook_files().items()}:
            return found
        raise UnhangError("--hooks is for Claude Code, Codex and Gemini CLI, and none was found. Start yours once.")
    if host := catalog.hook_host_of(given):
        return {given: host}
    raise UnhangError(f"No host reads hooks from {given}. Leave out the file, and unhang finds the right one.")


def _listed(paths: list[Path]) -> list[Path]:
    if not paths:
        raise UnhangError("No config of a known MCP host was found. Give the path of the file that lists your servers.")
    paths = catalog.each_once(paths)
    _say("Found:")
    for path in paths:
        _say(f"  {path}")
    return paths


def _edit_files(
    paths: list[Path], read: Callable[[Path], HostFile], edit: Callable[[HostFile], Change], dry_run: bool, yes: bool
) -> None:
    problems = []
    for path in paths:
        try:
            file = read(path)
            change = edit(file)
            _show(change)
            if change.changed and not dry_run and (yes or _confirm()):
                backup = file.replace_with(change.file, Path(state_directory(), "backups"))
                _say("Saved. Restart the host to use it." + (f" The old file is kept as {backup}" if backup else ""))
        except UnhangError as problem:  # One broken file must not keep the user from the others.
            problems.append(str(problem))
    if problems:
        raise UnhangError(" ".join(problems))


def _show(change: Change) -> None:
    click.echo()
    _say(str(change.file.path), bold=True)
    for name, before, after in change.changed:
        _say(f"  {name}")
        for sign, words, color in ("-", before, "red"), ("+", after, "green"):
            if words:
                _say(f"    {sign} {redact_text(shlex.join(words))}", fg=color)
    left = change.left + [(keys, UNKNOWN_SHAPE) for keys in change.file.unknown_shapes()]
    for name, reason in left:
        _say(f"  {name} is left as it is: {reason}.")
    if not change.changed:
        _say("  Nothing to change." if left else "  It lists no MCP servers. Nothing to change.")
    for line in change.advice:
        _say(line, fg="yellow")


def _confirm() -> bool:
    try:
        return click.confirm("Make this change?")
    except click.Abort:
        raise click.UsageError(
            "There was no answer, so the file was left as it is. --yes skips the question."
        ) from None


def _say(line: str, fg: str | None = None, bold: bool | None = None) -> None:
    click.secho(printable(line), fg=fg, bold=bold)
