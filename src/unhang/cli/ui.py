"""`unhang ui`."""

import click

from unhang.cli.options import journal_option, users_journal


@click.command()
@click.option(
    "--listen", default="0", metavar="[HOST:]PORT", help="Where to listen.  [default: a free port of 127.0.0.1]"
)
@journal_option
def ui(listen: str, location: str | None) -> None:
    """Serve a live page over the journal, and its metrics at /metrics.

    Whoever has the printed link can read calls and resolve them. For Prometheus, set UNHANG_METRICS_TOKEN: that
    bearer token opens /metrics and nothing else.
    """
    from unhang.ui.pairing import users_secret
    from unhang.ui.server import serve

    with users_journal(location) as journal:
        serve(journal, listen, announce, users_secret())


def announce(link: str) -> None:
    click.echo(f"The page is at {link}")
    click.echo("Press Ctrl-C to stop.", err=True)
