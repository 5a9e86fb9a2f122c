"""The command line. Each command is imported only when it runs, so that `unhang proxy` and `unhang run` start fast."""

import errno
import os
import sys
from importlib import import_module

import click

from unhang.core.problems import UnhangError

# Each command, and the module that defines it under the same name.
COMMANDS = {
    "demo": "demo",
    "calls": "calls",
    "show": "calls",
    "resolve": "calls",
    "config": "config",
    "run": "run",
    "diagnose": "diagnose",
    "proxy": "proxy",
    "hook": "hook",
    "wrap": "wrap",
    "unwrap": "wrap",
    "health": "health",
    "stub": "stub",
    "alert": "alerts",
    "alerts": "alerts",
    "watch": "watch",
    "ui": "ui",
    "budgets": "budgets",
}


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = getattr(import_module(f"unhang.cli.{COMMANDS[cmd_name]}"), cmd_name)
        return command


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="unhang")
def unhang() -> None:
    """Keeps AI agents from hanging on their tools."""


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if reconfigure := getattr(stream, "reconfigure", None):
            reconfigure(errors="backslashreplace")  # A tool's name may hold what this terminal cannot show.
    try:
        unhang(prog_name="unhang", windows_expand_args=False)  # Or click would rewrite a command's *, ~ and $NAME.
    except UnhangError as error:
        from unhang.core.redaction import printable, redact_text

        click.echo(printable(redact_text(str(error))), err=True)
        sys.exit(2)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Or Python would try the same output again as it exits.
        click.echo(f"The output could not be written ({error.strerror}). Free some space, and try again.", err=True)
        sys.exit(2)
