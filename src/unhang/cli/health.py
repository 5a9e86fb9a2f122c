"""`unhang health`: whether MCP servers start and answer, once or for as long as it runs."""

import contextlib
import signal
import sys
import time
from collections.abc import Callable

import click

from unhang.alerts import Alert, Alerter
from unhang.cli.options import DurationType, config_option, echo_json, header_option, journal_option, json_option
from unhang.config import Config, ServerSettings, load_config
from unhang.core.durations import format_duration
from unhang.core.problems import UnhangError
from unhang.core.redaction import printable
from unhang.hooks.hosts import FIRED
from unhang.journal import open_journal
from unhang.mcp.health import INTERVAL, Check, HealthWatch, Target, check_all
from unhang.mcp.health.hooks import check_hooks
from unhang.mcp.health.listed import servers_of_hosts
from unhang.mcp.http.endpoint import Endpoint
from unhang.mcp.proxy.naming import command_name
from unhang.system.clock import Clock

FLUSH_SECONDS = 5.0


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--url", metavar="URL", help="Check the Streamable HTTP server at URL.")
@header_option
@click.option("--hosts", is_flag=True, help="Check every server in your hosts' configs, and our hooks there.")
@click.option("--name", help="What to call the server in the output and in alerts.")
@click.option("--timeout", type=DurationType(), help="For each step.  [default: 50s for the handshake, 10s for others]")
@click.option("--watch", is_flag=True, help="Keep checking. Alert after three failures in a row, and when it is back.")
@click.option(
    "--interval", type=DurationType(), default=INTERVAL, help="Between the checks of --watch.  [default: 60s]"
)
@json_option
@config_option
@journal_option
@click.argument("command", nargs=-1, metavar="[-- CMD...]")
def health(
    command: tuple[str, ...],
    url: str | None,
    headers: tuple[str, ...],
    hosts: bool,
    name: str | None,
    timeout: float | None,
    watch: bool,
    interval: float,
    as_json: bool,
    config_file: str | None,
    location: str | None,
) -> None:
    """Check that MCP servers start, shake hands, list their tools and answer a ping.

    Give one of -- CMD..., --url and --hosts. Exits with 0 if all is well, and with 1 if not.
    """
    if [bool(command), url is not None, hosts].count(True) != 1:
        raise UnhangError("Say which servers to check, in one of these ways: -- CMD..., --url URL or --hosts.")
    if headers and url is None:
        raise UnhangError("--header goes with --url. Add that, or leave it out.")
    targets, findings = _of_hosts(config_file, location) if hosts else ([_given(command, url, headers, name)], [])
    show = echo_json if as_json else _show
    for finding in findings:
        show(finding)
    if watch:
        _watch(targets, load_config(config_file), location, interval, timeout, show)
        return
    checks = check_all(targets, timeout)
    for check in checks:
        show(check)
    sys.exit(0 if all(check.ok for check in findings + checks) else 1)


def _given(command: tuple[str, ...], url: str | None, headers: tuple[str, ...], name: str | None) -> Target:
    if url is None:
        return Target(name or command_name(command), ServerSettings(command=command))
    endpoint = Endpoint.parse(url, headers)
    return Target(name or endpoint.shown, ServerSettings(url=endpoint.url, headers=endpoint.headers), is_expanded=True)


def _of_hosts(config_file: str | None, location: str | None) -> tuple[list[Target], list[Check]]:
    def since_fired(host: str) -> float | None:
        # The journal that the hooks use: they do not read a config from the working directory.
        journal = open_journal(location or load_config(config_file, search_cwd=False).journal.location)
        with contextlib.closing(journal), journal.reading() as store:
            fired = store.get(FIRED, host)
            return max(journal.now() - fired.updated, 0) if fired else None

    targets, findings = servers_of_hosts()
    findings += check_hooks(since_fired)
    if not targets and not findings:
        raise UnhangError("No config of a known MCP host lists a server. Check one with -- CMD... or --url URL.")
    return targets, findings


def _watch(
    targets: list[Target],
    config: Config,
    location: str | None,
    interval: float,
    timeout: float | None,
    show: Callable[[Check], None],
) -> None:
    def announce(alert: Alert) -> None:
        click.echo(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {alert.title}", err=True)

    if not config.alerts.channels:
        click.echo("No alert channel is set up, so alerts appear only here and in `unhang alerts`.", err=True)
    journal = open_journal(location or config.journal.location, durable=config.journal.durable)
    alerter = Alerter(journal, config.alerts, Clock(), announce)
    watcher = HealthWatch(journal, alerter.send, interval)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.closing(journal), contextlib.closing(alerter):
        alerter.resume()
        with contextlib.suppress(KeyboardInterrupt):
            while True:
                next_round = time.monotonic() + interval
                for check in watcher.check(targets, timeout):
                    show(check)
                time.sleep(max(next_round - time.monotonic(), 0))
        alerter.flush(FLUSH_SECONDS)


def _show(check: Check) -> None:
    verdict = click.style("ok", fg="green") if check.ok else click.style("FAILED", fg="red")
    click.echo(f"{printable(check.server)}: {printable(f'not checked: {check.skipped}') if check.skipped else verdict}")
    for step in check.steps:
        state, took = "ok" if step.ok else "FAILED", format_duration(step.seconds)
        click.echo(printable(f"  {step.name:<9}  {state:<6}  {took:>8}  {step.detail or ''}".rstrip()))
