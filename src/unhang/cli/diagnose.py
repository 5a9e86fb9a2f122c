"""`unhang diagnose PID`: what any running process is waiting on."""

import click
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, SpinnerColumn
from rich.table import Column, Table
from rich.text import Text

from unhang.cli.options import DurationType, echo_json
from unhang.core.diagnosis import Diagnosis
from unhang.diagnosis.outside import observe
from unhang.diagnosis.verdict import SAMPLES


@click.command()
@click.argument("pid", type=int)
@click.option("--interval", type=DurationType(), default="2s", show_default=True, help="Time between samples.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def diagnose(pid: int, interval: float, as_json: bool) -> None:
    """Say what a running process is doing or waiting on.

    It may be in any language. It is only read, never paused.
    """
    errors = Console(stderr=True)
    columns = (SpinnerColumn(), "{task.description}", BarColumn(), MofNCompleteColumn())
    with Progress(*columns, console=errors, transient=True, disable=not errors.is_terminal) as progress:
        task = progress.add_task(f"Sampling process {pid}", total=SAMPLES)
        diagnosis = observe(pid, interval, lambda: progress.advance(task))
    if as_json:
        echo_json(diagnosis)
    else:
        _show(pid, diagnosis)


def _show(pid: int, diagnosis: Diagnosis) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    console.print(f"Process {pid}: {diagnosis.summary}", style="bold", soft_wrap=True)
    if diagnosis.parts:
        console.print()
        console.print(_parts(diagnosis))
        click.echo(_stacks(diagnosis), nl=False)
    for note in diagnosis.notes:
        click.echo(f"\n{note}")


def _parts(diagnosis: Diagnosis) -> Table:
    whole = [Column(name, no_wrap=True) for name in ("pid", "thread", "verdict")]
    table = Table(*whole, *(Column(name, overflow="fold") for name in ("waiting on", "name")), box=None, pad_edge=False)
    order = {part.pid: None for part in diagnosis.parts}
    for part in (part for pid in order for part in diagnosis.parts if part.pid == pid):
        thread = "main" if part.tid == part.pid else str(part.tid)
        table.add_row(*map(Text, (str(part.pid), thread, part.verdict, part.waiting_on or "", part.name)))
    return table


def _stacks(diagnosis: Diagnosis) -> str:
    """Each Python stack once, however many threads share it."""
    threads: dict[str, list[str]] = {}
    for thread in diagnosis.samples[-1].threads:
        if stack := "".join(f"  {frame.file}:{frame.line} in {frame.function}\n" for frame in thread.stack):
            threads.setdefault(stack, []).append(str(thread.tid))
    return "".join(f"\nThread {', '.join(tids)}, innermost last:\n{stack}" for stack, tids in threads.items())
