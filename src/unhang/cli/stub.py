"""`unhang stub`."""

import click

from unhang.core.problems import UnhangError
from unhang.mcp.stub import stdio
from unhang.mcp.stub.ledger import Ledger
from unhang.mcp.stub.server import Stub


@click.command()
@click.option(
    "--http",
    "port",
    type=click.IntRange(0, 65535),
    is_flag=False,
    flag_value=0,
    metavar="[PORT]",
    help="Serve Streamable HTTP on loopback instead of stdio, and print the URL. With no PORT, take a free one.",
)
@click.option("--ledger", metavar="FILE", help="Append a JSON line to FILE for each effect, read and cancel.")
def stub(port: int | None, ledger: str | None) -> None:
    """Run an MCP server that hangs on request, to try an agent on.

    Its tools answer, go silent, answer late, report progress, freeze or crash.
    """
    server = Stub(None if ledger is None else _open_ledger(ledger))
    if port is None:
        stdio.serve(server)
    else:
        _serve_http(server, port)


def _open_ledger(path: str) -> Ledger:
    try:
        open(path, "ab").close()
    except OSError as error:
        raise UnhangError(f"Cannot write the ledger {path}: {error.strerror}. Give --ledger another file.") from None
    return Ledger(path)


def _serve_http(server: Stub, port: int) -> None:
    from unhang.mcp.stub.http import Listener

    try:
        listener = Listener(server, port)
    except OSError as error:
        raise UnhangError(f"Cannot listen on port {port}: {error.strerror}. Give --http another port.") from None
    with listener:
        click.echo(listener.url)
        listener.serve_forever()
