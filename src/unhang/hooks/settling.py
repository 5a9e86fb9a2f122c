"""Writes down how the calls of a session ended. A hook does that, and the session's watcher when no hook fires."""

import re

from msgspec.structs import replace

from unhang.agents.record import End
from unhang.core.record import Record
from unhang.core.redaction import describe_value
from unhang.core.status import TIMEOUTS, Reason, Status
from unhang.hooks.hosts import HOSTS
from unhang.hooks.reports import Report
from unhang.hooks.session import OpenCall, Session, Stage
from unhang.journal import Store

NEVER_RAN = "The host reported no result, and it was never seen to run: a person or a rule has denied it."
NO_WORD = "The host has not said how it ended."


def settle(
    store: Store, session: Session, call: OpenCall, report: Report, now: float, line: str | None = None
) -> Report:
    """Returns the report as it was judged. `line` is the command, where more of it is known than the record keeps."""
    record = store.call(call.id)
    if record is None:
        session.calls.remove(call)
        return report
    if report.goes_on:
        session.look_for_process(call, now, report.pid)
    if call.hints:
        report = _judge_command(report, line or str(record.args.get("command")), bool(call.actions))
    if report.output is not NEVER_RAN:
        for earlier in call.replaces:
            store.lift(earlier)
    if report.status is Status.RUNNING:
        call.stage = Stage.BACKGROUND
        return report
    in_doubt = report.status is Status.UNKNOWN
    if in_doubt and record.status is not Status.UNKNOWN and (call.actions or report.reason in TIMEOUTS):
        session.unknown.append(call.id)
    store.save(_ended(record, report, now, may_run=report.goes_on and call.is_seen_running))
    call.stage = Stage.OVERDUE if report.goes_on else Stage.IN_DOUBT
    if not (report.goes_on or (in_doubt and call.actions)):
        session.calls.remove(call)
    return report


def _judge_command(report: Report, line: str, reaches_outside: bool) -> Report:
    code, is_piped = report.exit_code, False
    # curl prints its exit code, which is all there is of it under Codex, or in front of `| tail`.
    if reaches_outside and report.status in (Status.OK, Status.FAILED) and "curl" in line and not code:
        printed = re.search(r"\bcurl: \((\d\d?)\) ", str(report.output)[-2000:])
        code, is_piped = (int(printed[1]), True) if printed else (code, False)
    if not code or report.status is Status.UNKNOWN:
        return report
    from unhang.core.exit_codes import judge_exit

    doubt = judge_exit("curl" if is_piped else line, code)
    return report._replace(status=Status.UNKNOWN, output=doubt.detail, reason=doubt.reason) if doubt else report


def _ended(record: Record, report: Report, now: float, *, may_run: bool) -> Record:
    text = describe_value(report.output, report.secrets) if report.output else None
    was_left = record.status is Status.UNKNOWN
    record = replace(
        record,
        status=report.status,
        reason=report.reason,
        elapsed=record.elapsed if record.ended else now - record.started,
        ended=None if may_run else record.ended or now,
        stops_by=None if may_run else now,
        revision=record.revision + 1,
    )
    if report.status is Status.UNKNOWN:
        return replace(record, error=text or record.error, left=record.left or now, open=bool(record.identity))
    result, error = (text, None) if report.status is Status.OK else (None, text)
    return replace(
        record, result=result, error=error, late=was_left, open=False, diagnosis=record.diagnosis if was_left else None
    )


def give_up_on(store: Store, session: Session, call: OpenCall, now: float, cut_off: Reason | None = None) -> None:
    """For a call that the host has left without a word. It has moved on, unless it was `cut_off` in mid-turn."""
    session.look_for_process(call, now)
    if session.never_ran(call) and (call.asked or not cut_off):
        settle(store, session, call, Report(Status.FAILED, NEVER_RAN), now)
    else:  # Its end may yet be reported.
        goes_on = call.is_seen_running or not HOSTS[session.host].reports_every_end
        settle(store, session, call, Report(Status.UNKNOWN, NO_WORD, cut_off or Reason.CANCELLED, goes_on=goes_on), now)


def note_process_ended(store: Store, session: Session, call: OpenCall, now: float) -> None:
    """From now on "not done" can be believed. How it ended is for the host to say."""
    record = store.call(call.id)
    if record and record.ended is None:
        record = replace(record, ended=now, stops_by=now, revision=record.revision + 1)
        if call.stage is Stage.BACKGROUND:
            # Nobody gave up on it, so where no word of its end will come, seeing it finish has to do.
            blocks = bool(record.identity) and HOSTS[session.host].reports_background_end
            record = replace(record, status=Status.UNKNOWN, reason=Reason.CANCELLED, error=NO_WORD, open=blocks)
            record = replace(record, elapsed=now - record.started, left=now)
        store.save(record)
    call.stage = Stage.IN_DOUBT


def end_session(store: Store, session: Session, now: float, how: End) -> None:
    for call in list(session.calls):
        if call.stage in (Stage.AWAITED, Stage.BACKGROUND):
            give_up_on(store, session, call, now, Reason.CRASHED if how == "killed" else Reason.CANCELLED)
    session.calls = [call for call in session.calls if call.actions and call.stage is not Stage.UNCHECKED]
    session.run = replace(session.run, ended=now, end=how)
