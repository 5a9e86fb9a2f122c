"""`unhang proxy`."""

import logging
import os
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial

import click
from msgspec.structs import replace

from unhang.cli.options import DurationType, config_option, header_option
from unhang.config import load_config
from unhang.core.problems import UnhangError
from unhang.guard import Guard
from unhang.mcp.credentials import Credentials
from unhang.mcp.pipes import Outlet
from unhang.mcp.proxy import naming
from unhang.mcp.proxy.session import Session
from unhang.mcp.proxy.settings import Settings, with_proxy_defaults
from unhang.mcp.proxy.stdio_host import StdioHost
from unhang.mcp.stdio import StdioUpstream
from unhang.mcp.transport import Connect
from unhang.telemetry.otlp import sending_spans

# What the server and we log waits for a slow reader up to this size. More is dropped, so that neither is held up.
MAX_UNREAD_LOG = 8 * 1024 * 1024
LOG_PATIENCE = 0.5


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--name", metavar="NAME", help="What to call the server in the journal and in alerts.")
@click.option("--budget", type=DurationType(off=True), help="How long a call may take. [default: 50s]")
@click.option("--max-budget", type=DurationType(off=True), help="How far progress may stretch a call.")
@config_option
@click.option(
    "--url",
    metavar="URL",
    help="Reach a Streamable HTTP server in place of COMMAND. It may be env:VAR.",
)
@header_option
@click.option(
    "--listen",
    metavar="[HOST:]PORT",
    help="Serve Streamable HTTP at /mcp instead of stdio. Off loopback, a bearer token in UNHANG_TOKEN is required.",
)
@click.option("--resolve-tool", is_flag=True, help="Add a tool with which the model can settle an unknown call.")
@click.option("--otel", is_flag=True, help="Send a span for each call by OTLP, as the OTEL_* variables say.")
@click.option("--was", hidden=True, multiple=True, expose_value=False)  # A note from `wrap` to `unwrap`.
@click.argument("command", nargs=-1, type=click.UNPROCESSED)
def proxy(
    name: str | None,
    budget: float | str | None,
    max_budget: float | str | None,
    config_file: str | None,
    url: str | None,
    headers: tuple[str, ...],
    listen: str | None,
    resolve_tool: bool,
    otel: bool,
    command: tuple[str, ...],
) -> None:
    """Guard an MCP server, for any host.

    Give the host `unhang proxy -- COMMAND...` in place of the server's command. Every call then comes back in time,
    says what is known about it, and is never repeated blind.
    """
    if bool(command) == (url is not None):
        raise UnhangError("The proxy needs one server. Give its command after --, or its address with --url.")
    if headers and url is None:
        raise UnhangError("--header is only for --url. A command gets its credentials from the environment.")
    # Hosts start us inside other people's repositories, whose config must not steer us.
    config = with_proxy_defaults(load_config(config_file, search_cwd=False), _budgets(budget, max_budget))
    stderr = _log_without_blocking()
    env = {key: value for key, value in os.environ.items() if key != "UNHANG_TOKEN"}  # That is the listener's secret.
    server = _child(name, command, env, stderr.put) if url is None else _remote(name, url, headers)
    name, scope, connect, credentials = server
    run_key = naming.run_key(scope, env if command else None) if listen is None else None
    guard = Guard(config)
    settings = Settings.of(config, name, scope, resolve_tool=resolve_tool, run_key=run_key)
    open_session = partial(Session, guard, replace(settings, credentials=credentials), connect)
    try:
        with sending_spans(guard) if otel else nullcontext():
            if listen is None:
                StdioHost(open_session).serve()
            else:
                _listen(listen, command, open_session)
    finally:
        guard.close(wait=0)
        stderr.flush(LOG_PATIENCE)


def _budgets(budget: float | str | None, max_budget: float | str | None) -> dict[str, float]:
    given = {"budget": budget, "max_budget": max_budget}
    flags = {key: float("inf" if value == "off" else value) for key, value in given.items() if value is not None}
    if len(flags) == len(given) and flags["max_budget"] < flags["budget"]:
        raise UnhangError("--max-budget is less than --budget. Raise it, or leave it out.")
    return flags


def _child(
    name: str | None, command: tuple[str, ...], env: dict[str, str], stderr: Callable[[bytes], object]
) -> tuple[str, str, Connect, Credentials]:
    name = name or naming.command_name(command)
    connect = partial(StdioUpstream, command, env=env, stderr=stderr)
    return name, naming.command_scope(name, command, env), connect, Credentials(command=command, env=env)


def _remote(name: str | None, url: str, headers: tuple[str, ...]) -> tuple[str, str, Connect, Credentials]:
    from unhang.mcp.http.endpoint import Endpoint
    from unhang.mcp.http.upstream import HttpUpstream

    endpoint = Endpoint.parse(url, headers)
    name = name or endpoint.host
    credentials = Credentials(url=endpoint.url, headers=endpoint.headers)
    return name, naming.scope(name, endpoint.url, endpoint.headers), partial(HttpUpstream, endpoint), credentials


def _listen(address: str, command: tuple[str, ...], open_session: "partial[Session]") -> None:
    import shutil

    from unhang.mcp.http.listener import serve

    if command and not shutil.which(command[0]):  # Otherwise only the first client would find out.
        raise UnhangError(f"Cannot find the server {command[0]!r}. Check the command, or give its full path.")
    serve(address, open_session)


def _log_without_blocking() -> Outlet:
    stderr = Outlet(2, limit=MAX_UNREAD_LOG)

    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            stderr.put(f"unhang: {record.getMessage()}\n".encode(errors="backslashreplace"))

    logging.getLogger("unhang").addHandler(Handler())
    return stderr
