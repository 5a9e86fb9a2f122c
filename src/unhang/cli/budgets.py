"""`unhang budgets`: all that it prints is TOML, so it can be pasted into a config."""

import re
from collections.abc import Iterator

import click

from unhang.cli.options import echo_json, journal_option, json_option, users_journal
from unhang.core.durations import format_duration
from unhang.core.redaction import printable
from unhang.telemetry.budgets import ENOUGH, HISTORY, MOST_TOOLS, Finding, Percentile, Suggestion, suggest_budgets

_ADVICE: dict[Finding, str] = {
    "too_few_calls": f"Too few calls to suggest a budget: that takes {ENOUGH} that succeeded.",
    "moving_deadline": "Progress or pauses move its deadline, so its durations do not show what budget it needs.",
    "too_tight": "The calls that finished late had too tight a budget.",
    "cut_short": "Calls were stopped at their deadline, so they may be slow or hung. To see which, give it a grace.",
    "hangs": "The tool hangs: a longer budget would not help. To see on what, use unhang calls and unhang show.",
    "no_timeouts": "",
}
_UNDECLARED = '# These have no declared effect, so they count as writes. Set effect = "read", "idempotent" or "write":'


@click.command()
@click.option("--tool", "tools", multiple=True, help="Only this tool. May be given more than once.")
@json_option
@journal_option
def budgets(tools: tuple[str, ...], as_json: bool, location: str | None) -> None:
    """Suggest each tool's budget from its history, as TOML to paste."""
    with users_journal(location) as journal:
        with journal.reading() as store:
            names = list(dict.fromkeys(tools)) or store.tools(MOST_TOOLS + 1)
        suggestions = list(suggest_budgets(journal, names[:MOST_TOOLS]))
    if len(names) > MOST_TOOLS:
        click.echo(f"These are the first {MOST_TOOLS} tools by name. For others, use --tool.", err=True)
    if as_json:
        for suggestion in suggestions:
            echo_json(suggestion)
    elif suggestions:
        click.echo(f"# From the latest {HISTORY} calls of each tool. A call that timed out counts as a lower bound.")
        for suggestion in suggestions:
            click.echo("\n".join(["", *_table(suggestion)]))
        if undeclared := [f"#   {_key(each.tool)}" for each in suggestions if each.effect_assumed]:
            click.echo("\n".join(["", _UNDECLARED, *undeclared]))
    else:
        where = f"{'such ' if tools else ''}calls in the journal {printable(journal.name)}"
        click.echo(f"# No {where}. Budgets are suggested from history, so let your agent run first.")


def _table(suggestion: Suggestion) -> Iterator[str]:
    heading = f"[tools.{_key(suggestion.tool)}]"
    yield heading if suggestion.suggested else f"# {heading}"
    for remark in (_evidence(suggestion), _ADVICE[suggestion.finding]):
        if remark:
            yield f"# {remark}"
    if suggestion.suggested:
        was = "off" if suggestion.budget is None else format_duration(suggestion.budget)
        yield f'budget = "{format_duration(suggestion.suggested)}"  # now {was}'


def _evidence(suggestion: Suggestion) -> str:
    calls = f"{suggestion.calls} call{'' if suggestion.calls == 1 else 's'}"
    if suggestion.p50 is None or suggestion.p99 is None:
        return f"{calls} finished or timed out."
    return (
        f"{calls}: p50 {_shown(suggestion.p50)}, p99 {_shown(suggestion.p99)}; "
        f"{suggestion.late} finished late, {suggestion.never} never finished."
    )


def _shown(percentile: Percentile) -> str:
    return f"{'at least ' if percentile.at_least else ''}{format_duration(percentile.seconds)}"


def _key(tool: str) -> str:
    """The TOML key that matches this tool alone. Keys are globs, so a tool named * must not set every budget."""
    if re.fullmatch(r"[A-Za-z0-9_-]+", tool):
        return tool
    pattern = re.sub(r"[*?\[]", r"[\g<0>]", tool)
    return '"' + "".join(c if " " <= c <= "~" and c not in '"\\' else _escaped(c) for c in pattern) + '"'


def _escaped(character: str) -> str:
    """Beyond ASCII too: no terminal's encoding can then spoil the name."""
    return f"\\u{ord(character):04X}" if character <= "\uffff" else f"\\U{ord(character):08X}"
