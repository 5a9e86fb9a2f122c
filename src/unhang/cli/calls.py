"""`unhang calls`, `show` and `resolve`: the journal, for a person."""

import time
from collections.abc import Iterator
from typing import Any

import click
import msgspec

from unhang.cli.options import echo_json, journal_option, json_option, users_journal
from unhang.core.diagnosis import Diagnosis
from unhang.core.durations import format_duration
from unhang.core.record import Record
from unhang.core.redaction import printable
from unhang.core.status import Status
from unhang.journal import Journal, Query, review

SHOWN, MOST_SHOWN = 50, 100_000
FOLLOW_EVERY, MOST_FOLLOWED = 0.5, 1000
_COLOURS = {Status.OK: "green", Status.FAILED: "red", Status.UNKNOWN: "yellow", Status.REFUSED: "magenta"}
_HEADING = f"{'ID':8}  {'STARTED':14}  {'TOOL':20}  {'STATUS':23}  {'ELAPSED':>10}  ARGUMENTS"


@click.command()
@click.option("--status", type=click.Choice([status.value for status in Status], case_sensitive=False))
@click.option("--unresolved", is_flag=True, help="Only writes that may or may not be done, which nobody has settled.")
@click.option("--tool", help="Only calls of this tool.")
@click.option("--run", help="Only calls of this run.")
@click.option("--scope", help="Only calls in this scope.")
@click.option(
    "--limit",
    type=click.IntRange(1, MOST_SHOWN),
    help=f"How many of the latest to list.  [default: {SHOWN}; with --json, {MOST_SHOWN}]",
)
@click.option("--follow", "-f", is_flag=True, help="Go on to print each call as it starts or changes.")
@json_option
@journal_option
def calls(
    status: str | None,
    unresolved: bool,
    tool: str | None,
    run: str | None,
    scope: str | None,
    limit: int | None,
    follow: bool,
    as_json: bool,
    location: str | None,
) -> None:
    """List calls, the latest last."""
    limit = limit or (MOST_SHOWN if as_json and not follow else SHOWN)
    query = Query(
        status=Status(status) if status else None,
        tool=tool,
        run=run,
        scope=scope,
        only_unresolved=unresolved,
        limit=limit,
    )
    with users_journal(location) as journal:
        records = _follow(journal, query) if follow else reversed(review.read_calls(journal, query))
        if as_json:
            for record in records:
                echo_json(record.summary(journal.now()))
            return
        count = 0
        for count, record in enumerate(records, 1):
            if count == 1:
                click.secho(_HEADING, bold=True)
            click.echo(_row(record, journal.now()))
        if count == 0:
            click.echo(
                f"No {'such ' if query != Query(limit=limit) else ''}calls in the journal {printable(journal.name)}."
            )
        elif count == limit:
            click.echo(f"These are the latest {limit}. For more, use --limit.", err=True)


def _follow(journal: Journal, query: Query) -> Iterator[Record]:
    """The latest calls, and then every change, until Ctrl-C. An open call is watched however old it grows."""
    watched = msgspec.structs.replace(query, limit=max(MOST_FOLLOWED, query.limit))
    seen: dict[str, tuple[object, ...]] | None = None
    still_open: list[str] = []
    while True:
        latest = {record.id: record for record in review.read_calls(journal, watched)}
        with journal.reading() as store:
            older = [record for call_id in still_open if call_id not in latest and (record := store.call(call_id))]
        records = [*older, *reversed(latest.values())]
        states: dict[str, tuple[object, ...]] = {r.id: (r.status, r.reason, r.resolution) for r in records}
        if seen is None:
            yield from records[-query.limit :]
        else:
            yield from (record for record in records if seen.get(record.id) != states[record.id])
        seen, still_open = states, [record.id for record in records if record.open][-MOST_FOLLOWED:]
        try:
            time.sleep(FOLLOW_EVERY)
        except KeyboardInterrupt:
            return


def _row(record: Record, now: float) -> str:
    started = time.strftime("%m-%d %H:%M:%S", time.localtime(record.started))
    status = click.style(f"{_status(record):23}", fg=_COLOURS.get(record.status))
    elapsed = format_duration(record.summary(now)["elapsed"])
    arguments = _json(record.args)
    shown = arguments if len(arguments) <= 60 else arguments[:59] + "…"
    return f"{record.id[:8]}  {started}  {printable(record.tool):20}  {status}  {elapsed:>10}  {printable(shown)}"


def _status(record: Record) -> str:
    text = f"{record.status}/{record.reason}" if record.reason else str(record.status)
    remarks = ["late" if record.late else "", (record.resolution or "").replace("_", " ")]
    if record.would_refuse:
        remarks.append(f"would be refused/{record.would_refuse}")
    return ", ".join(filter(None, [text, *remarks]))


def _json(value: object) -> str:
    return msgspec.json.format(msgspec.json.encode(value), indent=0).decode()


@click.command()
@click.argument("call_id", metavar="ID")
@json_option
@journal_option
def show(call_id: str, as_json: bool, location: str | None) -> None:
    """Show all that is known about one call. The id may be shortened."""
    with users_journal(location) as journal:
        record = review.find_call(journal, call_id)
        summary = record.summary(journal.now())
    if as_json:
        echo_json(summary)
        return
    for label, value in _facts(record, summary):
        if value:
            click.echo(f"{click.style(label.ljust(11), bold=True)}{printable(value)}")
    if record.unresolved:
        click.echo("\nIt may have been carried out. Check, then run:")
        click.echo(f"  unhang resolve {record.id[:8]} --done | --not-done")


def _facts(record: Record, summary: dict[str, Any]) -> Iterator[tuple[str, str | None]]:
    budget = "off" if record.budget is None else format_duration(record.budget)
    yield from {
        "id": record.id,
        "tool": f"{record.tool} ({record.effect})",
        "status": _status(record),
        "started": _moment(record.started),
        "elapsed": f"{format_duration(summary['elapsed'])} (budget {budget})",
        "arguments": _json(record.args),
        "scope": record.scope,
        "agent": record.agent,
        "run": record.run,
        "step": record.step,
        "repeat of": record.repeat_of,
        "result": record.result,
        "error" if record.status is Status.FAILED else "detail": record.error,
        "cut": f"{record.cut}, at {_moment(record.cut_at)}" if record.cut_at else record.cut,
    }.items()
    if record.diagnosis:
        yield from _diagnosis(record.diagnosis)


def _moment(date: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(date))


def _diagnosis(diagnosis: Diagnosis) -> Iterator[tuple[str, str | None]]:
    yield from {"verdict": diagnosis.verdict, "waiting on": diagnosis.waiting_on, "why": diagnosis.summary}.items()
    yield "query", diagnosis.query
    for note in diagnosis.notes:
        yield "note", note
    stack = next((thread.stack for sample in diagnosis.samples[::-1] for thread in sample.threads if thread.stack), ())
    for number, frame in enumerate(stack):
        yield "" if number else "stack", f"{frame.file}:{frame.line} in {frame.function}"


@click.command()
@click.argument("call_id", metavar="ID")
@click.option("--done", is_flag=True, help="Its work was done. A repeat is told so, and does not run.")
@click.option("--not-done", is_flag=True, help="Its work was not done. A repeat runs.")
@click.option("--force", is_flag=True, help="Accept --not-done although the call may still be running.")
@journal_option
def resolve(call_id: str, done: bool, not_done: bool, force: bool, location: str | None) -> None:
    """Say whether the work of an unknown call was done. The id may be shortened."""
    if done == not_done:
        raise click.UsageError("Give either --done or --not-done.")
    with users_journal(location) as journal:
        record = review.resolve(journal, call_id, done=done, force=force)
    consequence = "done. A repeat will be told so" if done else "not done. A repeat will run"
    click.echo(f"Call {record.id} of {printable(record.tool)} is noted as {consequence}.")
