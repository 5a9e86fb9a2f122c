"""What a host says about the end of a call. Each says it in its own words, and Codex often only in its transcript.

Codex gives no exit code, so to the loop rules its failed commands look like successes, and their loop is seen at the
sixth call. If its transcript cannot be read, a call that had no after event blocks its repeat.
"""

import os
import re
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from unhang.core.status import Reason, Status
from unhang.hooks.events import Event

TRANSCRIPT_TAIL = 1024 * 1024


class Report(NamedTuple):
    status: Status  # RUNNING if the model sent it to the background.
    output: Any = ""
    reason: Reason | None = None
    exit_code: int | None = None  # Still to be judged, since the command may have given up by itself.
    goes_on: bool = False  # The host has let it run on.
    pid: int | None = None
    secrets: tuple[str, ...] = ()  # Those among the arguments, which the output may quote.


def report_in(event: Event) -> Report:
    """For an after event."""
    response = event.tool_response
    fields = response if isinstance(response, dict) else {}
    error = event.error or fields.get("error")
    if event.is_interrupt or fields.get("interrupted") is True:
        return Report(Status.UNKNOWN, error or "", Reason.CANCELLED)
    if event.command is None:
        if error or fields.get("isError") is True:
            return _failure(error.get("message", error) if isinstance(error, dict) else error or response)
        result = fields.get("llmContent", response)
        reason = _doubt_about_result(result) if event.is_mcp else None
        return Report(Status.UNKNOWN if reason else Status.OK, result, reason)
    if "llmContent" in fields:
        return _of_gemini_shell(str(fields["llmContent"]), failed=bool(error))
    if error:
        code = re.match(r"Exit code (\d{1,10})\s*(Command timed out after)?", str(error))
        if (code and code[2]) or str(error).startswith("Command timed out"):
            return Report(Status.UNKNOWN, error, Reason.DEADLINE)
        return Report(Status.FAILED, error, exit_code=int(code[1]) if code else None)
    output = f"{fields.get('stdout', '')}{fields.get('stderr', '')}" if fields else response
    if fields.get("timedOutAfterMs"):
        return Report(Status.UNKNOWN, output, Reason.DEADLINE, goes_on=True)
    return Report(Status.RUNNING, goes_on=True) if fields.get("backgroundTaskId") else Report(Status.OK, output)


def _of_gemini_shell(text: str, *, failed: bool) -> Report:
    """The command's own output follows "Output:", so only the start and the end of the text are the host's."""
    text = _unmarked(text)
    if text.startswith("Command was automatically cancelled"):
        return Report(Status.UNKNOWN, text, Reason.DEADLINE)
    if text.startswith("Command was cancelled"):
        return Report(Status.UNKNOWN, text, Reason.CANCELLED)
    if moved := re.match(r"Command (?:moved to|is running in) background\W+PID: (\d{1,9})", text):
        return Report(Status.RUNNING, goes_on=True, pid=int(moved[1]))
    output = re.sub(r"(?:\n(?:Background PIDs|Process Group PGID): [^\n]*){1,2}$", "", text).removeprefix("Output: ")
    ending = re.search(r"(?:^|\n)(?:Exit Code: ([1-9]\d{0,9})|(?:Exit Code: \S+\n)?Signal: (\d{1,2}))$", output[-100:])
    if ending:
        return Report(Status.FAILED, output, exit_code=int(ending[1]) if ending[1] else -int(ending[2]))
    return Report(Status.FAILED if failed else Status.OK, output)


def _doubt_about_result(result: Any) -> Reason | None:
    """A server may give an error, such as {"error": "timed out"}, as an ordinary result."""
    content = result.get("content", result) if isinstance(result, dict) else result
    if isinstance(content, list) and len(content) == 1 and isinstance(content[0], dict):
        content = content[0].get("text")
    if not re.search(r"(?i)err|fail|fault|exception|time|false", str(content)[:200]):
        return None  # Without the import.
    from unhang.core.returned import doubt_about

    return doubt_about(_unmarked(content) if isinstance(content, str) else content)


def _unmarked(text: str) -> str:
    return re.sub(r"^<untrusted_context[^>]*>\s*|\n?</untrusted_context>\s*$", "", text)


def _failure(error: object) -> Report:
    from unhang.core.signs import doubt_in

    text = str(error)
    reason = doubt_in(text.rpartition(" with response: ")[2])  # Gemini CLI quotes the arguments first.
    return Report(Status.UNKNOWN if reason else Status.FAILED, text, reason)


def reports_in_prompt(prompt: str) -> dict[str, Report]:
    """By call id. Claude Code tells of the end of a background command as if the person had typed it."""
    reports = {}
    for notice in prompt.split("<task-notification>")[1:]:
        fields = dict(re.findall(r"<([\w-]+)>([^<]*)</\1>", notice))
        status = fields.get("status")
        # It may quote the line, secrets and all.
        summary = re.sub(r'(?s) ".*"', "", fields.get("summary", ""), count=1)
        code = re.search(r"exit code (\d{1,10})\W*$", summary)
        if status == "completed":
            report = Report(Status.OK, summary)
        elif status == "failed" and code:
            report = Report(Status.FAILED, summary, exit_code=int(code[1]))
        else:
            report = Report(Status.UNKNOWN, summary, Reason.CANCELLED)
        reports[fields.get("tool-use-id", "")] = report
    return reports


def reports_in_transcript(path: str | None, call_ids: set[str]) -> dict[str, Report]:
    """What Codex told its model. That format is no promise, so a call that is not found stays as it is."""
    reports = {}
    about = {call_id: call_id for call_id in call_ids}  # Codex's ids for a call, for its process and for each poll.
    for line in _last_lines(path) if path and call_ids else []:
        with suppress(msgspec.DecodeError, UnicodeError, KeyError, TypeError):
            item = msgspec.json.decode(line)["payload"]
            if item["type"] == "function_call":
                about[item["call_id"]] = about[f"process {msgspec.json.decode(item['arguments'])['session_id']}"]
            else:
                call_id, told = about[item["call_id"]], str(item["output"])
                reports[call_id] = _told_by_codex(told)
                about |= {f"process {number}": call_id for number in re.findall(r"session ID (\d+)", told[:300])}
    return reports


def _last_lines(path: str) -> list[bytes]:
    with suppress(OSError, ValueError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                file.seek(max(os.path.getsize(path) - TRANSCRIPT_TAIL, 0))
                return [line for line in file.read(TRANSCRIPT_TAIL).splitlines() if b'"function_call' in line]
    return []


def _told_by_codex(text: str) -> Report:
    heading, _, output = text.partition("\nOutput:\n")
    if "Process running with session ID" in heading:
        return Report(Status.UNKNOWN, output, Reason.DEADLINE, goes_on=True)
    if code := re.search(r"Process exited with code (-?\d{1,10})", heading):
        return Report(Status.FAILED, output, exit_code=int(code[1])) if int(code[1]) else Report(Status.OK, output)
    if "aborted by user" in heading:
        return Report(Status.UNKNOWN, text, Reason.CANCELLED)
    return _failure(output or text)  # A success would have had an after event.
