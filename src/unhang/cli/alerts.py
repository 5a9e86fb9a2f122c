"""`unhang alert test` and `unhang alerts`."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

import click

from unhang.alerts import Alert, Entry, State, list_alerts
from unhang.alerts.channel import Channel
from unhang.alerts.outbox import new_entry
from unhang.cli.options import config_option, echo_json, journal_option, json_option, users_journal
from unhang.config import load_config
from unhang.core.problems import ConfigError
from unhang.core.redaction import printable

_COLOURS = {State.SENT: "green", State.WAITING: "yellow", State.REJECTED: "red", State.EXPIRED: "red"}
_UNTRIED = "No try has ended yet. If its process has gone, run: unhang watch --once"
_TEST = Alert("test", "Test alert from unhang", "This channel works. Alerts about hanging tools will arrive here.")


@click.group()
def alert() -> None:
    """Try the alert channels."""


@alert.command()
@config_option
def test(config_file: str | None) -> None:
    """Send a test alert to every channel, once. Exits with 1 if any did not take it."""
    channels = [Channel(settings) for settings in load_config(config_file).alerts.channels]
    if not channels:
        raise ConfigError(
            "No alert channel is set. Set NOTIFLY_URL and NOTIFLY_TOKEN, or add [[alerts.channels]] to unhang.toml."
        )
    entry = new_entry(_TEST, time.time(), channels)
    with ThreadPoolExecutor(len(channels)) as pool:
        attempts = list(pool.map(lambda channel: channel.deliver(entry), channels))
    for channel, attempt in zip(channels, attempts, strict=True):
        click.echo(f"{channel.label}: " + ("sent" if attempt.state is State.SENT else f"not sent. {attempt.detail}"))
    if any(attempt.state is not State.SENT for attempt in attempts):
        sys.exit(1)


@click.command()
@click.option("--limit", type=click.IntRange(1, 10_000), default=50, show_default=True, help="How many to list.")
@journal_option
@json_option
def alerts(limit: int, location: str | None, as_json: bool) -> None:
    """List the alerts that were sent, are waiting or were rejected, and why."""
    with users_journal(location) as journal:
        entries = list_alerts(journal, limit)
    for entry in entries:
        if as_json:
            echo_json(entry.summary())
        else:
            _show(entry)
    if not entries and not as_json:
        click.echo("No alerts yet. To try the channels, run: unhang alert test")


def _show(entry: Entry) -> None:
    when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(entry.created))
    state = click.style(f"{entry.state:<8}", fg=_COLOURS.get(entry.state))
    click.echo(f"{when}  {state}  {printable(entry.alert.title)}")
    for delivery in entry.deliveries.values():
        tries = f" after {delivery.attempts} tries" if delivery.attempts > 1 else ""
        why = delivery.detail or (_UNTRIED if delivery.state is State.WAITING else "")
        click.echo(printable(f"    {delivery.channel}: {delivery.state}{tries}. {why}".rstrip()))
    if not entry.deliveries:
        click.echo("    No channel was set, so it went only to the log.")
