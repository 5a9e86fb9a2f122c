"""Usage: python -m benchmarks.crash [OPTIONS], from the repository's root. It exits with 1 on any violation."""

import itertools
import os
import signal
import sys
import time
from contextlib import ExitStack

import click

from benchmarks.crash.history import SABOTAGES
from benchmarks.crash.report import table
from benchmarks.crash.run import WAYS, run

JOURNALS = ("SQLite", "PostgreSQL")


@click.command()
@click.option("--calls", type=click.IntRange(1), default=10_000, show_default=True, help="At least so many, in all.")
@click.option("--clients", type=click.IntRange(1, 1000), default=48, show_default=True, help="At work at one time.")
@click.option("--pace", default=0.5, show_default=True, help="Mean seconds between two faults of the processes.")
@click.option("--seed", default=1, show_default=True)
@click.option("--way", "ways", type=click.Choice(WAYS), multiple=True, default=tuple(WAYS))
@click.option("--journal", "journals", type=click.Choice(JOURNALS, False), multiple=True, default=JOURNALS)
@click.option("--no-repeat-rule", is_flag=True, help="Declare the writes idempotent, to see the checker fail.")
@click.option("--sabotage", type=click.Choice(SABOTAGES), help="Have the library's users err, to see the checker fail.")
def main(calls, clients, pace, seed, ways, journals, no_repeat_rule, sabotage):
    """Makes writes while processes, the journal and replies fail, and checks what came of them."""
    setups, reports = list(itertools.product(ways, journals)), {}
    settings = {
        "clients": clients,
        "pace": pace,
        "seed": seed,
        "repeat_rule": not no_repeat_rule,
        "sabotage": sabotage or "",
    }
    with ExitStack() as servers:
        postgres = servers.enter_context(_postgres()) if "PostgreSQL" in journals else None
        for way, journal in setups:
            url = postgres.new_database() if journal == "PostgreSQL" else None
            name = f"{way}, {journal}"
            reports[name] = _run_aloud(name, way, postgres=url, calls=calls / len(setups), **settings)
    click.echo(table(reports))
    sys.exit(any(report.stories() for report in reports.values()))


def _run_aloud(name, way, **settings):
    started, cpu_before = time.monotonic(), sum(os.times()[:4])
    report = run(way, on_progress=lambda calls: click.echo(f"{name}: {calls:,} calls so far", err=True), **settings)
    seconds, cpu = time.monotonic() - started, (sum(os.times()[:4]) - cpu_before) / report.calls
    click.echo(f"{name}: {report.calls:,} calls in {seconds:.0f} s, with {cpu * 1000:.2f} ms of CPU each", err=True)
    click.echo(report.stories() or "No violation.", err=True)
    return report


def _postgres():
    from tests.support.postgres import Postgres
    from tests.support.tools import TOOLS

    if not (TOOLS / "postgres").exists():
        raise click.ClickException("PostgreSQL is not installed. Run .ci/setup/postgres.sh, or use --journal sqlite.")
    return Postgres(fsync="off")  # The server itself is never crashed.


signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell has a background job ignore it.
signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))  # So that no paused node is left behind.
main()
