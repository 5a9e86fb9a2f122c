"""`unhang proxy`. Hosts wait only a second or two for a server, so it is started before most of unhang is imported."""

import os
from contextlib import nullcontext

import click

from unhang.cli.options import DurationType, config_option, header_option
from unhang.core.problems import UnhangError
from unhang.mcp.stdio import spawn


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
@click.option("--similar", is_flag=True, help="Also hold back a reworded repeat of a write that gave no result.")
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
    similar: bool,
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
    flags = _budgets(budget, max_budget) | ({"similar": True} if similar else {})
    env = {key: value for key, value in os.environ.items() if key != "UNHANG_TOKEN"}  # That is the listener's secret.
    started = [spawn(command, env)] if command and listen is None else []
    try:
        from unhang.config import load_config
        from unhang.mcp.proxy import program
        from unhang.mcp.proxy.settings import with_proxy_defaults
        from unhang.telemetry.otlp import sending_spans

        # Hosts start us inside other people's repositories, whose config must not steer us.
        config = with_proxy_defaults(load_config(config_file, search_cwd=False), flags)
        if command and listen is not None:
            _check_found(command[0])
        server = program.child(name, command, env, started) if url is None else program.remote(name, url, headers)
        program.run(config, server, listen, resolve_tool, sending_spans if otel else nullcontext)
    finally:
        for unused in started:
            unused.stop()


def _budgets(budget: float | str | None, max_budget: float | str | None) -> dict[str, float]:
    given = {"budget": budget, "max_budget": max_budget}
    flags = {key: float("inf" if value == "off" else value) for key, value in given.items() if value is not None}
    if len(flags) == len(given) and flags["max_budget"] < flags["budget"]:
        raise UnhangError("--max-budget is less than --budget. Raise it, or leave it out.")
    return flags


def _check_found(program: str) -> None:
    """Otherwise only the listener's first client would find out."""
    import shutil

    if not shutil.which(program):
        raise UnhangError(f"Cannot find the server {program!r}. Check the command, or give its full path.")
