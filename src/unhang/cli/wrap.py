"""`unhang wrap` and `unhang unwrap`: put the proxy in front of a host's servers, or take it away."""

import shlex
from collections.abc import Callable
from pathlib import Path

import click

from unhang.core.problems import UnhangError
from unhang.core.redaction import printable, redact_text
from unhang.mcp.hosts import catalog, wrapping
from unhang.mcp.hosts.files import UNKNOWN_SHAPE, HostFile
from unhang.mcp.hosts.launcher import find_launcher
from unhang.system.directories import state_directory

_file = click.argument("file", required=False, type=click.Path(path_type=Path, readable=False))
_dry_run = click.option("--dry-run", is_flag=True, help="Show the change, and write nothing.")
_yes = click.option("--yes", "-y", is_flag=True, help="Do not ask.")


@click.command()
@_file
@_dry_run
@_yes
def wrap(file: Path | None, dry_run: bool, yes: bool) -> None:
    """Put the proxy in front of each server in an MCP host's config.

    With no FILE, finds the configs of the known hosts and asks about each.
    """
    launcher = find_launcher()
    _edit_files(file, lambda found: wrapping.wrap(found, launcher), dry_run, yes, warn_if_shared=True)


@click.command()
@_file
@_dry_run
@_yes
def unwrap(file: Path | None, dry_run: bool, yes: bool) -> None:
    """Undo `unhang wrap`, and keep all other changes to the file.

    With no FILE, finds the configs of the known hosts and asks about each.
    """
    _edit_files(file, wrapping.unwrap, dry_run, yes, warn_if_shared=False)


def _edit_files(
    given: Path | None, edit: Callable[[HostFile], wrapping.Change], dry_run: bool, yes: bool, warn_if_shared: bool
) -> None:
    problems = []
    for path in [given] if given else _list_found():
        try:
            file = HostFile.read(path)
            change = edit(file)
            _show(change)
            if file.unknown_shapes() and not file.servers():
                problems.append(f"{path} is in a shape that unhang does not know. See docs/mcp.md to edit it by hand.")
            if change.changed and warn_if_shared and catalog.is_shared(path):
                _say(
                    "Warning: a project's file is shared with others, and this path to unhang is only on your machine."
                )
            if change.changed and not dry_run and (yes or _confirm()):
                backup = file.replace_with(change.file, Path(state_directory(), "backups"))
                _say(f"Saved. Restart the host to use it. The old file is kept as {backup}")
        except UnhangError as problem:  # One broken file must not keep the user from the others.
            problems.append(str(problem))
    if problems:
        raise UnhangError(" ".join(problems))


def _list_found() -> list[Path]:
    paths = catalog.all_files()
    if not paths:
        raise UnhangError("No config of a known MCP host was found. Give the path of the file that lists your servers.")
    _say("Found:")
    for path in paths:
        _say(f"  {path}")
    return paths


def _show(change: wrapping.Change) -> None:
    click.echo()
    _say(str(change.file.path), bold=True)
    for name, before, after in change.changed:
        _say(f"  {name}")
        _say(f"    - {redact_text(shlex.join(before))}", fg="red")
        _say(f"    + {redact_text(shlex.join(after))}", fg="green")
    left = change.left + [(keys, UNKNOWN_SHAPE) for keys in change.file.unknown_shapes()]
    for name, reason in left:
        _say(f"  {name} is left as it is: {reason}.")
    if not change.changed:
        _say("  Nothing to change." if left else "  It lists no MCP servers. Nothing to change.")


def _confirm() -> bool:
    try:
        return click.confirm("Make this change?")
    except click.Abort:
        raise click.UsageError(
            "There was no answer, so the file was left as it is. --yes skips the question."
        ) from None


def _say(line: str, fg: str | None = None, bold: bool | None = None) -> None:
    click.secho(printable(line), fg=fg, bold=bold)
