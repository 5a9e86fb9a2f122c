"""`unhang config check`: the settings in force, and where each came from."""

import os
from collections.abc import Iterator
from contextlib import closing
from urllib.parse import urlsplit

import click
import msgspec

from unhang.cli.options import FILE
from unhang.config import ChannelSettings, Config, load_config
from unhang.config.model import DatabaseSettings
from unhang.core.durations import format_duration
from unhang.core.policy import READERS, Breaker, Policy
from unhang.core.problems import missing_extra
from unhang.core.redaction import printable, redact_text
from unhang.journal import open_journal

BUILT_IN = "default"
_IN_WORDS = {
    "max_budget": "the same as budget",
    "grace": "60 s for a write, otherwise 0",
    "cut": "off for a write, otherwise 30 s",
    "identity": "all arguments but key_arg",
    "isolation": "thread; task for async tools",
    "breaker": "off",
}
Row = tuple[str, object, str]


@click.group()
def config() -> None:
    """Look at the settings."""


@config.command()
@click.argument("file", type=FILE, required=False)
def check(file: str | None) -> None:
    """Print the settings in force and where each came from. Exits with 2 if there is an error."""
    settings = load_config(file)
    sections = list(_sections(settings))
    click.echo(printable(f"Config file: {settings.file or 'none found'}"))
    for heading, rows in sections:
        click.secho(f"\n[{printable(heading)}]", bold=True)
        for key, value, origin in rows:
            click.echo(printable(f"  {key:15} {_shown(value):32} {origin}"))


def _sections(settings: Config) -> Iterator[tuple[str, list[Row]]]:
    file = os.path.basename(settings.file or "")
    built_in = {key: _IN_WORDS.get(key, getattr(Policy(), key)) for key in READERS if key != "verify"}
    defaults = built_in | settings.defaults
    yield "defaults", [(key, value, file if key in settings.defaults else BUILT_IN) for key, value in defaults.items()]
    for name, entry in sorted(settings.tools.items()):
        yield f"tools.{name}", [(key, entry[key], file) for key in READERS if key in entry]

    def rows(section: str, values: dict[str, object]) -> tuple[str, list[Row]]:
        origins = (os.path.basename(settings.origins.get(f"{section}.{key}", BUILT_IN)) for key in values)
        return section, [(key, value, origin) for (key, value), origin in zip(values.items(), origins, strict=True)]

    with closing(open_journal(settings.journal.location)) as journal:
        yield rows("journal", msgspec.structs.asdict(settings.journal) | {"location": journal.name})
    alerts = msgspec.structs.asdict(settings.alerts)
    channels: list[Row] = [
        ("channel", _channel(channel), settings.origins.get(f"alerts.channels.{number}", file))
        for number, channel in enumerate(alerts.pop("channels"), 1)
    ]
    yield "alerts", rows("alerts", alerts)[1] + (channels or [("channel", "none: alerts are logged", BUILT_IN)])
    yield rows("loops", msgspec.structs.asdict(settings.loops))
    yield rows("hooks", msgspec.structs.asdict(settings.hooks))
    for name, server in sorted(settings.servers.items()):
        row = ("url", _host(server.url)) if server.url else ("command", redact_text(" ".join(server.command)))
        yield f"servers.{name}", [(*row, file)]
    for name, database in sorted(settings.databases.items()):
        yield f"databases.{name}", [("url", _database(name, database), file)]


def _database(name: str, database: DatabaseSettings) -> str:
    if not database.url:
        return f"none: {database.url_env} is not set here"
    try:
        from unhang.journal.postgres.url import parse_url, public_name
    except ImportError:
        raise missing_extra("Asking a database about a query", "postgres") from None
    return public_name(parse_url(database.url, printable(f"databases.{name}: the")))


def _channel(channel: ChannelSettings) -> str:
    text = channel.type if channel.type == "apprise" else f"{channel.type} at {_host(channel.url)}"
    return f"{text} ({channel.token_env} is not set here)" if channel.token_env and not channel.token else text


def _host(url: str) -> str:
    """The rest of a URL may be a secret."""
    return urlsplit(url).netloc.rpartition("@")[2]


def _shown(value: object) -> str:
    match value:
        case bool():
            return str(value).lower()
        case float():
            return format_duration(value)
        case Breaker(after=after, pause=pause):
            return f"after {after}, pause {format_duration(pause)}"
        case tuple():
            return ", ".join(value) or "none"
    return "none" if value is None else str(value)
