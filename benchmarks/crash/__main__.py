"""Usage: python -m benchmarks.crash [OPTIONS], from the repository's root. It exits with 1 on any violation."""

import itertools
import signal
import sys
import time
from contextlib import ExitStack

import click

from benchmarks.crash import report
from benchmarks.crash.run import WAYS, run

JOURNALS = ("SQLite", "PostgreSQL")


@click.command()
@click.option("--calls", type=click.IntRange(1), default=10_000, show_default=True, help="At least so many, in all.")
@click.option("--seed", default=1, show_default=True)
@click.option("--way", "ways", type=click.Choice(WAYS), multiple=True, default=tuple(WAYS))
@click.option("--journal", "journals", type=click.Choice(JOURNALS, False), multiple=True, default=JOURNALS)
@click.option("--no-repeat-rule", is_flag=True, help="Declare the writes idempotent, to see the checker fail.")
def main(calls, seed, ways, journals, no_repeat_rule):
    """Makes writes while processes, the journal and replies fail, and checks what came of them."""
    setups, histories = list(itertools.product(ways, journals)), {}
    with ExitStack() as servers:
        postgres = servers.enter_context(_postgres()) if "PostgreSQL" in journals else None
        for way, journal in setups:
            name, started = f"{way}, {journal}", time.monotonic()
            url = postgres.new_database() if journal == "PostgreSQL" else None
            histories[name] = run(
                way, calls=calls / len(setups), seed=seed, postgres=url, repeat_rule=not no_repeat_rule
            )
            click.echo(
                f"{name}: {len(histories[name].attempts):,} calls in {time.monotonic() - started:.0f} s", err=True
            )
    click.echo(report.table(histories))
    failures = [f"\n{name}\n{told}" for name, history in histories.items() if (told := report.stories(history))]
    sys.exit("\n".join(failures) or 0)


def _postgres():
    from tests.support.postgres import Postgres
    from tests.support.tools import TOOLS

    if not (TOOLS / "postgres").exists():
        raise click.ClickException("PostgreSQL is not installed. Run .ci/setup/postgres.sh, or use --journal sqlite.")
    return Postgres(fsync="off")  # The server itself is never crashed.


signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))  # So that no paused node is left behind.
main()
