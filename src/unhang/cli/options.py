"""Options and output that commands share. It imports little, as `unhang proxy` needs it before it starts its server."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Any

import click

from unhang.core.durations import parse_duration
from unhang.core.problems import ConfigError

if TYPE_CHECKING:
    from unhang.journal import Journal


class DurationType(click.ParamType):  # type: ignore[type-arg]  # Older versions of click take no argument here.
    """Gives seconds. With `off`, the word "off" is passed on as it is, the way a policy takes it."""

    name = "duration"

    def __init__(self, *, zero: bool = False, off: bool = False) -> None:
        self.zero, self.off = zero, off

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float | str:
        try:
            seconds = parse_duration(value, zero=self.zero, off=self.off)
        except ConfigError as error:
            raise ConfigError(f"{param.opts[0] if param else 'The value'} {error}") from None
        return "off" if seconds == float("inf") else seconds


FILE = click.Path(readable=False)  # It checks nothing, and lets the shell complete file names.

config_option = click.option("--config", "config_file", type=FILE, metavar="FILE", help="The config file to use.")
journal_option = click.option(
    "--journal", "location", type=FILE, metavar="PATH|URL", help="The journal, if not the usual one."
)
header_option = click.option(
    "--header",
    "headers",
    multiple=True,
    metavar="'NAME: VALUE'",
    help="A header for --url. In VALUE, ${VAR} or env:VAR stands for an environment variable.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, one object a line.")


@contextmanager
def users_journal(location: str | None) -> Iterator["Journal"]:
    """The journal that `--journal`, the environment or the config names."""
    from unhang.config import load_config
    from unhang.journal import open_journal

    with closing(open_journal(location or load_config().journal.location)) as journal:
        yield journal


def echo_json(value: object) -> None:
    import json

    import msgspec

    # All ASCII, so that a control character in a tool's output cannot reach a terminal.
    click.echo(json.dumps(msgspec.to_builtins(value)).replace("\x7f", "\\u007f"))
