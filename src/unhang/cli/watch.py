"""`unhang watch`: the outside watcher."""

import logging
import signal
import time
from contextlib import closing, suppress

import click

from unhang.alerts import Alert
from unhang.cli.options import DurationType, config_option, journal_option
from unhang.config import load_config
from unhang.core.problems import UnhangError
from unhang.core.redaction import printable
from unhang.journal import open_journal
from unhang.watch.watcher import Watcher

SHORTEST_INTERVAL = 0.01
NO_CHANNEL = "No alert channel is set up, so alerts appear only here and in `unhang alerts`, and none is delivered."


@click.command()
@click.option("--interval", type=DurationType(), help="Between rounds.  [default: 10s, and 60s for MCP servers]")
@click.option("--once", is_flag=True, help="Make one round, deliver its alerts and exit.")
@config_option
@journal_option
def watch(interval: float | None, once: bool, config_file: str | None, location: str | None) -> None:
    """Alert on processes that were killed or are frozen, and on MCP servers that are down.

    It also delivers the alerts that dead processes left in the outbox.
    """
    if interval is not None and interval < SHORTEST_INTERVAL:
        raise UnhangError('--interval is too short. Use at least "10ms".')
    config = load_config(config_file)
    location = location or config.journal.location
    if location and location.lower() == "memory":
        raise UnhangError('No other process can write to a "memory" journal. Give --journal a path or a URL.')
    if not config.alerts.channels:
        click.echo(NO_CHANNEL, err=True)
    _log_problems()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        closing(open_journal(location, durable=config.journal.durable)) as journal,
        closing(Watcher(journal, config, _show)) as watcher,
        suppress(KeyboardInterrupt),
    ):
        if once:
            watcher.once()
        else:
            click.echo(f"Watching {printable(journal.name)}.", err=True)
            watcher.run(interval)


def _log_problems() -> None:
    """Alerts are logged too, but `_show` prints those."""
    handler = logging.StreamHandler()
    handler.addFilter(lambda record: getattr(record, "event", None) != "alert")
    logging.getLogger("unhang").addHandler(handler)


def _show(alert: Alert) -> None:
    click.echo("\n  ".join([f"{time.strftime('%Y-%m-%d %H:%M:%S')} {alert.title}", *alert.message.split("\n")]))
