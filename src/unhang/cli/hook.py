"""`unhang hook`. A plain call of it never comes here: `unhang.__main__` spares it the import of click."""

import sys
from typing import Any

import click

from unhang.cli.options import config_option, journal_option
from unhang.hooks.main import run_hook


class _NeverDenies(click.Command):
    def make_context(self, *args: Any, **kwargs: Any) -> click.Context:
        try:
            return super().make_context(*args, **kwargs)
        except click.UsageError as error:
            # A host takes exit code 2 for "deny", so a slip in its config would stop every tool.
            raise click.ClickException(f"{error.format_message()} See: unhang hook --help") from None


@click.command(cls=_NeverDenies)
@click.argument("host")
@config_option
@journal_option
def hook(host: str, config_file: str | None, location: str | None) -> None:
    """Guard one call of a coding agent's own tools. HOST is claude-code, codex or gemini-cli.

    The host runs this, with an event on stdin. Set it up with: unhang wrap --hooks
    """
    sys.exit(run_hook(host, config_file, location))
