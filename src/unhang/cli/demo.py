"""`unhang demo`."""

import tempfile
from contextlib import closing
from pathlib import Path

import click


@click.command()
@click.option("--ui", is_flag=True, help="Instead of the tour, set agents to work and serve the web page over them.")
def demo(ui: bool) -> None:
    """See it work, offline, on real sockets. Your own journal and config are left alone."""
    with tempfile.TemporaryDirectory(prefix="unhang-demo-", ignore_cleanup_errors=True) as directory:
        (_serve_page if ui else _give_tour)(Path(directory))


def _give_tour(directory: Path) -> None:
    from rich.console import Console

    from unhang.demo.tour import tour

    tour(directory, Console(highlight=False))


def _serve_page(directory: Path) -> None:
    from unhang.cli.ui import announce
    from unhang.demo.busy import agents_at_work
    from unhang.journal import open_journal
    from unhang.ui.server import require_web, serve

    require_web("--ui")
    click.echo("Setting a few agents to work. Some of their tools hang.", err=True)
    path = directory / "demo.db"
    with agents_at_work(path), closing(open_journal(str(path))) as journal:
        serve(journal, "0", announce)
