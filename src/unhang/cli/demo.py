"""`unhang demo`."""

import tempfile
from pathlib import Path

import click


@click.command()
def demo() -> None:
    """See it work, offline, on real sockets. Your own journal and config are left alone."""
    from rich.console import Console

    from unhang.demo.tour import tour

    with tempfile.TemporaryDirectory(prefix="unhang-demo-", ignore_cleanup_errors=True) as directory:
        tour(Path(directory), Console(highlight=False))
