"""`unhang run`: one guarded command, for cron jobs and for agents in other languages."""

import errno
import logging
import sys

import click

from unhang.cli.options import DurationType, config_option, journal_option
from unhang.core.outcome import Outcome, for_person
from unhang.core.problems import UnhangError
from unhang.core.status import Effect, Status
from unhang.guard import Guard
from unhang.runners.shell.attached import AttachedWork

# As in timeout(1) and the shells.
UNKNOWN, REFUSED, CANNOT_RUN, NOT_FOUND = 124, 125, 126, 127


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--tool", default="run_shell", metavar="NAME", show_default=True, help="Its name in config and journal.")
@click.option("--budget", type=DurationType(off=True), help="How long it may take, such as 90, 5m or off.")
@click.option(
    "--effect",
    type=click.Choice([effect.value for effect in Effect], case_sensitive=False),
    help="A write, which is the default, is not repeated after a timeout.",
)
@config_option
@journal_option
@click.argument("command", nargs=-1, required=True)
def run(
    tool: str,
    budget: float | str | None,
    effect: str | None,
    config_file: str | None,
    location: str | None,
    command: tuple[str, ...],
) -> None:
    """Run a command under a deadline.

    Exits with the command's own code, with 124 if its outcome is unknown, or with 125 if it was refused.
    """
    if not command[0]:
        raise UnhangError("The name of the program is empty. Give the command after --, as in: unhang run -- make test")
    # The outcome is reported below, and before we exit, which the log does not promise.
    logging.getLogger("unhang").addFilter(lambda record: getattr(record, "kind", None) not in ("unknown", "refused"))
    work = AttachedWork(command)
    guard = Guard(config_file, location)
    keywords = {key: value for key, value in (("budget", budget), ("effect", effect)) if value is not None}
    policy = guard.engine.policies.resolve(tool, keywords if work.can_be_retried else {**keywords, "retries": 0})
    work.forward_signals()
    outcome = guard.engine.run(tool, work, policy)
    if outcome.value is None or outcome.status is Status.UNKNOWN:
        click.echo(f"unhang: {for_person(outcome)}", err=True)
    guard.close(wait=policy.grace or 0)
    code = _exit_code(outcome, work)
    sys.exit(code - 2**32 if code >= 2**31 else code)  # Windows' codes are unsigned, and `exit` takes a signed one.


def _exit_code(outcome: Outcome, work: AttachedWork) -> int:
    if outcome.status is Status.REFUSED:
        return REFUSED
    if outcome.status is Status.UNKNOWN:
        # It may yet have exited by itself: within its grace, or on a signal that we forwarded. A code that
        # leaves the outcome in doubt, such as curl's 28, is not passed on: a script must not take it for a failure.
        return UNKNOWN if work.own_code is None else work.own_code
    if outcome.value is None:
        return NOT_FOUND if getattr(outcome.error, "errno", None) == errno.ENOENT else CANNOT_RUN
    return int(outcome.value.returncode)
